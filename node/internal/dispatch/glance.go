package dispatch

import (
	"iter"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/config"
	"github.com/dunlin-faas/dunlin/node/internal/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// maxGlanced bounds the calls read from each ring of the history, and so the time for
// which a glance keeps calls from the lock.
const maxGlanced = 512

// Glance is the dispatcher at one moment. It is made from what calls leave behind
// anyway, so it costs nothing until it is asked for.
type Glance struct {
	Load   scheduler.Load
	Policy string
	Types  []config.TaskType
	// Outcomes has the totals by task type's name and outcome, and Taken those of the
	// calls that each peer has accepted, by its ID.
	Outcomes map[string]map[string]uint64
	Taken    map[string]uint64
	// Sample holds every call that ended in some last stretch of time.
	Sample []Ended
}

// Ended is one call of a sample.
type Ended struct {
	Type     int
	Action   scheduler.Action
	Answered bool
	Latency  time.Duration
}

// Glance samples the calls of the last window, or of less if there were many.
func (d *Dispatcher) Glance(window time.Duration) Glance {
	g := Glance{Load: d.load(), Outcomes: d.metrics.Outcomes(), Taken: map[string]uint64{}, Sample: make([]Ended, 0, 2*maxGlanced)}
	d.mu.Lock()
	defer d.mu.Unlock()
	if g.Policy = d.routing.Policy; d.routing.learner != nil {
		g.Policy = "plug-in"
	}
	g.Types = slices.Clone(d.config.TaskTypes)
	for _, declared := range d.types[len(g.Types):] {
		g.Types = append(g.Types, config.TaskType{Name: declared.Name})
	}
	for id, p := range d.peers {
		if p.taken > 0 {
			g.Taken[id] = p.taken
		}
	}
	g.Sample = d.history.sample(d.now()-window, g.Sample)
	return g
}

// sample cuts both rings at the same moment. The missed calls would otherwise count
// for too much, since their ring mostly reaches further back.
func (h *history) sample(from time.Duration, into []Ended) []Ended {
	rings := []*ring{&h.onTime, &h.missed}
	for _, r := range rings {
		if depth := min(len(r.calls), maxGlanced); depth > 0 && r.back(depth) != nil {
			from = max(from, r.back(depth).ended())
		}
	}
	for _, r := range rings {
		for c := range r.newest(maxGlanced) {
			if c.ended() < from {
				break
			}
			into = append(into, Ended{c.state.Type, c.state.Action(), c.outcome == metrics.OnTime || c.outcome == metrics.Late, c.latency})
		}
	}
	return into
}

func (c *call) ended() time.Duration { return c.arrived + c.latency }

// back returns the nth newest call, from 1 to the ring's size, or nil.
func (r *ring) back(n int) *call { return r.calls[(r.next-n+len(r.calls))%len(r.calls)] }

func (r *ring) newest(limit int) iter.Seq[*call] {
	return func(yield func(*call) bool) {
		for n := 1; n <= min(limit, len(r.calls)); n++ {
			if c := r.back(n); c == nil || !yield(c) {
				return
			}
		}
	}
}

// LastEnded is like Calls, but reads no more of the history than it returns, so that
// it can be asked every second.
func (d *Dispatcher) LastEnded(limit int, missedOnly bool) []adminapi.Call {
	list := make([]adminapi.Call, 0, 2*limit)
	d.mu.Lock()
	for _, r := range []*ring{&d.history.missed, &d.history.onTime} {
		for c := range r.newest(limit) {
			if !missedOnly || c.outcome != metrics.OnTime {
				list = append(list, d.summarise(c))
			}
		}
	}
	d.mu.Unlock()
	slices.SortFunc(list, func(a, b adminapi.Call) int { return b.Time.Compare(a.Time) })
	return list[:min(limit, len(list))]
}
