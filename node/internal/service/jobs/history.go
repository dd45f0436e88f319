package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

const (
	// A history keeps the latest maxRuns at full size, and as many with less, for
	// each of maxHistories functions.
	maxRuns, maxHistories = 32, 1024
	// firstGuess is the time of a task of which nothing is known.
	firstGuess = 10 * time.Second
)

// pastRun is a task that succeeded.
type pastRun struct {
	InputSize int64         `json:"input"`
	Asked     int64         `json:"asked"`
	Granted   int64         `json:"granted"`
	Ran       time.Duration `json:"ran_ns"`
	Unix      int64         `json:"unix"`
}

func (r pastRun) reduced() bool { return r.Granted < r.Asked }

// history holds past runs, oldest first, by function and cores. A slice in it is
// replaced, never changed.
type history map[string][]pastRun

func (t terms) historyKey() string { return fmt.Sprintf("%s/%d", t.Function, t.Millicores) }

// add returns the entries that changed, with nil for one that was dropped.
func (h history) add(t terms, run pastRun) (changes history) {
	key := t.historyKey()
	runs := append(slices.Clone(h[key]), run)
	alike := slices.DeleteFunc(slices.Clone(runs), func(r pastRun) bool { return r.reduced() != run.reduced() })
	if len(alike) > maxRuns {
		oldest := slices.Index(runs, alike[0])
		runs = slices.Delete(runs, oldest, oldest+1)
	}
	h[key], changes = runs, history{key: runs}
	if len(h) > maxHistories {
		stalest := key
		for other, runs := range h {
			if other != key && (stalest == key || runs[len(runs)-1].Unix < h[stalest][len(h[stalest])-1].Unix) {
				stalest = other
			}
		}
		delete(h, stalest)
		changes[stalest] = nil
	}
	return changes
}

// pace gives a task's time at full size from the size of its input.
type pace struct{ fixed, perByte float64 } // in nanoseconds

func (p pace) of(size int64) time.Duration {
	const longest = 1000 * time.Hour
	return time.Duration(min(max(p.fixed+p.perByte*float64(size), float64(time.Millisecond)), float64(longest)))
}

// pace draws a line through the runs at full size, or through the others until
// there is one.
func (h history) pace(t terms) pace {
	runs := h[t.historyKey()]
	if full := slices.DeleteFunc(slices.Clone(runs), pastRun.reduced); len(full) > 0 {
		runs = full
	} else if len(runs) == 0 || t.Elastic.Duration > 0 {
		return pace{fixed: float64(cmp.Or(time.Duration(t.Elastic.Duration), firstGuess))}
	}
	var size, ran, spread, together float64
	n := float64(len(runs))
	for _, r := range runs {
		size, ran = size+float64(r.InputSize)/n, ran+float64(r.Ran)/n
	}
	for _, r := range runs {
		off := float64(r.InputSize) - size
		spread, together = spread+off*off/n, together+off*(float64(r.Ran)-ran)/n
	}
	if size == 0 {
		return pace{fixed: ran}
	}
	// Inputs within a tenth of one size say nothing of the slope. Time in proportion
	// to size is then the likelier.
	perByte := ran / size
	if spread > size*size/100 {
		perByte = min(max(together/spread, 0), perByte)
	}
	return pace{ran - perByte*size, perByte}
}
