// Package suggest owns the "did you mean" part of error messages: given a
// word that was not recognised and the valid ones, it finds the one probably
// intended. Its work and its output are bounded whatever the word's length.
package suggest

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

const (
	// maxWord bounds the quadratic comparison; words may come from the network.
	maxWord = 128
	// maxListed keeps a hint readable when there are hundreds of options.
	maxListed = 40
	// minPart is the shortest word that counts as an abbreviation of another.
	minPart = 3
)

// Closest returns the option that word most probably stands for, and false if
// none is near. Case and the separators "-", "_" and " " are ignored. Of
// equally near options, the first wins.
func Closest(word string, options []string) (string, bool) {
	if len(word) > maxWord {
		return "", false
	}
	w := fold(word)
	if w == "" {
		return "", false
	}
	limit := max(1, len(w)/3)
	best, bestCost := -1, limit+2
	for i, option := range options {
		o := fold(option)
		cost := levenshtein.ComputeDistance(w, o)
		switch {
		case cost == 2 && swapped(w, o):
			cost = 1
		case cost <= limit && cost < max(len(w), len(o)):
		case min(len(w), len(o)) >= minPart && (strings.HasPrefix(o, w) || strings.HasPrefix(w, o)):
			cost = limit + 1 // any plain typing error is more likely
		default:
			continue
		}
		if cost < bestCost {
			best, bestCost = i, cost
		}
	}
	if best < 0 {
		return "", false
	}
	return options[best], true
}

// Hint returns a clause to end an error message with: `did you mean "x"?` if
// an option is near word, and otherwise the valid options.
func Hint(word string, options []string) string {
	if option, ok := Closest(word, options); ok {
		return fmt.Sprintf("did you mean %q?", option)
	}
	if len(options) == 0 {
		return "there are none to choose from"
	}
	shown := make([]string, min(len(options), maxListed))
	for i := range shown {
		shown[i] = options[i]
		if quoted := strconv.Quote(shown[i]); len(quoted) != len(shown[i])+2 {
			shown[i] = quoted
		}
	}
	hint := "choose from " + strings.Join(shown, ", ")
	if rest := len(options) - len(shown); rest > 0 {
		hint += fmt.Sprintf(" and %d more", rest)
	}
	return hint
}

func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == ' ' {
			return -1
		}
		return unicode.ToLower(r)
	}, s)
}

// swapped reports whether a and b differ only in the order of two neighbouring
// letters, one slip of the fingers that Levenshtein distance counts as two.
func swapped(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := 0; i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}
