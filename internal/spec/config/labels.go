package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// MaxNodeLabel is the longest value of a node's label, in bytes.
const MaxNodeLabel = 256

const maxLabels = 64

var labelNameForm = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._/-]*$`)

// DecodeLabels reads a mapping of labels whose values have up to maxValue
// bytes. Values stay as written: 1.10, 007 and yes are all text.
func DecodeLabels(v yamlfile.Value, maxValue int) (map[string]string, error) {
	entries, err := v.Entries()
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	labels := make(map[string]string, len(entries))
	for _, entry := range entries {
		text, err := entry.Value.Text()
		if err != nil {
			return nil, err
		}
		if entry.Value.IsNull() {
			text = ""
		}
		if err := checkLabel(entry.Key, text, maxValue); err != nil {
			return nil, entry.Value.Errorf("%w", err)
		}
		labels[entry.Key] = text
	}
	if err := CheckLabels(labels, maxValue); err != nil {
		return nil, v.Errorf("%w", err)
	}
	return labels, nil
}

// CheckLabels applies the rules of DecodeLabels to labels from any source.
func CheckLabels(labels map[string]string, maxValue int) error {
	if len(labels) > maxLabels {
		return fmt.Errorf("more than %d labels; remove some", maxLabels)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if err := checkLabel(name, labels[name], maxValue); err != nil {
			return err
		}
	}
	return nil
}

func checkLabel(name, value string, maxValue int) error {
	switch {
	case strings.ContainsAny(name, ":="):
		return fmt.Errorf(`%.80q is not a usable label name; write "name: value", with a space after the colon`, name)
	case len(name) > 253 || !labelNameForm.MatchString(name):
		return fmt.Errorf(`%.80q is not a usable label name; use 1 to 253 letters, digits, ".", "/", "-" and "_"`, name)
	case len(value) > maxValue:
		return fmt.Errorf("the value of %q has %d bytes; shorten it to %d", name, len(value), maxValue)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return fmt.Errorf("the value of %q is not text; use UTF-8 without NUL characters", name)
	}
	return nil
}

func (l *loader) setLabel(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return fmt.Errorf("%.80q is not key=value", text)
	}
	if l.node.Labels == nil {
		l.node.Labels = make(map[string]string)
	}
	l.node.Labels[strings.TrimSpace(name)] = strings.TrimSpace(value)
	return CheckLabels(l.node.Labels, MaxNodeLabel)
}
