package dispatch

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// Endpoint is one ready instance, and the calls that it has.
type Endpoint struct {
	pool           *proxy.Pool
	calls, tunnels atomic.Int64
	device         *Device // nil on a CPU
}

// NewEndpoint returns the endpoint for a pool. The device is nil for an instance on the CPU.
func NewEndpoint(pool *proxy.Pool, device *Device) *Endpoint {
	return &Endpoint{pool: pool, device: device}
}

// Drain waits until endpoints that are no longer hosted have no call, and with
// tunnelsToo no upgraded connection.
func Drain(ctx context.Context, endpoints []*Endpoint, tunnelsToo bool) error {
	return backoff.Policy{Min: 100 * time.Microsecond, Max: 20 * time.Millisecond}.Poll(ctx, func() bool {
		return !slices.ContainsFunc(endpoints, func(e *Endpoint) bool { return e.calls.Load() > 0 || tunnelsToo && e.tunnels.Load() > 0 })
	})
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
	if f != nil && len(f.hosting.Endpoints) > 0 {
		f.demand.total += f.state.RunTime(c.state.Type).Mean
		f.demand.last, f.demand.refused = c.arrived, c.dispatcher.now()
	}
}

// Demand returns the time that calls have spent running and waiting at the
// function here, which only grows, and how long ago the last one left.
func (ms *Meters) Demand(name string) (total, idle time.Duration) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	now := ms.d.now()
	f := ms.d.functions[name]
	if f == nil {
		return 0, now
	}
	f.demand.advance(now)
	if upgraded, _ := f.hosting.upgraded(); f.demand.running > 0 || upgraded > 0 {
		return f.demand.total, 0
	}
	return f.demand.total, now - f.demand.last
}
