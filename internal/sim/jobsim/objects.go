package jobsim

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/dunlin-faas/dunlin/internal/sys/printable"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

// Bounds on the input. They keep memory within reason and sums within 64 bits.
const (
	maxFileBytes = 256 << 20
	maxNodes     = 100_000
	maxTasks     = 5_000_000
	maxMB        = 1 << 26
	maxCores     = 1 << 20
	maxDuration  = 100_000_000_000
	maxStart     = 100_000_000_000_000
)

// object is a JSON object whose keys have been put in lower case. Null counts as left out.
type object map[string]gjson.Result

func parseObject(v gjson.Result) (object, error) {
	if !v.IsObject() {
		return nil, fmt.Errorf("expected an object, not %s", excerpt(v))
	}
	o := object{}
	for key, value := range v.All() {
		name := strings.ToLower(key.Str)
		if o.has(name) {
			return nil, fmt.Errorf("the key %.40q is there twice", name)
		}
		o[name] = value
	}
	return o, nil
}

func (o object) has(key string) bool { return o[key].Type != gjson.Null }

// excerpt shows a value in an error message, short and safe for a terminal.
func excerpt(v gjson.Result) string {
	text := strings.Join(strings.Fields(v.Raw), " ")
	if runes := []rune(text); len(runes) > 40 {
		text = string(runes[:40]) + "…"
	}
	return printable.Text(text)
}

// text is the value of key, which may be a string or a bare number.
func (o object) text(key string) (string, error) {
	switch v := o[key]; v.Type {
	case gjson.Null:
		return "", fmt.Errorf("%s is missing", key)
	case gjson.String:
		return strings.TrimSpace(v.Str), nil
	case gjson.Number:
		return v.Raw, nil
	default:
		return "", fmt.Errorf("%s is %s; it must be a string or a number", key, excerpt(v))
	}
}

func (o object) integer(key string, low, high int64) (int64, error) {
	s, err := o.text(key)
	if err != nil {
		return 0, err
	}
	f, err := strconv.ParseFloat(s, 64)
	if err != nil || f != math.Trunc(f) || f < float64(low) || f > float64(high) {
		return 0, fmt.Errorf("%s is %s; it must be a whole number from %d to %d", key, excerpt(o[key]), low, high)
	}
	return int64(f), nil
}

func (o object) list(key string) ([]gjson.Result, error) {
	if !o.has(key) {
		return nil, fmt.Errorf("%s is missing", key)
	}
	if !o[key].IsArray() {
		return nil, fmt.Errorf("%s is %s; it must be a list", key, excerpt(o[key]))
	}
	return o[key].Array(), nil
}

// lookUp finds name among names, whatever its case.
func lookUp[T ~uint8](name string, names []string) (T, error) {
	for i, known := range names {
		if strings.EqualFold(strings.ReplaceAll(name, "-", "_"), known) {
			return T(i), nil
		}
	}
	return 0, fmt.Errorf("unknown name %.40q; %s", name, suggest.Hint(name, names))
}

var jobIDField = regexp.MustCompile(`(?i)"job\.id"\s*:\s*"(job_\d{1,18})"`)

// eachObject visits the JSON objects that follow one another in a file. Its errors start with "path:line:".
func eachObject(path string, visit func(object) error) error {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		start := len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], " \t\r\n"))
		at := func(offset int, err error) error {
			return fmt.Errorf("%s:%d: %w", path, 1+strings.Count(text[:offset], "\n"), err)
		}
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return at(syntaxError(text, start))
		}
		if raw[0] == '[' {
			return at(start, errors.New("write the objects one after another, with no enclosing array and no commas between them"))
		}
		o, err := parseObject(gjson.ParseBytes(raw))
		if err == nil {
			err = visit(o)
		}
		if err != nil {
			return at(start, err)
		}
	}
}

// syntaxError finds where the object at start breaks, and names its job if it got as far as that.
func syntaxError(text string, start int) (offset int, err error) {
	err = json.Unmarshal([]byte(text[start:]), new(json.RawMessage))
	offset = len(text)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = start + max(int(syntax.Offset)-1, 0)
	}
	err = fmt.Errorf("not valid JSON: %w", err)
	if id := jobIDField.FindStringSubmatch(text[start:offset]); id != nil {
		err = fmt.Errorf("%s: %w", id[1], err)
	}
	return offset, err
}
