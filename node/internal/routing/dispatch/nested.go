package dispatch

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/routing/callcontext"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
)

// A nested call is one that a function makes while it answers another. It inherits
// from that one by way of X-Dunlin-Context, if the function passes that on.

const (
	// maxDepth is how deeply calls may nest. A client's has depth 0.
	maxDepth = 32
	// clockSkew is how far the nodes' clocks may differ before a context expires early.
	clockSkew = 2 * time.Second
)

// CheckDepth returns the error that ends a cycle of calls, if it is due.
func CheckDepth(function string, depth int) error {
	if depth <= maxDepth {
		return nil
	}
	return httperr.New(httperr.LoopDetected,
		"the call to function %s is nested more than %d deep, so functions are calling each other in a cycle; if they are not, have them pass %s on",
		function, maxDepth, callcontext.Header)
}

// nesting counts by depth a function's calls that run here, and the nested calls
// that those are waiting for.
type nesting struct {
	running, calling [maxDepth + 1]atomic.Int32
}

// guessParent returns the depth of the call that is making a nested one: the lowest
// that has made none yet, or else the lowest. In a cycle that grows by one with each
// call, and in a chain it stays within the chain's length.
func (n *nesting) guessParent() int {
	lowest := -1
	for depth := range n.running {
		running := n.running[depth].Load()
		if running > n.calling[depth].Load() {
			return depth
		}
		if running > 0 && lowest < 0 {
			lowest = depth
		}
	}
	return max(lowest, 0)
}

// nest settles the depth of a call at its entry node.
func (c *call) nest() error {
	if from := c.handling.From; from != "" {
		c.d.mu.Lock()
		var parent *nesting
		if f := c.d.functions[from]; f != nil {
			parent = &f.nesting
		}
		switch {
		case c.caller.Depth > 0:
		case parent == nil:
			c.caller.Depth = 1
		default:
			c.caller.Depth = parent.guessParent() + 1
		}
		if parent != nil && c.caller.Depth <= maxDepth {
			c.calling = &parent.calling[c.caller.Depth-1]
			c.calling.Add(1)
		}
		c.d.mu.Unlock()
	}
	c.offer.Depth = c.caller.Depth
	c.setDepth()
	return CheckDepth(c.terms.Name, c.caller.Depth)
}

// setDepth tells the scheduler how many calls wait for this one. None waits for an
// async call, though its depth counts towards the bound.
func (c *call) setDepth() {
	if c.state.Depth = c.offer.Depth; c.offer.Background {
		c.state.Depth = 0
	}
}

// unnest takes a call that has ended out of the counts.
func (c *call) unnest() {
	for _, count := range [...]*atomic.Int32{c.calling, c.running} {
		if count != nil {
			count.Add(-1)
		}
	}
}

// timeLeft is never so short as to mean no deadline, or to be refused if it is passed on.
func timeLeft(deadline, now time.Time) time.Duration { return max(deadline.Sub(now), time.Millisecond) }

// AppendHeaders implements [proxy.Stamper]. It runs as the call goes to a local instance.
func (c *call) AppendHeaders(b []byte) []byte {
	if c.running == nil {
		c.running = &c.function.nesting.running[c.offer.Depth]
		c.running.Add(1)
	}
	now, d := time.Now(), c.d
	context := callcontext.Context{
		Tenant: c.offer.Tenant, Trace: c.request.Header(identity.TraceHeader), Depth: uint8(c.offer.Depth),
		Expiry: now.Add(c.terms.Timeout + clockSkew), Remote: c.endpoint != nil && c.endpoint.pool.Shared(),
	}
	if c.due != 0 {
		context.Deadline = now.Add(c.due - now.Sub(d.epoch)) // The wall clock may have been set since the epoch.
		b = strconv.AppendInt(append(b, deadlineHeader+": "...), timeLeft(context.Deadline, now).Milliseconds(), 10)
		b = append(b, "ms\r\n"...)
	}
	return append(d.contexts.Append(append(b, callcontext.Header+": "...), now, context), "\r\n"...)
}

// TaskContext returns the context of a job's task, which has no deadline.
func (d *Dispatcher) TaskContext(tenantName string, timeout time.Duration) string {
	now := time.Now()
	return string(d.contexts.Append(nil, now, callcontext.Context{Tenant: tenantName, Expiry: now.Add(timeout + clockSkew)}))
}
