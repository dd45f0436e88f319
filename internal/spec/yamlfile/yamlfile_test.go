package yamlfile

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

type sample struct {
	count int
	wait  time.Duration
	size  int64
	on    bool
}

func decode(text string) (s sample, err error) {
	root, err := Parse("f.yaml", []byte(text))
	if err != nil {
		return s, err
	}
	_, err = root.Fields(map[string]Decoder{
		"count": Scalar(&s.count, IntBetween(0, 100)),
		"wait":  Scalar(&s.wait, ParseDuration),
		"size":  Scalar(&s.size, ParseSize),
		"on":    Scalar(&s.on, ParseBool),
		"any":   func(Value) error { return nil },
	})
	return s, err
}

func TestAcceptedForms(t *testing.T) {
	for text, want := range map[string]sample{
		"":                                {},
		"# nothing\n":                     {},
		"---\n":                           {},
		"count:\nwait: ~\nsize: null":     {},
		"\ufeffcount: '4'\r\non: Yes\r\n": {count: 4, on: true},
		"---\ncount:\t010\n---\n":         {count: 10},
		`{"count": 4, "wait": "1m 30 s"}`: {count: 4, wait: 90 * time.Second},
		"wait: 0\nsize: 128M":             {size: 128e6},
		"size: 128Mi":                     {size: 128 << 20},
		"size: 1.5 GiB":                   {size: 3 << 29},
		"any: &n 7\ncount: *n":            {count: 7},
		"any: &b {count: 1, on: true}\n<<: *b\ncount: 2": {count: 2, on: true},
	} {
		if got, err := decode(text); got != want || err != nil {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	laughs := "any:\n- &a0 [x, x, x, x]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("- &a%d [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"on: no\ncuont: 1":        `f.yaml:2: unknown key "cuont"; did you mean "count"?`,
		"count: 1\ncount: 2":      `f.yaml:2: key "count" is already set on line 1`,
		"{count:1}":               "put a space after the colon",
		"count:\u00a01\non: no":   "f.yaml:1: a no-break space",
		"```yaml\non: no\n```":    "f.yaml:1: the line is a Markdown code fence",
		"count=1":                 `f.yaml:1: expected "key: value" pairs`,
		"\nwait: 30":              "f.yaml:2: wait: 30 has no unit; write 30s for seconds or 30ms for",
		"wait: -1s":               "negative",
		"size: 1,5G":              "not a size",
		"size: 9EiB":              "not a size",
		"count: [1]":              "f.yaml:1: count: expected a single value, found a list",
		"count: “1”":              "typographic quote",
		"count: !env N":           "tags are not supported",
		"any:\n\ta: 1":            "f.yaml:2: the line is indented with a tab",
		"any: [1\ncount: 2":       "from line 1",
		"on: no\nany: *gone":      "f.yaml:2: not valid YAML",
		"count: 1\n---\ncount: 2": "f.yaml:3: a second document",
		"any: &a [*a]":            "f.yaml:1: ",
		laughs:                    "aliases written out",
		"any: " + strings.Repeat("[", 99) + strings.Repeat("]", 99): "nest more than",
		strings.Repeat("#", maxFileSize+1):                          "over the limit",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}
