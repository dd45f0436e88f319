package discovery

import (
	"context"
	"slices"

	"go.uber.org/zap"
)

// report is a member's latest state; departure is zero while it lives.
type report struct {
	member    Member
	departure Departure
}

// newsQueue holds what the callbacks have yet to hear. It keeps one report for
// each ID, so a slow callback neither blocks gossip nor makes it grow.
type newsQueue struct {
	order   []string
	pending map[string]report
	told    map[string]bool // the IDs that the callbacks believe alive
}

func (q *newsQueue) add(r report) {
	id := r.member.ID
	if r.departure != 0 && !q.told[id] {
		delete(q.pending, id)
		q.order = slices.DeleteFunc(q.order, func(queued string) bool { return queued == id })
		return
	}
	if _, queued := q.pending[id]; !queued {
		q.order = append(q.order, id)
	}
	q.pending[id] = r
}

// next needs a queue that is not empty.
func (q *newsQueue) next() (r report, known bool) {
	id := q.order[0]
	q.order = q.order[1:]
	r, known = q.pending[id], q.told[id]
	delete(q.pending, id)
	if r.departure == 0 {
		q.told[id] = true
	} else {
		delete(q.told, id)
	}
	return r, known
}

// deliver runs the callbacks. It is counted in c.workers, but if the Cluster
// ends during a callback, end takes it off the count instead of waiting.
func (c *Cluster) deliver(ctx context.Context) {
	for c.wakeCourier.wait(ctx, nil) {
		c.mu.Lock()
		for !c.leaving && len(c.news.order) > 0 {
			r, known := c.news.next()
			c.delivering = true
			c.mu.Unlock()
			c.tell(r, known)
			c.mu.Lock()
			c.delivering = false
			if c.leaving {
				c.mu.Unlock()
				return
			}
		}
		c.mu.Unlock()
	}
	c.workers.Done()
}

func (c *Cluster) tell(r report, known bool) {
	fields := []zap.Field{zap.String("peer", r.member.Name), zap.String("id", r.member.ID), zap.String("address", r.member.GossipAddr)}
	switch {
	case r.departure == Died:
		c.log.Warn("peer stopped answering", fields...)
	case r.departure == Left:
		c.log.Info("peer left", fields...)
	case !known:
		c.log.Info("peer joined", fields...)
	}
	if r.departure == 0 && c.config.OnChange != nil {
		c.config.OnChange(r.member)
	}
	if r.departure != 0 && c.config.OnLeave != nil {
		c.config.OnLeave(r.member, r.departure)
	}
}
