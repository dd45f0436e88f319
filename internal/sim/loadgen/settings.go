package loadgen

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const defaultDuration = 10 * time.Second

// Settings is the load as a user asks for it: a scenario, or steady rates.
type Settings struct {
	// Scenario is the path of a scenario file.
	Scenario string
	// Rates are Poisson calls a second: one for each target, or one that each gets.
	Rates []float64
	// Duration is by default the scenario's own, or 10 s.
	Duration time.Duration
	// Deadline and TaskType go with Rates, and are not sent if empty.
	Deadline time.Duration
	TaskType string
}

// Workload returns the load for that many targets.
func (s Settings) Workload(targets int) (*workload.Workload, error) {
	switch {
	case s.Scenario == "" && len(s.Rates) == 0:
		return nil, errors.New("no load to send; give --rate CALLS_PER_SECOND or --scenario FILE")
	case s.Scenario == "":
		return s.steady(targets)
	case len(s.Rates) > 0 || s.Deadline != 0 || s.TaskType != "":
		return nil, errors.New("a scenario has its own rates, deadlines and task types; leave out --rate, --deadline and --task-type")
	}
	scenario, err := workload.LoadScenario(s.Scenario)
	if err == nil && s.Duration != 0 {
		err = scenario.Compress(s.Duration)
	}
	if err != nil {
		return nil, err
	}
	return scenario.Workload(), nil
}

func (s Settings) steady(targets int) (*workload.Workload, error) {
	rates := s.Rates
	if len(rates) == 1 {
		rates = slices.Repeat(rates, targets)
	}
	var total float64
	for _, r := range rates {
		total += r
	}
	switch {
	case len(rates) != targets:
		return nil, fmt.Errorf("the number of rates (%d) is not that of URLs (%d); give one rate, or one for each URL", len(rates), targets)
	case total == 0:
		return nil, errors.New("a rate must be above 0")
	case s.Deadline < 0:
		return nil, fmt.Errorf("the deadline cannot be negative, as %v is", s.Deadline)
	}
	name := strconv.FormatFloat(total, 'g', 9, 64) + " calls/s"
	scenario, err := workload.Steady(name, workload.Type{Name: s.TaskType, Deadline: s.Deadline, Weight: 1}, rates, cmp.Or(s.Duration, defaultDuration))
	if err != nil {
		return nil, err
	}
	return scenario.Workload(), nil
}

// ParseHeaders reads lines of the form "Name: value".
func ParseHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for i, line := range lines {
		name, value, found := strings.Cut(line, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			// The line is not repeated, since it may hold a key.
			return nil, fmt.Errorf(`header number %d must be one line of the form "Name: value"`, i+1)
		}
		if strings.EqualFold(name, "X-Dunlin-Deadline") {
			return nil, errors.New("set the deadline with --deadline and not as a header, so that late calls are counted")
		}
		header.Add(name, value)
	}
	return header, nil
}
