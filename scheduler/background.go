package scheduler

import "time"

// yielding keeps background calls out of the way of calls with deadlines. A call
// that runs cannot be stopped, so giving way in the queue is not enough.
type yielding struct {
	runningBackground, queuedBackground int
	// waryUntil is when the last call with a deadline is forgotten.
	waryUntil time.Duration
}

const deadlineMemory = 30 * time.Second

// expectDeadlines notes a call with a deadline at all that the function's calls need.
func (s *Scheduler) expectDeadlines(now time.Duration, f *Function) {
	until := now + deadlineMemory
	if f.instance.waryUntil, s.node.waryUntil = until, until; f.cpu.heavy {
		s.cores.waryUntil = until
	}
}

// holdsBack reports whether c is a background call that may not stay. While there
// are deadlines, such calls get half of the slots, and never queue beside one.
func (r *resource) holdsBack(now time.Duration, c *Call) bool {
	if !c.Background || now >= r.waryUntil {
		return false
	}
	for _, other := range r.queue {
		if other.Deadline > 0 {
			return true
		}
	}
	return r.runningBackground+r.queuedBackground >= max(1, r.slots/2)
}

// clearBackground turns background calls out of the queue.
func (s *Scheduler) clearBackground(r *resource) {
	for i := len(r.queue) - 1; r.queuedBackground > 0; i-- {
		if r.queue[i].Background {
			s.sendAway(r, i)
		}
	}
}

func (c *Call) backgroundCount() int {
	if c.Background {
		return 1
	}
	return 0
}
