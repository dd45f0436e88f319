package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/textfile"
	"github.com/dunlin-faas/dunlin/internal/yamlfile"
)

const (
	maxName  = 63
	maxToken = 4096
)

// ReadToken returns the token in the file at path, without the white space or
// byte order mark that an editor may have added.
func ReadToken(path string) (string, error) {
	text, err := textfile.Read(path, 4*maxToken)
	if err != nil {
		return "", err
	}
	token, err := parseToken(strings.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}

// parseToken keeps the token out of its errors.
func parseToken(text string) (string, error) {
	if text == "" || len(text) > maxToken || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("a token must be one line of 1 to %d printable ASCII characters", maxToken)
	}
	return text, nil
}

// optional lets an empty value undo one from a weaker source.
func optional(parse func(string) (string, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		return parse(text)
	}
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

func parseNodeName(text string) (string, error) {
	if text == "" || len(text) > maxName || !printable(text) {
		return "", fmt.Errorf("%.80q is not a usable name; use 1 to %d bytes of printable text", text, maxName)
	}
	return text, nil
}

func parseWord(text string) (string, error) {
	if text == "" || !printable(text) || strings.Contains(text, " ") {
		return "", fmt.Errorf("%.80q is not a name; give one word", text)
	}
	return text, nil
}

func parsePath(text, dir string) (string, error) {
	switch {
	case text == "":
		return "", nil
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", fmt.Errorf("the path %.200q holds a control character; remove it", text)
	case text == "~" || strings.HasPrefix(text, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot expand ~ (%w); write the full path", err)
		}
		return filepath.Join(home, text[1:]), nil
	case filepath.IsAbs(text):
		return filepath.Clean(text), nil
	}
	return filepath.Abs(filepath.Join(dir, text))
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := yamlfile.ParseDuration(text)
	if err == nil && d == 0 {
		return 0, errors.New("must be above zero; leave it out for the default")
	}
	return d, err
}

func sizeBetween[T int | int64](low, high uint64) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := yamlfile.ParseSize(text)
		if err != nil {
			return 0, err
		}
		if uint64(n) < low || uint64(n) > high {
			return 0, fmt.Errorf("%.80q is out of range; give a size from %s to %s", text, humanize.IBytes(low), humanize.IBytes(high))
		}
		return T(n), nil
	}
}
