package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// document checks the types and ranges of a JSON text's values. It keeps the first
// mistake, with its line, and returns defaults afterwards, so that callers check once.
// Decoding into structs would lose the lines and let repeated keys pass.
type document struct {
	text string
	err  error
}

// value is a piece of a document, and what errors call it.
type value struct {
	name string
	gjson.Result
}

// absent is true of null too.
func (v value) absent() bool { return v.Type == gjson.Null }

func (d *document) fail(v value, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("line %d: %s", 1+strings.Count(d.text[:v.Index], "\n"), fmt.Sprintf(format, args...))
	}
}

func (d *document) wrong(v value, want string) {
	found := fmt.Sprintf("%.40s", v.Raw)
	switch {
	case v.IsObject():
		found = "an object"
	case v.IsArray():
		found = "a list"
	case v.Type == gjson.String:
		found = fmt.Sprintf("the text %.40q", v.Str)
	}
	d.fail(v, "%s must be %s, not %s", v.name, want, found)
}

// root checks the syntax, which gjson takes on trust.
func (d *document) root() value {
	err := json.Unmarshal([]byte(d.text), new(json.RawMessage))
	if strings.TrimSpace(d.text) == "" {
		d.err = errors.New("the file is empty")
	} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(int(syntax.Offset)-1, 0)
		d.fail(value{Result: gjson.Result{Index: at}}, "not valid JSON: %v%s", err, syntaxAdvice(d.text[:at], d.text[at:]))
	} else {
		return value{"the scenario", gjson.Parse(d.text)}
	}
	return value{}
}

func syntaxAdvice(before, rest string) string {
	switch {
	case strings.IndexAny(rest, "]}") == 0 && strings.HasSuffix(strings.TrimSpace(before), ","):
		return "; remove the comma before it"
	case strings.IndexAny(rest, "/#") == 0:
		return `; JSON has no comments, but a scenario may have a "description"`
	case strings.IndexAny(rest, "'“”‘’") == 0:
		return "; use straight double quotes"
	}
	return ""
}

// object returns a value for each of keys, and refuses any other key.
func (d *document) object(v value, prefix string, keys ...string) map[string]value {
	fields := make(map[string]value, len(keys))
	for _, key := range keys {
		fields[key] = value{prefix + key, gjson.Result{Index: v.Index}}
	}
	if !v.IsObject() {
		d.wrong(v, "an object")
	}
	for key, member := range v.All() {
		if d.err != nil {
			break
		}
		earlier, known := fields[key.Str]
		field := value{earlier.name, member}
		if fields[key.Str] = field; !known {
			d.fail(field, "unknown key %.40q in %s; %s", key.Str, v.name, suggest.Hint(key.Str, keys))
		} else if earlier.Exists() {
			d.fail(field, "%s has the key %q twice", v.name, key.Str)
		}
	}
	return fields
}

func (d *document) required(v value) value {
	if v.absent() {
		d.fail(v, "%s is missing", v.name)
	}
	return v
}

func (d *document) list(v value, limit int) (items []value) {
	if !v.IsArray() && !v.absent() {
		d.wrong(v, "a list in [ ]")
	}
	for _, item := range v.All() {
		if d.err != nil || v.absent() {
			break
		}
		if items = append(items, value{fmt.Sprintf("%s[%d]", v.name, len(items)), item}); len(items) > limit {
			d.fail(items[limit], "%s may have at most %d entries", v.name, limit)
		}
	}
	return items
}

func (d *document) number(v value, fallback, lo, hi float64) float64 {
	if v.Type == gjson.Number && v.Num >= lo && v.Num <= hi {
		return v.Num
	}
	if !v.absent() {
		d.wrong(v, fmt.Sprintf("a number from %s to %s", strconv.FormatFloat(lo, 'f', -1, 64), strconv.FormatFloat(hi, 'f', -1, 64)))
	}
	return fallback
}

// integer returns 0 for an absent value.
func (d *document) integer(v value, lo, hi int) int {
	if v.Type == gjson.Number && v.Num == math.Trunc(v.Num) && v.Num >= float64(lo) && v.Num <= float64(hi) {
		return int(v.Num)
	}
	if !v.absent() {
		d.wrong(v, fmt.Sprintf("a whole number from %d to %d", lo, hi))
	}
	return 0
}

func (d *document) boolean(v value) bool {
	if !v.IsBool() && !v.absent() {
		d.wrong(v, "true or false")
	}
	return v.Type == gjson.True
}

// label reads a name that is fit for a terminal and for an HTTP header.
func (d *document) label(v value, fallback string) string {
	if v.absent() {
		return fallback
	}
	s := strings.TrimSpace(v.Str)
	if s == "" || len(s) > 200 || strings.ContainsFunc(s, unicode.IsControl) {
		d.wrong(v, "text in quotes, of 1 to 200 bytes and without control characters")
	}
	return s
}
