package history

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// searchLimit bounds Porcupine's search. A history that takes longer fails.
const searchLimit = 2 * time.Minute

// tally is the model's state. An increment that was not answered may take effect at any
// later time, or never. It therefore adds to spare as it starts, which a later answer may
// draw on. Left open for ever, each would double the search.
type tally struct{ count, spare int64 }

// checkCounter has Porcupine look for one order of the counter's calls that explains them all.
func (h *History) checkCounter(f *findings) {
	var operations []porcupine.Operation
	var given []int64
	for i := range h.Calls {
		switch c := &h.Calls[i]; {
		case !c.Counter:
		case c.Succeeded():
			if operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.Start), Return: int64(c.End)}); !c.Peek {
				given = append(given, c.Count)
			}
		case !c.Peek && c.Slug != httperr.Rejected:
			operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.Start), Return: int64(c.Start)})
		}
	}
	slices.Sort(given)
	model := porcupine.Model{
		Init: func() any { return tally{} },
		Step: func(state, input, _ any) (bool, any) {
			t, c := state.(tally), input.(*Call)
			if !c.Succeeded() {
				return true, tally{t.count, t.spare + 1}
			}
			before := c.Count
			if !c.Peek {
				before--
			}
			// A number that a caller was given is not one that an unanswered call made.
			next, _ := slices.BinarySearch(given, t.count+1)
			skipped := before - t.count
			return skipped >= 0 && skipped <= t.spare && (next == len(given) || given[next] > before), tally{c.Count, t.spare - skipped}
		},
	}
	switch porcupine.CheckOperationsTimeout(model, operations, searchLimit) {
	case porcupine.Ok:
	case porcupine.Unknown:
		f.add(Linearizable, "Porcupine could not order the counter's %d calls within %s", len(operations), searchLimit)
	case porcupine.Illegal:
		c, reached := firstMisfit(model, operations)
		f.add(Linearizable, "no order of the counter's calls explains that %s got %d, after %d", c, c.Count, reached)
	}
}

// firstMisfit returns the earliest call that the longest order leaves out, and that order's count.
func firstMisfit(model porcupine.Model, operations []porcupine.Operation) (misfit *Call, reached int64) {
	_, info := porcupine.CheckOperationsVerbose(model, operations, searchLimit)
	var longest []porcupine.Operation
	for _, order := range slices.Concat(info.PartialLinearizationsOperations()...) {
		if len(order) > len(longest) {
			longest = order
		}
	}
	ordered := map[*Call]bool{}
	for _, o := range longest {
		c := o.Input.(*Call)
		ordered[c], reached = true, max(reached, c.Count)
	}
	for _, o := range operations {
		if c := o.Input.(*Call); !ordered[c] && c.Succeeded() && (misfit == nil || c.End < misfit.End) {
			misfit = c
		}
	}
	return misfit, reached
}

// Outage returns the longest time, from the start on, in which the counter answered no call.
func (h *History) Outage(start time.Duration) (longest time.Duration) {
	var answers []time.Duration
	for _, c := range h.Calls {
		if c.Counter && c.Succeeded() && c.End > start {
			answers = append(answers, c.End)
		}
	}
	slices.Sort(answers)
	for _, at := range answers {
		longest, start = max(longest, at-start), at
	}
	return longest
}
