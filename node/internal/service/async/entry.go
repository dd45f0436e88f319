package async

import (
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	queued  = asyncv1.State_STATE_QUEUED
	running = asyncv1.State_STATE_RUNNING
	done    = asyncv1.State_STATE_DONE
	dead    = asyncv1.State_STATE_DEAD

	callbackPending = asyncv1.Callback_CALLBACK_PENDING
	callbackSent    = asyncv1.Callback_CALLBACK_SENT
	callbackFailed  = asyncv1.Callback_CALLBACK_FAILED
)

// entry is a stored call. It is guarded by queue.mu, but whoever has taken it
// may read it freely.
type entry struct {
	// call is as on disk. It is replaced, never changed.
	call *asyncv1.Call
	// storing is set until the first write has succeeded or failed, and is then closed.
	storing chan struct{}

	// lane is nil while the entry is taken.
	lane  *lane
	place int
	// These times are on the monotonic clock; see clock.go.
	due, queuedAt, finishedAt time.Time

	// sent is set while a delivery is at an instance or a peer.
	sent bool
	// refusals counts the deliveries in a row that were turned away, and note says
	// what holds the call up. Neither is worth a write.
	refusals int
	note     string
}

func ownerOf(c *asyncv1.Call) owner { return owner{c.Tenant, c.Function} }

// load is the size of what the entry's next step reads into memory.
func (e *entry) load() int64 {
	if e.call.State == queued {
		return e.call.RequestBytes
	}
	return e.call.ResultBytes
}

// account counts a call in, with sign 1, or out, with -1. Locked.
func (q *queue) account(c *asyncv1.Call, sign int) {
	o := ownerOf(c)
	if c.State == done && c.Callback != callbackPending {
		ledger, _ := q.shelf(c)
		ledger.add(o, c.ResultBytes, sign)
		return
	}
	q.held.add(o, c.RequestBytes+c.ResultBytes, sign)
	switch c.State {
	case queued:
		q.queued += sign
	case dead:
		q.deadLetters += sign
	default:
		q.owed.add(o, c.ResultBytes, sign)
	}
}

// shelf returns where a result is counted, and where it waits.
func (q *queue) shelf(c *asyncv1.Call) (*ledger, backlog) {
	if c.Callback == callbackSent {
		return q.posted, q.postedResults
	}
	return q.kept, q.results
}

// put hands back a taken entry. If it has a next step, that waits until due. Locked.
func (q *queue) put(e *entry, due time.Time) {
	switch c := e.call; {
	case c.State == queued:
		q.deliveries.add(ownerOf(c), e, due)
	case c.Callback == callbackPending:
		q.callbacks.add(owner{c.Tenant, c.CallbackHost}, e, due)
	case c.State == dead:
		q.dead.add(ownerOf(c), e, e.finishedAt.Add(q.Settings.AsyncDeadTTL))
	default:
		_, results := q.shelf(c)
		results.add(ownerOf(c), e, e.finishedAt.Add(q.Settings.AsyncResultTTL))
	}
	q.rouse()
}

// settle hands back a taken entry whose change is on disk. Locked.
func (q *queue) settle(e *entry, c change, now time.Time) {
	q.account(e.call, -1)
	if e.call.State == done { // It may have held back its function's deliveries.
		q.deliveries.touch(ownerOf(e.call))
		q.rouse()
	}
	if c.remove {
		delete(q.entries, e.call.Ticket)
		return
	}
	e.refusals, e.note = 0, ""
	q.account(c.call, 1)
	q.put(e, q.adopt(e, c.call, now))
}

// record stores the outcome of a delivery or callback, and hands the entry back.
// While the store refuses, the outcome waits in memory, so that the work is not
// done twice.
func (q *queue) record(e *entry, c change) {
	for tries := 1; ; tries++ {
		err := q.write(c)
		q.mu.Lock()
		if err == nil {
			q.settle(e, c, time.Now())
			q.mu.Unlock()
			return
		}
		e.note = "its outcome cannot be stored: " + err.Error()
		if q.mu.Unlock(); q.life.Err() != nil {
			return
		}
		q.metrics.writeFailures.Inc()
		q.rateLog().Error("cannot store the outcome of an async call; trying again", zap.String("call", c.call.Id), zap.Error(err))
		if !backoff.Sleep(q.life, backoff.Jitter(refusalBackoff.Delay(tries))) {
			return
		}
	}
}

// rewrite makes one change to each taken entry, all or none, and hands them back.
func (q *queue) rewrite(taken []*entry, edit func(*asyncv1.Call) change) error {
	changes := make([]change, len(taken))
	for i, e := range taken {
		changes[i] = edit(e.call)
	}
	err := q.write(changes...)
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for i, e := range taken {
		if err == nil {
			q.settle(e, changes[i], now)
		} else {
			q.put(e, e.due)
		}
	}
	if err != nil {
		q.metrics.writeFailures.Inc()
	}
	return err
}

func removal(c *asyncv1.Call) change { return change{call: c, remove: true} }
