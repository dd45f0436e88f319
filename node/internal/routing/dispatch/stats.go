package dispatch

import (
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// maxSampled bounds the calls read from each ring of the history, and so the time for
// which Stats keeps calls from the lock.
const maxSampled = 512

// Stats is the dispatcher at one moment. It is made from what calls leave behind
// anyway, so it costs nothing until it is asked for.
type Stats struct {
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

// Stats samples the calls of the last window, or of less if there were many.
func (d *Dispatcher) Stats(window time.Duration) Stats {
	g := Stats{Load: d.Load(), Outcomes: d.metrics.Outcomes(), Taken: map[string]uint64{}, Sample: make([]Ended, 0, 2*maxSampled)}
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
	for _, r := range h.rings() {
		if depth := min(r.size, maxSampled); depth > 0 && len(r.entries) >= depth {
			from = max(from, r.back(depth).ended())
		}
	}
	for _, r := range h.rings() {
		for e := range r.newest(maxSampled) {
			if e.ended() < from {
				break
			}
			into = append(into, Ended{e.taskType, e.action, e.outcome == metrics.OnTime || e.outcome == metrics.Late, e.latency})
		}
	}
	return into
}
