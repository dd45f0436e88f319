package config

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// MaxTaskTypes bounds the length of the state vector.
const MaxTaskTypes = 64

// The values of TaskType.Late.
const (
	LateRun    = "run"
	LateReject = "reject"
)

const maxWeight = 1e6

// TaskType is a class of calls that share a deadline.
type TaskType struct {
	Name string
	// Deadline is zero for a type that has none.
	Deadline time.Duration
	// Weight scales the reward for a call that is on time.
	Weight float64
	// Late is what becomes of a call that cannot be on time anywhere.
	Late string
}

var (
	typeNameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	numberForm   = regexp.MustCompile(`^[0-9]+(\.[0-9]*)?$`)
)

func (t *TaskType) decoders() map[string]yamlfile.Decoder {
	return map[string]yamlfile.Decoder{
		"name":     yamlfile.Scalar(&t.Name, parseTypeName),
		"deadline": yamlfile.Scalar(&t.Deadline, yamlfile.ParseDuration),
		"weight":   yamlfile.Scalar(&t.Weight, parseWeight),
		"late":     yamlfile.Scalar(&t.Late, yamlfile.OneOf(LateRun, LateReject)),
	}
}

func decodeTaskTypes(list yamlfile.Value) ([]TaskType, error) {
	items, err := list.Items()
	if err != nil {
		return nil, err
	}
	if len(items) > MaxTaskTypes {
		return nil, items[MaxTaskTypes].Errorf("more than %d task types; merge those with like deadlines", MaxTaskTypes)
	}
	var types []TaskType
	names := make(map[string]int)
	for i, item := range items {
		t := TaskType{Weight: 1, Late: LateRun}
		set, err := item.Fields(t.decoders())
		if err != nil {
			return nil, err
		}
		if t.Name == "" {
			return nil, item.Errorf(`a task type needs a "name"`)
		}
		if first, ok := names[t.Name]; ok {
			return nil, set["name"].Errorf("%q is already the name of task_types[%d]; rename one of them", t.Name, first)
		}
		names[t.Name] = i
		types = append(types, t)
	}
	return types, nil
}

func parseTypeName(text string) (string, error) {
	if len(text) > 63 || !typeNameForm.MatchString(text) {
		return "", fmt.Errorf(`%.80q is not a usable name; use up to %d letters, digits, ".", "-" and "_", starting with a letter or digit`, text, maxName)
	}
	if numberForm.MatchString(text) {
		return "", fmt.Errorf("%q would read as a type's number in a header; use a name such as %q", text, "type-"+text)
	}
	return text, nil
}

func parseWeight(text string) (float64, error) {
	if weight, err := strconv.ParseFloat(text, 64); err == nil && weight > 0 && weight <= maxWeight {
		return weight, nil
	}
	return 0, fmt.Errorf("%.80q is not a number above 0 and at most %.0f; write it like 1 or 2.5", text, maxWeight)
}
