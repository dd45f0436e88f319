package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// The values of Penalty that package elastic does not know by these names.
const (
	Fitted   = "fitted" // learned from past runs
	Harmless = "none"   // its null, which YAML would not take for a name
)

const maxSlowdown = 1000

var (
	penalties = []string{Fitted, Harmless, "step", "squareroot", "power1", "power2", "sawtooth", "sparkwc"}
	// scaledPenalties need a Slowdown.
	scaledPenalties = []string{"step", "sawtooth", "sparkwc"}
)

// Elastic lets a function's tasks start with less memory than they ask for. The
// zero value does not.
type Elastic struct {
	// Floor is the least that a task can do with, in bytes; see FloorOf.
	Floor int64 `json:"floor,omitempty"`
	// Penalty names the model of how much slower a task then is. Empty means Fitted.
	Penalty string `json:"penalty,omitempty"`
	// Slowdown is the model's initial bump, or for Fitted the first guess.
	Slowdown float64 `json:"slowdown,omitempty"`
	// Duration is a task's time with full memory, until one has been measured.
	Duration Duration `json:"duration,omitempty"`
}

// On reports whether the function is elastic.
func (e Elastic) On() bool { return e != Elastic{} }

// FloorOf returns the least that a task which asks for memory may get, or 0 if
// the function is not elastic.
func (e Elastic) FloorOf(memory int64) int64 {
	if !e.On() {
		return 0
	}
	const least = 16 << 20
	return min(cmp.Or(e.Floor, max(memory/10, least)), memory)
}

func (e *Elastic) decode(v yamlfile.Value) error {
	if v.IsScalar() || v.IsList() {
		var on bool
		if yamlfile.Scalar(&on, yamlfile.ParseBool)(v) != nil || v.IsNull() {
			return v.Errorf("give true, false or settings such as {floor: 32MiB, penalty: step, slowdown: 1.5}")
		}
		if on {
			e.Penalty = Fitted
		}
		return nil
	}
	_, err := v.Fields(map[string]yamlfile.Decoder{
		"floor":    yamlfile.Scalar(&e.Floor, yamlfile.SizeBetween[int64](minMemory, maxMemory)),
		"penalty":  yamlfile.Scalar(&e.Penalty, yamlfile.OneOf(penalties...)),
		"slowdown": yamlfile.Scalar(&e.Slowdown, parseSlowdown),
		"duration": yamlfile.Scalar((*time.Duration)(&e.Duration), yamlfile.ParsePositiveDuration),
	})
	e.Penalty = cmp.Or(e.Penalty, Fitted)
	return err
}

func parseSlowdown(text string) (float64, error) {
	factor, err := strconv.ParseFloat(text, 64)
	if err != nil || !(factor >= 1 && factor <= maxSlowdown) {
		return 0, fmt.Errorf("%.80q is not a factor from 1 to %d; write 1.5 for half as long again", text, maxSlowdown)
	}
	return factor, nil
}

func (f Function) checkElastic() (key string, err error) {
	e := f.Elastic
	switch penalty := cmp.Or(e.Penalty, Fitted); {
	case !e.On():
	case f.URL != "" || f.Stateful:
		err = errors.New(`applies to the tasks of jobs, which a "url" or a stateful function cannot run; remove it`)
	case e.Floor != 0 && (e.Floor < minMemory || e.Floor >= f.Memory):
		err = fmt.Errorf("the floor must be at least 1 MiB, and below the function's memory of %s", humanize.IBytes(uint64(f.Memory)))
	case !slices.Contains(penalties, penalty):
		err = fmt.Errorf("unknown penalty %.80q; choose from %s", penalty, strings.Join(penalties, ", "))
	case e.Slowdown == 0 && slices.Contains(scaledPenalties, penalty):
		err = fmt.Errorf(`the penalty %s needs a "slowdown", such as 1.5`, penalty)
	case e.Slowdown != 0 && penalty != Fitted && !slices.Contains(scaledPenalties, penalty):
		err = fmt.Errorf(`the penalty %s takes no "slowdown"; remove it`, penalty)
	case e.Slowdown != 0 && !(e.Slowdown >= 1 && e.Slowdown <= maxSlowdown):
		err = fmt.Errorf("the slowdown must be a factor from 1 to %d", maxSlowdown)
	case e.Duration < 0:
		err = errors.New("the duration must be above zero")
	}
	return "elastic", err
}
