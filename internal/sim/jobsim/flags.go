package jobsim

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// value is a flag that checks what it is given.
type value struct {
	kind, text string
	set        func(string) error
}

func (v *value) String() string { return v.text }
func (v *value) Type() string   { return v.kind }

func (v *value) Set(text string) error {
	v.text = text
	return v.set(strings.TrimSpace(text))
}

// define adds a flag, and sets it to its default unless that is empty.
func define(flags *pflag.FlagSet, name, kind, initial, usage string, set func(string) error) {
	if initial != "" {
		if err := set(initial); err != nil {
			panic(fmt.Sprintf("the default of --%s: %v", name, err))
		}
	}
	flags.Var(&value{kind, initial, set}, name, usage)
}

func parseNumber[T int | int64 | float64](text string, low, high T) (T, error) {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || !(f >= float64(low) && f <= float64(high)) {
		return 0, fmt.Errorf("it must be a number from %v to %v", low, high)
	}
	if float64(T(f)) != f {
		return 0, fmt.Errorf("it must be a whole number, such as %.0f", math.Round(f))
	}
	return T(f), nil
}

func numberFlag[T int | int64 | float64](flags *pflag.FlagSet, into *T, name, initial string, low, high T, usage string) {
	define(flags, name, "number", initial, usage, func(text string) (err error) {
		*into, err = parseNumber(text, low, high)
		return err
	})
}

// rangeFlag takes LOW:HIGH, or one number for both.
func rangeFlag[T int64 | float64](flags *pflag.FlagSet, into *jobmodel.Range, name, initial string, low, high T, usage string) {
	define(flags, name, "range", initial, usage, func(text string) error {
		first, second, both := strings.Cut(text, ":")
		if !both {
			second = first
		}
		from, err := parseNumber(first, low, high)
		if err != nil {
			return fmt.Errorf("%w, or LOW:HIGH", err)
		}
		to, err := parseNumber(second, from, high)
		if err != nil {
			return fmt.Errorf("its upper end: %w", err)
		}
		*into = jobmodel.Range{Low: float64(from), High: float64(to)}
		return nil
	})
}

func nameFlag[T ~uint8](flags *pflag.FlagSet, into *T, name, initial string, names []string, usage string) {
	define(flags, name, "name", initial, usage+": "+strings.Join(names, ", "), func(text string) (err error) {
		*into, err = lookUp[T](text, names)
		return err
	})
}
