package scheduler

import (
	"math"
	"slices"
	"time"
)

// Never is the Step.Until of a wait that only the call's timeout ends.
const Never = time.Duration(math.MaxInt64)

// keep gives the call a slot or a place in the queue, or else rejects it.
func (s *Scheduler) keep(now time.Duration, c *Call, choice *Choice) Step {
	left := c.left(now)
	late := choice.Late || c.overdue(now)
	run := c.Function.runs[c.Type].current
	if c.run, c.spread = run.Mean, run.Spread; run.Mean == 0 {
		c.run, c.spread = s.typicalRun(), 1
		if s.turnover == 0 && c.Deadline > 0 {
			// A node that has just joined knows nothing. Were it to guess low, its busy
			// peers would all fill its queue.
			c.run, c.spread = c.Deadline/2, 0.5
		}
	}
	if s.holdsBack(now, c) {
		return Step{Kind: StepReject, Reason: NoRoom}
	}
	if c.Deadline > 0 {
		s.waryUntil = now + deadlineMemory
		s.clearBackground()
	}
	if len(s.running) < s.slots {
		s.start(now, c)
		return Step{Kind: StepRun}
	}
	if late {
		return Step{Kind: StepReject, Reason: TooLate}
	}
	c.due, c.startBy, c.yields = now+choice.Due, Never, choice.Due > 0 && c.Deadline > 0
	if c.Deadline > 0 {
		c.startBy = now + left
	}
	if choice.Patience > 0 {
		c.startBy = min(c.startBy, now+choice.Patience)
	}
	if s.makeRoom(now, c); len(s.queue) >= s.queueSize {
		return Step{Kind: StepReject, Reason: NoRoom}
	}
	at := len(s.queue)
	for at > 0 && s.queue[at-1].due > c.due {
		at--
	}
	c.stage = queued
	s.mixed = s.mixed || len(s.queue) > 0 && s.queue[0].Tenant != c.Tenant
	s.queue = slices.Insert(s.queue, at, c)
	s.state[1+len(s.types)+c.Type]++
	s.queuedBackground += c.backgroundCount()
	if s.mixed {
		s.arrange(now)
		at = slices.Index(s.queue, c)
	}
	if at < len(s.queue)-1 {
		s.displace(now, at)
	}
	return Step{Kind: StepWait, Until: c.startBy}
}

// displace sends away the calls that the newcomer at the given position has
// pushed past their start, while they still have time to go elsewhere.
func (s *Scheduler) displace(now time.Duration, newcomer int) {
	ends := s.forecast(now, min(len(s.queue), horizon+1))
	for i := 0; i < len(s.queue); {
		if i >= horizon {
			i = max(i, newcomer+1)
		}
		c := s.queue[i]
		if i > newcomer && c.yields && now+ends[0].in-ends[0].doubt/2+s.drainTime(max(0, i-horizon)) > c.startBy {
			s.sendAway(i)
			continue
		}
		if i < horizon {
			ends = ends.take(c.run)
		}
		i++
	}
}

func (s *Scheduler) dequeue(i int) *Call {
	c := s.queue[i]
	s.queue = slices.Delete(s.queue, i, i+1)
	s.state[1+len(s.types)+c.Type]--
	s.queuedBackground -= c.backgroundCount()
	return c
}

func (s *Scheduler) turnOut(i int) { s.dequeue(i).triedHere() }

// sendAway turns a call out, and wakes it to be decided again.
func (s *Scheduler) sendAway(i int) {
	s.woken = append(s.woken, s.queue[i])
	s.turnOut(i)
}

func (c *Call) triedHere() {
	c.stage, c.refusedHere = routing, true
	c.tries++
	c.settle(Refused)
}

// occupant is a call in a slot. A forecast reads all of them, so what it needs lies here.
type occupant struct {
	call         *Call
	started, run time.Duration
	spread       float64
}

func (s *Scheduler) start(now time.Duration, c *Call) {
	s.account(now)
	c.stage, c.slot = running, len(s.running)
	s.running = append(s.running, occupant{c, now, c.run, c.spread})
	s.state[1+c.Type]++
	s.runningBackground += c.backgroundCount()
	c.charged = 0
	s.charge(c, min(c.run, maxAdvance))
	c.Function.runs[c.Type].start(now)
	c.settle(Started)
}

// Withdraw takes a waiting call out of the queue. It does nothing if the call
// has just been woken, so check [Call.Running] afterwards.
func (s *Scheduler) Withdraw(c *Call) {
	if c.stage == queued {
		s.turnOut(slices.Index(s.queue, c))
	}
}

// Release frees the call's slot for the next in the queue, and learns from how
// its run ended. It does nothing if the call holds no slot.
func (s *Scheduler) Release(now time.Duration, c *Call, how Ending) {
	if c.stage != running {
		return
	}
	s.account(now)
	took, last := now-s.running[c.slot].started, len(s.running)-1
	s.running[c.slot] = s.running[last]
	s.running[c.slot].call.slot = c.slot
	s.running[last], s.running = occupant{}, s.running[:last]
	s.state[1+c.Type]--
	s.runningBackground -= c.backgroundCount()
	c.stage = routing
	s.charge(c, took)

	if how != Abandoned {
		c.Function.failures.observe(now, how != Succeeded)
	}
	switch how {
	case Succeeded:
		c.Function.runs[c.Type].observe(now, took)
		if s.turnover == 0 {
			s.turnover = float64(took)
		}
		s.turnover += (float64(took) - s.turnover) / 32
	case Unstarted:
		c.triedHere()
		c.settle(Unreachable)
		c.brokenHere = true
	}
	s.fillSlots(now)
}

func (s *Scheduler) fillSlots(now time.Duration) {
	for len(s.queue) > 0 && len(s.running) < s.slots {
		s.arrange(now)
		next := s.dequeue(0)
		s.start(now, next)
		s.woken = append(s.woken, next)
	}
}

// Resize sets the number of slots, at least 1, and of places in the queue. Calls
// beyond either keep theirs. It may wake some.
func (s *Scheduler) Resize(now time.Duration, slots, queue int) {
	s.account(now)
	s.slots, s.queueSize = max(1, slots), max(0, queue)
	s.fillSlots(now)
}

// Woken returns a call whose wait has ended, or nil when there is no more. The
// call is either running, or was turned out of the queue.
func (s *Scheduler) Woken() *Call {
	if len(s.woken) == 0 {
		return nil
	}
	c := s.woken[0]
	s.woken = slices.Delete(s.woken, 0, 1)
	return c
}

// Waiting counts the function's calls that are queued for a slot, and the rest.
func (s *Scheduler) Waiting(f *Function) (own, others int) {
	for _, c := range s.queue {
		if c.Function == f {
			own++
		}
	}
	return own, len(s.queue) - own
}
