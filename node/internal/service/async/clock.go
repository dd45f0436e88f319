package async

import (
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
)

// The store has wall times, and the wall clock may be set at any moment, or differ
// after a restart. So each stored time is moved to the monotonic clock when it is
// written or loaded, and is believed only as far as it can be true.

// steady returns a stored time that cannot be more than ahead from now.
func steady(now time.Time, unixNs int64, ahead time.Duration) time.Time {
	return now.Add(min(time.Unix(0, unixNs).Sub(now), ahead))
}

// adopt makes the call the entry's, and returns when its next step is due.
func (q *queue) adopt(e *entry, c *asyncv1.Call, now time.Time) (due time.Time) {
	if e.call == nil || e.call.QueuedNs != c.QueuedNs {
		e.queuedAt = steady(now, c.QueuedNs, 0)
	}
	if e.call == nil || e.call.FinishedNs != c.FinishedNs {
		e.finishedAt = steady(now, c.FinishedNs, 0)
	}
	e.call = c
	failures := c.Attempts
	if c.State != queued {
		failures = c.CallbackAttempts
	}
	if failures == 0 {
		return steady(now, c.DueNs, 0)
	}
	return steady(now, c.DueNs, q.retryDelay(int(failures)))
}
