package callsim

import (
	"cmp"
	"math"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// The references are not policies: no live node could know what they know.
const (
	// Central is a least-connections balancer that sees every node's load with no
	// delay, but not speeds or distances. It adds no hop of its own.
	Central = "central"
	// Omniscient also knows speeds, distances and the distribution of run times,
	// and greedily takes the best chance of being on time. It is a strong
	// reference, not an upper bound.
	Omniscient = "omniscient"
)

type reference struct {
	omniscient bool
	types      int
	// work holds the moments of log(work), by function and type.
	work []moments
	// coming counts the calls on their way to each node.
	coming []int
	queue  int
	news   scheduler.News
}

// width is the node's true slots or workers. With neither, it is wide.
func (n *node) width() int { return cmp.Or(n.Slots, n.Workers, scheduler.MaxQueue) }

type moments struct{ count, sum, squares float64 }

func newReference(cfg Config) *reference {
	if !cfg.Setting.isReference() {
		return nil
	}
	w := cfg.Workload
	r := &reference{omniscient: cfg.Setting.Policy == Omniscient, types: len(w.Types), coming: make([]int, len(w.Nodes))}
	if r.queue = cfg.Setting.Queue; r.queue == scheduler.AutoQueue {
		r.queue = scheduler.MinQueue
	}
	if !r.omniscient {
		return r
	}
	r.work = make([]moments, len(w.Functions)*len(w.Types))
	arrivals := w.Arrivals(cfg.Seed)
	for a, more := arrivals.Next(); more; a, more = arrivals.Next() {
		m, x := &r.work[a.Function*r.types+a.Type], math.Log(float64(a.Work))
		m.count, m.sum, m.squares = m.count+1, m.sum+x, m.squares+x*x
	}
	return r
}

func (r *reference) runTime(c *call, n *node) scheduler.RunTime {
	m := r.work[c.Function*r.types+c.Type]
	mean := m.sum / m.count
	variance := max(0, m.squares/m.count-mean*mean)
	return scheduler.RunTime{Mean: time.Duration(math.Exp(mean+variance/2) / n.Speed), Spread: math.Sqrt(variance)}
}

// decide places the call once. It goes through the entry node's scheduler for
// the record, but is not limited to that node's candidates.
func (r *reference) decide(w *world, c *call) scheduler.Step {
	entry := c.entry
	var best *node
	if len(c.home.Decisions()) == 0 {
		best = r.pick(w, c)
	}
	entry.sched.Observe(w.now, &c.home)
	switch best {
	case nil:
		return entry.sched.Apply(w.now, &c.home, scheduler.Choice{Action: scheduler.Reject})
	case entry:
		return entry.sched.Apply(w.now, &c.home, scheduler.Choice{Action: scheduler.Local})
	}
	entry.meet(best)
	step := entry.sched.Apply(w.now, &c.home, scheduler.Choice{Action: scheduler.Forward})
	if step.Kind == scheduler.StepForward {
		step.Peer, step.Offer.Left = entry.peers[best.index], c.Deadline-w.rtt(entry, best)
		r.coming[best.index]++
	}
	return step
}

func (r *reference) pick(w *world, c *call) *node {
	var best *node
	bestScore := math.Inf(-1)
	first := w.rng.IntN(len(w.nodes))
	for i := range w.nodes {
		n := w.nodes[(first+i)%len(w.nodes)]
		calls := len(n.held) + r.coming[n.index]
		if !n.alive || calls >= n.width()+r.queue {
			continue
		}
		score := -float64(calls) / float64(n.width())
		if r.omniscient {
			score = r.chance(w, c, n) + score/100
		}
		if score > bestScore || score == bestScore && n == c.entry {
			best, bestScore = n, score
		}
	}
	if r.omniscient && c.Deadline > 0 && bestScore < 0.1 {
		return nil // a doomed call would only take a slot from the next
	}
	return best
}

// chance is that of a timely answer at the node. Without a deadline it is the
// latency, negated.
func (r *reference) chance(w *world, c *call, n *node) float64 {
	n.sched.News(w.now, n.functions[c.Function], &r.news)
	load, coming := &r.news.Load, r.coming[n.index]
	wait := load.Backlog
	if ahead := load.Queued + coming; coming >= load.Free() && ahead < len(load.Openings) {
		wait = load.Openings[ahead].In
	} else if coming >= load.Free() {
		wait += load.Turnover * time.Duration(coming-load.Free()) / time.Duration(load.Slots)
	}
	run, rtt := r.runTime(c, n), w.rtt(c.entry, n)
	delay := max(wait, rtt/2) + rtt/2
	if c.Deadline == 0 {
		return -float64(delay+run.Mean) / float64(time.Millisecond)
	}
	return run.Within(c.Deadline - delay)
}
