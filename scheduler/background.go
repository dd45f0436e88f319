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

// holdsBack reports whether c is a background call that may not stay. While there
// are deadlines, such calls get half of the slots, and never queue beside one.
func (s *Scheduler) holdsBack(now time.Duration, c *Call) bool {
	if !c.Background || now >= s.waryUntil {
		return false
	}
	for _, other := range s.queue {
		if other.Deadline > 0 {
			return true
		}
	}
	return s.runningBackground+s.queuedBackground >= max(1, s.slots/2)
}

// clearBackground turns background calls out of the queue.
func (s *Scheduler) clearBackground() {
	for i := len(s.queue) - 1; s.queuedBackground > 0; i-- {
		if s.queue[i].Background {
			s.sendAway(i)
		}
	}
}

func (c *Call) backgroundCount() int {
	if c.Background {
		return 1
	}
	return 0
}
