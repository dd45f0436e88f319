package yamlfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

var (
	bareNumber = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`)
	unitGap    = regexp.MustCompile(`([0-9]) +([a-zµ])|([a-z]) +([0-9])`)
	// No commas: go-humanize drops them, and would read 1,5G as 15G.
	sizeForm = regexp.MustCompile(`^[0-9]+(\.[0-9]+)? ?[A-Za-z]*$`)
)

// ParseBool accepts true, yes, on and 1, and their opposites, in any case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.80q is neither true nor false", text)
}

// ParseDuration accepts Go's durations, such as 150ms or 1m30s, that are not
// negative. A number other than 0 needs its unit: tools disagree on the default.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(unitGap.ReplaceAllString(text, "$1$2$3$4"))
	switch {
	case err != nil && bareNumber.MatchString(text):
		return 0, fmt.Errorf("%.20s has no unit; write %.20[1]ss for seconds or %.20[1]sms for milliseconds", text)
	case err != nil:
		return 0, fmt.Errorf("%.80q is not a duration; write it like 150ms, 2.5s, 5m or 1h", text)
	case d < 0:
		return 0, fmt.Errorf("%s is negative; give a duration such as 30s", d)
	}
	return d, nil
}

// ParseSize returns a number of bytes. 128Mi and 128MiB count in powers of
// 1024, and 128M and 128MB in powers of 1000.
func ParseSize(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 || !sizeForm.MatchString(text) {
		return 0, fmt.Errorf("%.80q is not a size; write it like 64KiB, 128MiB or 1.5GiB", text)
	}
	return int64(n), nil
}

// ParsePositiveDuration is ParseDuration for a setting that cannot be zero.
func ParsePositiveDuration(text string) (time.Duration, error) {
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		return 0, errors.New("must be above zero; leave it out for the default")
	}
	return d, err
}

// SizeBetween returns a parser for sizes from low to high bytes.
func SizeBetween[T int | int64](low, high uint64) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := ParseSize(text)
		if err != nil {
			return 0, err
		}
		if uint64(n) < low || uint64(n) > high {
			return 0, fmt.Errorf("%.80q is out of range; give a size from %s to %s", text, humanize.IBytes(low), humanize.IBytes(high))
		}
		return T(n), nil
	}
}

// IntBetween returns a parser for decimal whole numbers from low to high.
func IntBetween(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%.80q is not a whole number from %d to %d", text, low, high)
		}
		return n, nil
	}
}

// OneOf returns a parser for one of options, in any case. It yields the option
// as spelled here.
func OneOf(options ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		for _, option := range options {
			if strings.EqualFold(text, option) {
				return option, nil
			}
		}
		return "", fmt.Errorf("unknown value %.80q; %s", text, suggest.Hint(text, options))
	}
}
