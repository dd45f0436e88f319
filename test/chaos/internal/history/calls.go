package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

const (
	// slack is how far past its timeout a call may end, on a busy machine.
	slack = 3 * time.Second
	// storeSlack is how much longer a node may look for a majority that takes an async call.
	storeSlack = 20 * time.Second
	// A busy machine may reject or time out one call in this many, with no fault.
	busyShare = 20
)

// excusable lists the errors with which a fault may end a sound call. A 404 is not
// one: the functions were deployed before the first call.
var excusable = []string{httperr.FunctionFailed, httperr.Rejected, httperr.Timeout, httperr.StoreFull}

func (c Call) String() string {
	return fmt.Sprintf("call %s to %s, at %s from %s to %s", c.ID, c.Function, c.Entry, brief(c.Start), brief(c.End))
}

// entryFaults says whether the call's entry node was stopped during it, and for
// how long it was frozen. Nothing can answer for a node in those states.
func (h *History) entryFaults(c Call) (down bool, frozen time.Duration) {
	for _, fault := range h.Faults {
		shared := fault.overlap(c.Span)
		down = down || shared > 0 && slices.Contains(fault.Down, c.Entry)
		if shared > 0 && slices.Contains(fault.Frozen, c.Entry) {
			// Its timeout starts only when the node reads it.
			frozen += min(c.End, fault.End) - c.Start
		}
	}
	return down, frozen
}

func (h *History) checkCalls(f *findings) {
	made := map[string]bool{}
	for _, c := range h.Calls {
		made[c.ID] = true
		down, frozen := h.entryFaults(c)
		runs := h.Executions[c.ID]
		limit := c.Timeout + slack
		if c.Async {
			limit += storeSlack
		}
		switch {
		case c.End-c.Start-frozen > limit:
			f.add(CallEnds, "%s outlasted its timeout of %s: %s", c, c.Timeout, c.Reply)
		case c.Status == 0 && !down && frozen < c.Timeout:
			f.add(CallEnds, "%s got no answer from a running node: %s", c, c.Reply)
		case c.Status != 0 && !c.Succeeded() && !slices.Contains(excusable, c.Slug) && (!c.Async || c.Slug != httperr.Unreachable):
			f.add(Answer, "%s got status %d: %s", c, c.Status, c.Reply)
		case c.Status == 200 && c.Reply != c.ID:
			f.add(Answer, "%s got the reply %q", c, c.Reply)
		case c.Status == 200 && runs == 0 && !c.Unrecorded:
			f.add(Answer, "%s was answered, but never ran", c)
		}
		switch {
		case c.Async:
			checkAsync(f, c, runs)
			if body, posted := h.Callbacks[c.ID]; c.Callback && c.Succeeded() && (!posted || c.State == adminapi.AsyncDone && body != c.ID) {
				f.add(AsyncKept, "%s was accepted, but its callback has brought %q", c, body)
			}
		case c.Idempotent:
		case runs > 1:
			f.add(RunsOnce, "%s ran %d times", c, runs)
		case runs > 0 && c.Slug == httperr.Rejected:
			f.add(RunsOnce, "%s ran, but its caller was told that it never started", c)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(h.Executions)) {
		if !made[id] {
			f.add(Answer, "a function ran %q, which nobody called", id)
		}
	}
}

// checkAsync lets a dead letter pass, since it is kept and shown.
func checkAsync(f *findings, c Call, runs int) {
	switch {
	case runs > 0 && (c.Slug == httperr.StoreFull || strings.Contains(c.Reply, "was not accepted")):
		f.add(AsyncKept, "%s ran, but its caller was told that it was not stored", c)
	case !c.Succeeded() || c.State == adminapi.AsyncDead:
	case c.State != adminapi.AsyncDone:
		f.add(AsyncKept, "%s was accepted, but has no result: %s", c, c.Result)
	case runs == 0 || c.Result != c.ID:
		f.add(AsyncKept, "%s is done, after %d runs, with the result %q", c, runs, c.Result)
	}
}

// checkHarm judges the calls that met a harmless fault, and no harmful one.
func (h *History) checkHarm(f *findings, fault Fault) {
	if !fault.Harmless || slices.ContainsFunc(h.Faults, func(other Fault) bool { return !other.Harmless && other.overlap(fault.Span) > 0 }) {
		return
	}
	var calls, failed int
	for _, c := range h.Calls {
		if c.Start < fault.Start || c.Start > fault.End || c.Status == 0 {
			continue
		}
		calls++
		if c.Slug == httperr.FunctionFailed {
			f.add(Harmless, "%s broke in the %s: %s", c, fault.Kind, c.Reply)
		} else if late := c.Slug == httperr.Timeout || strings.Contains(c.Reply, "within its deadline"); !c.Succeeded() && (!late || !h.Shared) {
			failed++
		}
	}
	if failed > 1+calls/busyShare {
		f.add(Harmless, "%d of %d calls failed in the %s at %s", failed, calls, fault.Kind, brief(fault.Start))
	}
}
