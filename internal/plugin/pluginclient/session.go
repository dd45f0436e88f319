package pluginclient

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// connect runs one session after another.
func (c *Client) connect(ctx context.Context) {
	var logged time.Time
	for {
		s, err := c.link.open(ctx, c.hello)
		if err == nil {
			err = c.converse(s)
		}
		c.mu.Lock()
		closed := c.closed
		if !closed {
			c.lastErr = err
		}
		c.mu.Unlock()
		if closed {
			return
		}
		if s != nil || time.Since(logged) > time.Minute {
			logged = time.Now()
			c.log.Warn("the policy plug-in is not available; trying again", zap.Error(err))
		}
		if !backoff.Sleep(ctx, redialDelay) {
			return
		}
	}
}

// converse uses a session until it ends, and returns why it did.
func (c *Client) converse(s *stream) error {
	c.mu.Lock()
	c.stream, c.name = s, s.name
	c.health.reconnected()
	c.changed.Broadcast()
	c.mu.Unlock()
	c.log.Info("connected to the policy plug-in", zap.String("plugin", s.name))

	var sender sync.WaitGroup
	sender.Go(func() { c.send(s) })
	err := s.explain(c.receive(s))
	s.close()
	sender.Wait()

	c.mu.Lock()
	if clean := c.closed && errors.Is(err, errEnded); !clean && c.broke == nil {
		c.broke = err
	}
	c.stream, c.lastErr = nil, err
	c.dropped += c.outcomes
	c.unsent, c.requests, c.outcomes, c.asking = c.unsent[:0], 0, 0, false
	var ended []*Query
	for down := c.down(); c.pending.oldest != nil; {
		ended = c.settle(c.pending.oldest, down, ended)
	}
	c.changed.Broadcast()
	c.mu.Unlock()
	notify(ended)
	return err
}

// send sends whatever has gathered, so batches grow with the load.
func (c *Client) send(s *stream) {
	var sending pluginwire.Batch
	for {
		var due bool
		select {
		case <-s.ctx.Done():
			return
		case <-c.flush.C:
			due = true
		case <-c.gather.C:
		case <-c.wake:
			// Calls that are ready to run get to join the batch.
			runtime.Gosched()
		}
		c.mu.Lock()
		c.flushing = c.flushing && !due
		sending, c.unsent = c.unsent, sending[:0]
		outcomes, closed := c.outcomes, c.closed
		c.asking = c.asking || c.requests > 0
		c.requests, c.outcomes = 0, 0
		c.gather.Stop()
		c.changed.Broadcast()
		c.mu.Unlock()
		// After a failure the receiver learns the cause.
		if len(sending) > 0 && s.Send(sending.Message()) != nil {
			c.mu.Lock()
			c.dropped += outcomes
			c.mu.Unlock()
			return
		}
		if closed {
			_ = s.CloseSend()
			return
		}
	}
}

func (c *Client) receive(s *stream) error {
	var ended []*Query
	for {
		reply, err := s.Recv()
		if err != nil {
			return err
		}
		var invalid error
		c.mu.Lock()
		c.health.heard()
		if c.asking = false; c.requests > 0 {
			c.wake.Raise()
		}
		for _, m := range reply.GetChoices() {
			q := c.pending.byID[m.GetDecisionId()]
			if q == nil {
				continue
			}
			if q.choice, err = pluginwire.ReadChoice(m, q.peers[:q.candidates]); err != nil {
				invalid, c.lastErr = err, err
			}
			c.health.answered()
			ended = c.settle(q, err, ended)
		}
		warn := invalid != nil && time.Since(c.warned) > time.Minute
		if warn {
			c.warned = time.Now()
		}
		c.changed.Broadcast()
		c.mu.Unlock()
		ended = notify(ended)
		if warn {
			c.log.Warn("ignoring a choice of the policy plug-in", zap.Error(invalid))
		}
	}
}
