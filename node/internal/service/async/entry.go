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

// entry is a stored call. It is guarded by Service.mu, but whoever has taken it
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
func (s *Service) account(c *asyncv1.Call, sign int) {
	o := ownerOf(c)
	if c.State == done && c.Callback != callbackPending {
		s.kept.add(o, c.ResultBytes, sign)
		return
	}
	s.held.add(o, c.RequestBytes+c.ResultBytes, sign)
	switch c.State {
	case queued:
		s.queued += sign
	case dead:
		s.deadLetters += sign
	default:
		s.owed.add(o, c.ResultBytes, sign)
	}
}

// put hands back a taken entry. If it has a next step, that waits until due. Locked.
func (s *Service) put(e *entry, due time.Time) {
	switch c := e.call; {
	case c.State == queued:
		s.deliveries.waiting.add(ownerOf(c), e, due)
	case c.Callback == callbackPending:
		s.callbacks.waiting.add(owner{c.Tenant, c.CallbackHost}, e, due)
	case c.State == dead:
		s.dead.add(ownerOf(c), e, e.finishedAt.Add(s.Settings.AsyncDeadTTL))
	default:
		s.results.add(ownerOf(c), e, e.finishedAt.Add(s.Settings.AsyncResultTTL))
	}
	s.rouse()
}

// settle hands back a taken entry whose change is on disk. Locked.
func (s *Service) settle(e *entry, c change, now time.Time) {
	s.account(e.call, -1)
	if c.remove {
		delete(s.entries, e.call.Ticket)
		return
	}
	e.refusals, e.note = 0, ""
	s.account(c.call, 1)
	s.put(e, s.adopt(e, c.call, now))
}

// record stores the outcome of a delivery or callback, and hands the entry back.
// While the disk refuses, the outcome waits in memory, so that the work is not
// done twice.
func (s *Service) record(e *entry, c change) {
	for tries := 1; ; tries++ {
		err := s.store.write(c)
		s.mu.Lock()
		if err == nil {
			s.settle(e, c, time.Now())
			s.mu.Unlock()
			return
		}
		e.note = "its outcome cannot be stored: " + err.Error()
		s.mu.Unlock()
		s.metrics.writeFailures.Inc()
		s.rateLog().Error("cannot store the outcome of an async call; trying again", zap.String("call", c.call.Id), zap.Error(err))
		if !backoff.Sleep(s.life, backoff.Jitter(refusalBackoff.Delay(tries))) {
			return
		}
	}
}

// rewrite makes one change to each taken entry, all or none, and hands them back.
func (s *Service) rewrite(taken []*entry, edit func(*asyncv1.Call) change) error {
	changes := make([]change, len(taken))
	for i, e := range taken {
		changes[i] = edit(e.call)
	}
	err := s.store.write(changes...)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for i, e := range taken {
		if err == nil {
			s.settle(e, changes[i], now)
		} else {
			s.put(e, e.due)
		}
	}
	if err != nil {
		s.metrics.writeFailures.Inc()
	}
	return err
}

func removal(c *asyncv1.Call) change { return change{call: c, remove: true} }
