package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// document reads typed values out of a JSON text. It keeps the first mistake,
// with its line, and returns defaults afterwards, so that callers check once.
// Decoding into structs would lose the lines and let repeated keys pass.
type document struct {
	text []byte
	err  error
}

// value is a piece of a document; raw is nil for a key that is absent or null.
type value struct {
	name   string
	offset int
	raw    []byte
}

func (d *document) fail(v value, format string, args ...any) {
	if d.err == nil {
		line := 1 + bytes.Count(d.text[:v.offset], []byte("\n"))
		d.err = fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
	}
}

func (d *document) wrong(v value, want string) {
	d.fail(v, "%s must be %s, not %s", v.name, want, v.describe())
}

func (v value) describe() string {
	var s string
	switch {
	case v.raw == nil:
		return "null"
	case v.raw[0] == '{':
		return "an object"
	case v.raw[0] == '[':
		return "a list"
	case json.Unmarshal(v.raw, &s) == nil:
		return fmt.Sprintf("the text %.40q", s)
	}
	return fmt.Sprintf("%.40s", v.raw)
}

func (d *document) root() value {
	body := bytes.TrimLeft(d.text, " \t\n")
	if len(body) == 0 {
		d.err = errors.New("the file is empty")
		return value{}
	}
	var raw json.RawMessage
	var syntax *json.SyntaxError
	if err := json.Unmarshal(d.text, &raw); errors.As(err, &syntax) {
		at := max(int(syntax.Offset)-1, 0)
		d.fail(value{offset: at}, "not valid JSON: %v%s", err, syntaxAdvice(d.text, at))
	}
	return value{name: "the scenario", offset: len(d.text) - len(body), raw: raw}
}

func syntaxAdvice(text []byte, at int) string {
	before, rest := bytes.TrimSpace(text[:at]), string(text[at:])
	switch {
	case strings.IndexAny(rest, "]}") == 0 && bytes.HasSuffix(before, []byte(",")):
		return "; remove the comma before it"
	case strings.IndexAny(rest, "/#") == 0:
		return `; JSON has no comments, but a scenario may have a "description"`
	case strings.IndexAny(rest, "'“”‘’") == 0:
		return "; use straight double quotes"
	}
	return ""
}

// each visits the members of a list or an object, which root has found valid.
func (d *document) each(v value, visit func(key string, member value)) {
	dec := json.NewDecoder(bytes.NewReader(v.raw))
	_, err := dec.Token()
	for err == nil && d.err == nil && dec.More() {
		var key json.Token
		if v.raw[0] == '{' {
			if key, err = dec.Token(); err != nil {
				break
			}
		}
		var raw json.RawMessage
		if err = dec.Decode(&raw); err == nil {
			member := value{offset: v.offset + int(dec.InputOffset()) - len(raw)}
			if string(raw) != "null" {
				member.raw = raw
			}
			name, _ := key.(string)
			visit(name, member)
		}
	}
	if err != nil {
		d.fail(v, "not valid JSON: %v", err)
	}
}

// object returns a value for each of keys, and refuses any other key.
func (d *document) object(v value, prefix string, keys ...string) map[string]value {
	fields := make(map[string]value, len(keys))
	if v.raw == nil || v.raw[0] != '{' {
		d.wrong(v, "an object")
	} else {
		d.each(v, func(key string, member value) {
			if !slices.Contains(keys, key) {
				d.fail(member, "unknown key %.40q in %s; %s", key, v.name, suggest.Hint(key, keys))
			} else if _, seen := fields[key]; seen {
				d.fail(member, "%s has the key %q twice", v.name, key)
			}
			member.name = prefix + key
			fields[key] = member
		})
	}
	for _, key := range keys {
		if _, given := fields[key]; !given {
			fields[key] = value{name: prefix + key, offset: v.offset}
		}
	}
	return fields
}

func (d *document) required(v value) value {
	if v.raw == nil {
		d.fail(v, "%s is missing", v.name)
	}
	return v
}

func (d *document) list(v value, limit int) []value {
	if v.raw == nil {
		return nil
	}
	if v.raw[0] != '[' {
		d.wrong(v, "a list in [ ]")
		return nil
	}
	var items []value
	d.each(v, func(_ string, item value) {
		if len(items) == limit {
			d.fail(item, "%s may have at most %d entries", v.name, limit)
		}
		item.name = fmt.Sprintf("%s[%d]", v.name, len(items))
		items = append(items, item)
	})
	return items
}

func (d *document) number(v value, fallback, lo, hi float64) float64 {
	if v.raw == nil {
		return fallback
	}
	n, err := strconv.ParseFloat(string(v.raw), 64)
	if err != nil || n < lo || n > hi {
		d.wrong(v, fmt.Sprintf("a number from %s to %s", strconv.FormatFloat(lo, 'f', -1, 64), strconv.FormatFloat(hi, 'f', -1, 64)))
		return fallback
	}
	return n
}

// integer returns lo for an absent value.
func (d *document) integer(v value, lo, hi int) int {
	if v.raw == nil {
		return lo
	}
	n, err := strconv.ParseFloat(string(v.raw), 64)
	if err != nil || n != math.Trunc(n) || n < float64(lo) || n > float64(hi) {
		d.wrong(v, fmt.Sprintf("a whole number from %d to %d", lo, hi))
		return lo
	}
	return int(n)
}

func (d *document) boolean(v value) bool {
	var b bool
	if v.raw != nil && json.Unmarshal(v.raw, &b) != nil {
		d.wrong(v, "true or false")
	}
	return b
}

// label reads a name that is fit for a terminal and for an HTTP header.
func (d *document) label(v value, fallback string) string {
	if v.raw == nil {
		return fallback
	}
	var s string
	err := json.Unmarshal(v.raw, &s)
	if s = strings.TrimSpace(s); err != nil || s == "" || len(s) > 200 || strings.ContainsFunc(s, unicode.IsControl) {
		d.wrong(v, "text in quotes, of 1 to 200 bytes and without control characters")
	}
	return s
}
