package pluginclient

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// Query is a decision that has been put to the plug-in. It ends by itself, so it
// may be dropped unread. A nil query has ended with [ErrDown].
type Query struct {
	client     *Client
	id         uint64
	peers      [scheduler.MaxCandidates]string
	candidates int
	// deadline counts from the client's epoch.
	deadline time.Duration
	done     sync.WaitGroup

	// The client's lock guards the rest until the query has ended.
	older, newer *Query
	ended        bool
	then         func(scheduler.Choice, error)
	choice       scheduler.Choice
	err          error
}

// Prepare puts a decision to the plug-in. It copies what it needs and does not
// block, so it may be called under the scheduler's lock. It returns nil if the
// plug-in is not worth asking now, or if a query with this ID is still open.
func (c *Client) Prepare(decisionID uint64, o *scheduler.Observation) *Query {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(o.Candidates) > scheduler.MaxCandidates || !c.makeRoom(true) || c.pending.byID[decisionID] != nil {
		return nil
	}
	now := time.Since(c.epoch)
	if !c.health.allow(now) {
		return nil
	}
	q := &Query{client: c, id: decisionID, candidates: len(o.Candidates), deadline: now + c.timeout}
	for i := range o.Candidates {
		q.peers[i] = o.Candidates[i].ID
	}
	q.done.Add(1)
	c.pending.add(q)
	c.unsent = c.unsent.Request(decisionID, o)
	switch c.requests++; {
	case c.requests > 1: // The first has seen to it.
	case c.asking:
		c.gather.Reset(min(maxGather, c.timeout/10))
	default:
		c.wake.Raise()
	}
	if !c.expiring {
		c.expiring = true
		c.expiry.Reset(c.timeout)
	}
	return q
}

// Wait returns the plug-in's choice, whose indexes refer to the candidates given
// to Prepare, or an error that wraps [ErrLate], [ErrDown] or [ErrInvalid].
func (q *Query) Wait() (scheduler.Choice, error) {
	if q == nil {
		return scheduler.Choice{}, ErrDown
	}
	q.done.Wait()
	return q.choice, q.err
}

// Then has f called once with what Wait would return, without waiting for it.
// If the query has already ended f runs at once, so do not hold a lock that f
// takes. Otherwise f runs on a goroutine of the client, and must be brief and
// not wait for the client. Call Then at most once.
func (q *Query) Then(f func(scheduler.Choice, error)) {
	if q != nil {
		q.client.mu.Lock()
		open := !q.ended
		if open {
			q.then = f
		}
		q.client.mu.Unlock()
		if open {
			return
		}
	}
	f(q.Wait())
}

// settle ends a query. It needs c.mu, and adds the query to ended if notify must
// see to it once the lock is released.
func (c *Client) settle(q *Query, err error, ended []*Query) []*Query {
	c.pending.remove(q)
	q.ended, q.err = true, err
	q.done.Done()
	if q.then != nil {
		ended = append(ended, q)
	}
	return ended
}

// notify runs the callbacks, and returns the slice emptied.
func notify(ended []*Query) []*Query {
	for _, q := range ended {
		q.then(q.choice, q.err)
	}
	clear(ended)
	return ended[:0]
}

// pending holds the open queries. All have the same timeout, so the oldest
// expires first and one timer serves them all.
type pending struct {
	byID           map[uint64]*Query
	oldest, newest *Query
}

func (p *pending) add(q *Query) {
	p.byID[q.id] = q
	if q.older = p.newest; q.older == nil {
		p.oldest = q
	} else {
		q.older.newer = q
	}
	p.newest = q
}

func (p *pending) remove(q *Query) {
	delete(p.byID, q.id)
	if q.older == nil {
		p.oldest = q.newer
	} else {
		q.older.newer = q.newer
	}
	if q.newer == nil {
		p.newest = q.older
	} else {
		q.newer.older = q.older
	}
	q.older, q.newer = nil, nil
}

var errSilent = errors.New("the plug-in stopped answering")

// watch ends late queries, and the session of a plug-in that has gone silent.
func (c *Client) watch(ctx context.Context) {
	late := fmt.Errorf("%w (%v)", ErrLate, c.timeout)
	silence := time.NewTimer(maxSilence)
	defer silence.Stop()
	var ended []*Query
	for {
		select {
		case <-ctx.Done():
			return
		case <-silence.C:
			c.mu.Lock()
			if c.stream != nil && c.health.slow() && c.health.silent {
				c.stream.abort(errSilent)
			}
			c.mu.Unlock()
		case <-c.expiry.C:
			c.mu.Lock()
			now := time.Since(c.epoch)
			for q := c.pending.oldest; q != nil && q.deadline <= now; q = c.pending.oldest {
				ended, c.lastErr = c.settle(q, late, ended), late
				if !c.lossless {
					c.health.missed(now)
					silence.Reset(maxSilence)
				}
			}
			if c.expiring = c.pending.oldest != nil; c.expiring {
				c.expiry.Reset(c.pending.oldest.deadline - now)
			}
			c.changed.Broadcast()
			c.mu.Unlock()
			ended = notify(ended)
		}
	}
}
