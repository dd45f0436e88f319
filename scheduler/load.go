package scheduler

import (
	"math"
	"slices"
	"time"
)

// Load is how busy a node is, and when that is expected to change.
type Load struct {
	// Slots is how many calls can run at once. Running and Queued count calls.
	Slots, Running, Queued int
	// Full is set when neither a slot nor a place in the queue is free.
	Full bool
	// Busy is the share of slot time in use over the last few tenths of a second.
	Busy float64
	// Price is [Keeper.Price], or 0 without a keeper.
	Price float64
	// Openings are the next moments at which a slot is free, earliest first.
	Openings [4]Opening
	// Backlog is the expected wait for a call that joins the end of the queue.
	Backlog time.Duration
	// Turnover is the mean time that a call holds a slot, or 0 if unknown.
	Turnover time.Duration
	// IdleFor is how long a slot has been free without a break.
	IdleFor time.Duration
}

// Opening is a moment at which a slot is expected to be free.
type Opening struct {
	// In is how soon, give or take a standard deviation of Doubt.
	In, Doubt time.Duration
	// Claimed is set when a queued call will take the slot, unless a call that
	// is due sooner than Due comes first.
	Claimed bool
	Due     time.Duration
}

// Free is the number of idle slots.
func (l *Load) Free() int { return max(0, l.Slots-l.Running) }

// News is what a node tells its peers with each call, reply and probe.
type News struct {
	Load
	// Closed is set when the node drains, or does not serve the function.
	Closed bool
	// Failing and Runs concern one function. Runs is indexed by task type.
	Failing float64
	Runs    []RunTime
	// Crowd lets a peer work out which queued calls its own would pass.
	Crowd Crowd
}

// News describes this node and one function of it. It reuses n.Runs.
func (s *Scheduler) News(now time.Duration, f *Function, n *News) {
	s.measure(now, s.queue, &n.Load)
	n.Crowd = Crowd{Background: s.queuedBackground}
	if of, behind := s.crowd(now); of != nil {
		n.Crowd.Tenant, n.Crowd.Behind = of.Tenant.Key(), behind
	}
	n.Closed = !s.usable(f)
	n.Failing = f.failures.share(now)
	n.Runs = n.Runs[:0]
	for i := range f.runs {
		n.Runs = append(n.Runs, f.runs[i].estimate(now))
	}
}

// Load describes this node's slots and queue.
func (s *Scheduler) Load(now time.Duration) Load {
	var l Load
	s.measure(now, s.queue, &l)
	return l
}

// busyWindow is the time constant of Load.Busy.
const busyWindow = 120 * time.Millisecond

// account brings s.busy up to now. It must precede any change of s.running.
func (s *Scheduler) account(now time.Duration) {
	if dt := now - s.busyAt; dt > 0 {
		share := min(1, float64(len(s.running))/float64(s.slots))
		s.busy += (share - s.busy) * float64(dt) / float64(dt+busyWindow)
		s.busyAt = now
	}
	if len(s.running) >= s.slots {
		s.lastFull = now
	}
}

// measure describes this node as if it had only that queue.
func (s *Scheduler) measure(now time.Duration, queue []*Call, l *Load) {
	s.account(now)
	*l = Load{}
	l.Slots, l.Running, l.Queued = s.slots, len(s.running), len(queue)
	l.Full = l.Running >= l.Slots && l.Queued >= s.queueSize
	l.Busy, l.Turnover = s.busy, time.Duration(s.turnover)
	if l.Free() > 0 {
		l.IdleFor = now - s.lastFull
	}
	if s.keeper != nil {
		l.Price = s.keeper.Price(now, s.busy)
	}
	if l.Free() >= len(l.Openings) {
		return
	}
	beyond := max(0, len(queue)-horizon)
	queue = queue[:len(queue)-beyond]
	count := max(len(queue)+1, len(l.Openings))
	ends := s.forecast(now, count)
	for i := range count {
		opening, hold := Opening{In: ends[0].in, Doubt: ends[0].doubt}, s.typicalRun()
		if i < len(queue) {
			opening.Claimed, opening.Due, hold = true, queue[i].due-now, queue[i].run
		} else if i == len(queue) {
			l.Backlog = opening.In + s.drainTime(beyond)
		}
		if i < len(l.Openings) {
			l.Openings[i] = opening
		}
		ends = ends.take(hold)
	}
}

