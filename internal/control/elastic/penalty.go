package elastic

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// Penalty says how much slower a task runs with less memory than it needs. The
// zero value is for a task that must have all of it.
type Penalty struct {
	// Model is null, step, squareroot, power1, power2, sawtooth or sparkwc, in any case.
	Model string
	// Bump is the slowdown just below full size, at least 1. Only step, sawtooth and sparkwc use it.
	Bump float64
}

func modelNames() []string {
	return strings.Fields(strings.ToLower(strings.Join(jobmodel.ModelNames, " ")))
}

func (p Penalty) parse() (jobmodel.Penalty, error) {
	if p.Model == "" {
		return jobmodel.Penalty{}, nil
	}
	i := slices.Index(jobmodel.ModelNames, strings.ToUpper(p.Model))
	if i < 0 {
		return jobmodel.Penalty{}, fmt.Errorf("unknown penalty model %.40q; %s", p.Model, suggest.Hint(p.Model, modelNames()))
	}
	parsed := jobmodel.Penalty{Model: jobmodel.Model(i), IB: p.Bump}
	return parsed, parsed.Check()
}

// Run is a task that ran to its end.
type Run struct {
	// Share is the memory that it was granted, over what it needed.
	Share    float64
	Duration time.Duration
}

// shareScale turns a share into whole MB of a task that needs this many.
const shareScale = 1_000_000

// Fit returns the duration at full size and the penalty that best explain the
// runs. It works on medians and ratios, so a few freak runs do little harm.
//
// Without a full-size run both results are zero, and without a smaller one the
// penalty is: the caller's own guesses must then do. Runs that make no sense are ignored.
func Fit(runs []Run) (time.Duration, Penalty) {
	var full []float64
	var short []Run
	for _, r := range runs {
		switch {
		case r.Duration <= 0:
		case r.Share >= 1:
			full = append(full, float64(r.Duration))
		case r.Share*shareScale >= 1:
			short = append(short, r)
		}
	}
	if len(full) == 0 {
		return 0, Penalty{}
	}
	ideal := median(full)
	if len(short) == 0 {
		return time.Duration(ideal), Penalty{}
	}
	var best Penalty
	least := math.Inf(1)
	// Step comes first and stands in for null. A later model must do clearly better, not merely fit the noise.
	for model := jobmodel.Step; model <= jobmodel.SparkWC; model++ {
		p := fitBump(model, short, ideal)
		miss := 0.0
		for _, r := range short {
			miss += math.Abs(math.Log(r.slowdown(p) * ideal / float64(r.Duration)))
		}
		if miss < 0.8*least-1e-6 {
			best, least = Penalty{modelNames()[model], p.IB}, miss
		}
	}
	return time.Duration(ideal), best
}

func (r Run) slowdown(p jobmodel.Penalty) float64 {
	return p.Slowdown(shareScale, min(int64(math.Round(r.Share*shareScale)), shareScale-1))
}

// fitBump takes the median of the bumps that the runs imply. A slowdown is linear in its bump.
func fitBump(model jobmodel.Model, runs []Run, ideal float64) jobmodel.Penalty {
	if !model.UsesBump() {
		return jobmodel.Penalty{Model: model}
	}
	bumps := make([]float64, len(runs))
	for i, r := range runs {
		bumps[i] = 1 + (float64(r.Duration)/ideal-1)/(r.slowdown(jobmodel.Penalty{Model: model, IB: 2})-1)
	}
	return jobmodel.Penalty{Model: model, IB: min(max(median(bumps), 1), jobmodel.MaxBump)}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
