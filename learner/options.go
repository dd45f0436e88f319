package learner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// options reads a policy's parameters. Each reader notes its key and any
// fault, and finish reports them.
type options struct {
	values map[string]string
	known  []string
	faults []error
}

func read[T any](o *options, key string, fallback T, want string, parse func(string) (T, bool)) T {
	o.known = append(o.known, key)
	text, given := o.values[key]
	if !given {
		return fallback
	}
	value, ok := parse(strings.TrimSpace(text))
	if !ok {
		o.faults = append(o.faults, fmt.Errorf("option %s is %q; it must be %s", key, text, want))
		return fallback
	}
	return value
}

func (o *options) fraction(key string, fallback float64) float64 {
	return read(o, key, fallback, "a number from 0 to 1", func(text string) (float64, bool) {
		v, err := strconv.ParseFloat(text, 64)
		return v, err == nil && v >= 0 && v <= 1
	})
}

func (o *options) integer(key string, fallback, least, most int) int {
	want := fmt.Sprintf("a whole number from %d to %d", least, most)
	return read(o, key, fallback, want, func(text string) (int, bool) {
		v, err := strconv.Atoi(text)
		return v, err == nil && v >= least && v <= most
	})
}

func (o *options) duration(key string, fallback time.Duration) time.Duration {
	return read(o, key, fallback, "a duration of up to a minute, such as 200ms", func(text string) (time.Duration, bool) {
		v, err := time.ParseDuration(text)
		return v, err == nil && v >= 0 && v <= time.Minute
	})
}

// oneOf defaults to the first choice.
func (o *options) oneOf(key string, choices ...string) string {
	return read(o, key, choices[0], "one of "+strings.Join(choices, ", "), func(text string) (string, bool) {
		return text, slices.Contains(choices, text)
	})
}

func (o *options) finish() error {
	for _, key := range slices.Sorted(maps.Keys(o.values)) {
		switch {
		case len(o.known) == 0:
			return fmt.Errorf("unknown option %q; this policy takes none", key)
		case !slices.Contains(o.known, key):
			return fmt.Errorf("unknown option %q; %s", key, suggest.Hint(key, o.known))
		}
	}
	return errors.Join(o.faults...)
}
