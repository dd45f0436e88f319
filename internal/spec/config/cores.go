package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

const leastCores, mostCores = 0.001, 4096

// Cores says how the core controller sizes a function's instances.
type Cores struct {
	// Min and Max bound an instance's quota, in cores. Zero leaves it to the node.
	Min float64 `json:"min,omitempty"`
	Max float64 `json:"max,omitempty"`
	// Percentile is the share of calls, in percent, that the SLA is for. With zero
	// the controller aims at their mean.
	Percentile float64 `json:"percentile,omitempty"`
}

func (c *Cores) decode(v yamlfile.Value) error {
	if v.IsNull() {
		return nil
	}
	if v.IsScalar() {
		err := yamlfile.Scalar(&c.Max, parseCores)(v)
		c.Min = c.Max
		return err
	}
	_, err := v.Fields(map[string]yamlfile.Decoder{
		"min":        yamlfile.Scalar(&c.Min, parseCores),
		"max":        yamlfile.Scalar(&c.Max, parseCores),
		"percentile": yamlfile.Scalar(&c.Percentile, parsePercentile),
	})
	return err
}

// parseCores also takes thousandths, as in 500m.
func parseCores(text string) (float64, error) {
	digits, milli := strings.CutSuffix(text, "m")
	cores, err := strconv.ParseFloat(digits, 64)
	if milli {
		cores /= 1000
	}
	if err != nil || !validCores(cores) {
		return 0, fmt.Errorf("%.80q is not a number of cores from %v to %v; write it like 1.5 or 500m", text, leastCores, mostCores)
	}
	return cores, nil
}

func validCores(cores float64) bool { return cores == 0 || cores >= leastCores && cores <= mostCores }

func parsePercentile(text string) (float64, error) {
	p, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimPrefix(text, "p"), "%"), 64)
	if err != nil || math.IsNaN(p) {
		return 0, fmt.Errorf("%.80q is not a percentile; write it like 95 or 99.9", text)
	}
	return p, nil
}

func (f *Function) checkCores() error {
	switch c := f.Cores; {
	case c == Cores{}:
		return nil
	case f.URL != "":
		return errors.New(`the node cannot limit a function behind a "url"; remove it`)
	case !validCores(c.Min) || !validCores(c.Max):
		return fmt.Errorf("give min and max from %v to %v", leastCores, mostCores)
	case c.Max > 0 && c.Min > c.Max:
		return fmt.Errorf("min (%v) is above max (%v); lower the one or raise the other", c.Min, c.Max)
	case c.Percentile != 0 && !(c.Percentile >= 50 && c.Percentile <= 99.9):
		return fmt.Errorf("the percentile %v is not from 50 to 99.9; write it like 95", c.Percentile)
	case c.Percentile != 0 && f.SLA == 0:
		return errors.New(`a percentile needs an "sla"; add one, or remove the percentile`)
	}
	return nil
}
