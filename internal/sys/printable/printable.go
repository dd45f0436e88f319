// Package printable keeps text from elsewhere from steering a terminal or breaking a file.
package printable

import (
	"strings"
	"unicode"
)

// Text puts a question mark for each character that does not print.
func Text(s string) string { return replace(s, unicode.IsPrint, '?') }

// Label is Text for reports. It keeps every kind of space, and marks the rest as Unicode does.
func Label(s string) string { return replace(s, unicode.IsGraphic, unicode.ReplacementChar) }

func replace(s string, keep func(rune) bool, mark rune) string {
	return strings.Map(func(r rune) rune {
		if keep(r) {
			return r
		}
		return mark
	}, s)
}
