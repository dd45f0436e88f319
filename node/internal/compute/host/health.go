package host

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/liveness"
)

// lookTimeout bounds asking Docker whether a container is paused.
const lookTimeout = 200 * time.Millisecond

// unreadyGap spaces the events of a server that keeps leaving the rotation, as a busy one may.
const unreadyGap = time.Minute

var errHung = errors.New("it hung, and is restarted")

// health is what is known of a server since it became ready. Guarded by Host.mu.
type health struct {
	monitor liveness.Monitor
	// stopProbe ends the probe that is under way, if any.
	stopProbe context.CancelFunc
	// out says why it gets no calls, if it gets none. With hung it is to be restarted.
	out  error
	hung bool
	// told is when its being out was last made an event.
	told time.Time
}

// reset forgets it all, as when the server has changed or stood still for a pause.
func (c *health) reset(of *replica) {
	if c.stopProbe != nil {
		c.stopProbe()
	}
	*c = health{monitor: liveness.Monitor{Path: of.ReadyPath, Stateful: of.Stateful}}
}

// checkHealth looks at each server that could have calls.
func (h *Host) checkHealth() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var runs []*run
	for _, replicas := range h.functions {
		for _, i := range replicas {
			runs = append(runs, i.main, i.variant)
		}
	}
	for _, r := range runs {
		if r.watched() {
			h.check(r)
		}
	}
}

// watched reports whether r, which may be nil, is a server that should be answering.
func (r *run) watched() bool {
	if r == nil || r.endpoint == nil || r.running == nil || r.frozen || r.health.hung {
		return false
	}
	i, traits := r.of, r.running.Traits()
	return !traits.Remote && !traits.Forks && !i.paused && !i.stopping && !i.withheld && !i.awaitsState && (r == i.main || r == i.variant)
}

// check may let go of the lock meanwhile. Locked.
func (h *Host) check(r *run) {
	c, endpoint, running := &r.health, r.endpoint, r.running
	now, signs := time.Since(r.readyAt), endpoint.Signs()
	if c.monitor.Curious(now, signs) {
		h.unlocked(func() {
			ctx, cancel := context.WithTimeout(h.alive, lookTimeout)
			defer cancel()
			signs.CPU, _ = running.CPUTime() // One that cannot be measured counts as doing nothing.
			signs.Suspended = running.Suspended(ctx)
		})
		if !r.watched() || r.endpoint != endpoint {
			return
		}
	}
	verdict := c.monitor.Check(now, signs)
	if verdict.Unblock {
		r.server.Pool.CloseIdle()
	}
	if verdict.Probe {
		h.probe(r)
	}
	changed := verdict.Restart || (verdict.Out == nil) != (c.out == nil)
	if i := r.of; changed && verdict.Out != nil && !verdict.Restart && time.Since(c.told) >= unreadyGap {
		c.told = time.Now()
		h.Journal.Record(i.App, i.Name, "unready", "instance %s gets no calls for now: %v", i.id, verdict.Out)
	}
	if c.out, c.hung = verdict.Out, verdict.Restart; changed {
		h.runChanged(r)
	}
}

// ownShortages are errors that say nothing of the server that was dialled.
var ownShortages = []error{syscall.EMFILE, syscall.ENFILE, syscall.EADDRNOTAVAIL, syscall.ENOBUFS, syscall.ENOMEM}

// probe begins one in the background. Locked.
func (h *Host) probe(r *run) {
	c, server := &r.health, r.server
	if c.stopProbe != nil {
		c.stopProbe()
	}
	ctx, cancel := context.WithCancel(h.alive)
	c.stopProbe = cancel
	h.spawn(func() {
		defer cancel()
		err := server.Probe(ctx, r.of.ReadyPath)
		// The kernel gives up on a connection that a server's full backlog has kept waiting.
		for errors.Is(err, syscall.ETIMEDOUT) && ctx.Err() == nil {
			err = server.Probe(ctx, r.of.ReadyPath)
		}
		if slices.ContainsFunc(ownShortages, func(own error) bool { return errors.Is(err, own) }) {
			err = nil
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if ctx.Err() == nil {
			c.monitor.Probed(err)
		}
	})
}
