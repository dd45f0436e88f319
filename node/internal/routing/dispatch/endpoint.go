package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// Backend is one ready instance, and the calls that it has.
type Backend struct {
	pool           *proxy.Pool
	calls, tunnels atomic.Int64
	device         *Device // nil on a CPU
}

// NewBackend returns the backend for a pool, or nil for none.
func NewBackend(pool *proxy.Pool) *Backend {
	if pool == nil {
		return nil
	}
	return &Backend{pool: pool}
}

// Quiet waits until a backend that is no longer hosted has no call, and with
// tunnelsToo no upgraded connection. A nil backend is quiet.
func (b *Backend) Quiet(ctx context.Context, tunnelsToo bool) error {
	for pause := 100 * time.Microsecond; b != nil && (b.calls.Load() > 0 || tunnelsToo && b.tunnels.Load() > 0); {
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(pause)
		pause = min(pause+pause/4, 20*time.Millisecond)
	}
	return nil
}

// demand measures the calls for a function at this node. Guarded by Dispatcher.mu.
type demand struct {
	running int
	// total is the time that calls have spent here, up to at.
	total, at time.Duration
	last      time.Duration // when a call was last here
	refused   time.Duration // when one last found no room
}

func (m *demand) advance(now time.Duration) {
	m.total, m.at = m.total+time.Duration(m.running)*(now-m.at), now
}

func (m *demand) begin(now, arrived time.Duration) {
	m.advance(now)
	m.running, m.total = m.running+1, m.total+now-arrived
}

func (m *demand) end(now time.Duration) {
	m.advance(now)
	m.running, m.last = m.running-1, now
}

// turnedAway counts a call that found no room as if it had run. Locked.
func (f *function) turnedAway(c *call) {
	if f != nil && f.hosting.Backend != nil {
		f.demand.total += f.state.RunTime(c.state.Type).Mean
		f.demand.last, f.demand.refused = c.arrived, c.dispatcher.now()
	}
}

// Demand returns the time that calls have spent running and waiting at the
// function here, which only grows, and how long ago the last one left.
func (d *Dispatcher) Demand(name string) (total, idle time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	f := d.functions[name]
	if f == nil {
		return 0, now
	}
	f.demand.advance(now)
	if b := f.hosting.Backend; f.demand.running > 0 || b != nil && b.tunnels.Load() > 0 {
		return f.demand.total, 0
	}
	return f.demand.total, now - f.demand.last
}