// horizon is how many queued calls are forecast one by one. Those behind count as
// typical ones, so that a long queue makes a decision no dearer.
const horizon = 64

// drainTime is how long all slots together take over that many typical calls.
func (s *Scheduler) drainTime(calls int) time.Duration {
	return s.typicalRun() / time.Duration(s.slots) * time.Duration(calls)
}

// typicalRun stands in for a run time that is not known yet.
func (s *Scheduler) typicalRun() time.Duration {
	if s.turnover == 0 {
		return 50 * time.Millisecond
	}
	return time.Duration(s.turnover)
}

// slotEnd is how soon a slot is free, and the standard deviation of that.
type slotEnd struct{ in, doubt time.Duration }

// timeline holds the ends of slots, earliest first.
type timeline []slotEnd

// take occupies the earliest slot for the given time. Its new end is usually the
// latest, so the timeline slides along its buffer and nothing else need move.
func (t timeline) take(hold time.Duration) timeline {
	end := slotEnd{t[0].in + hold, t[0].doubt + hold/8}
	t = append(t[1:], end)
	i := len(t) - 1
	for ; i > 0 && t[i-1].in >= end.in; i-- {
		t[i] = t[i-1]
	}
	t[i] = end
	return t
}

// forecast says how soon the slots will be free, for as many of the earliest as
// that number of calls can take. The result lasts until the next forecast.
func (s *Scheduler) forecast(now time.Duration, calls int) timeline {
	// After a Resize, the first calls to end may free no slot.
	excess := max(0, len(s.running)-s.slots)
	wanted := excess + min(calls, s.slots)
	ends := slices.Grow(s.ends[:0], wanted+calls)
	for range min(wanted, s.slots-len(s.running)) {
		ends = append(ends, slotEnd{})
	}
	idle := len(ends)
	var randomness float64
	for slot := range s.running {
		o := &s.running[slot]
		end := o.end(now)
		randomness += o.spread * o.spread
		if len(ends) < wanted {
			ends = append(ends, end)
		} else if end.in >= ends[wanted-1].in {
			continue
		}
		i := len(ends) - 1
		for ; i > idle && ends[i-1].in > end.in; i-- {
			ends[i] = ends[i-1]
		}
		ends[i] = end
	}
	// Of n calls with wholly random run times, the first ends after 1/n of the
	// mean. Steady run times need no such correction.
	each := 1 / float64(len(s.running))
	randomness = min(1, randomness*each)
	for i := idle; i < len(ends); i++ {
		keep := 1 - randomness*(1-float64(i-idle+1)*each)
		ends[i] = slotEnd{time.Duration(float64(ends[i].in) * keep), time.Duration(float64(ends[i].doubt) * keep)}
	}
	s.ends = ends
	return ends[excess:]
}

// end forecasts when a running call ends, given that it has not yet.
func (o *occupant) end(now time.Duration) slotEnd {
	ahead, deviation := float64(o.run-(now-o.started)), min(o.spread, 1)*float64(o.run)
	// This is close to the mean of a normal distribution's remaining tail. A call
	// that is far overdue is no such sample, and likely to stay overdue.
	left := (ahead + math.Sqrt(ahead*ahead+2.5*deviation*deviation)) / 2
	if overdue := -ahead - 2*deviation; overdue > 0 {
		return slotEnd{time.Duration(left + overdue), time.Duration(left + overdue)}
	}
	return slotEnd{time.Duration(left), time.Duration(min(deviation, 0.8*left))}
}
