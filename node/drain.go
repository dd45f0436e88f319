package node

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// notice is how long a draining node stays open at least, if it has peers. In
// that time they hear of the drain, and clients are told to reconnect.
const notice = 500 * time.Millisecond

// drain lets the node's work end, within the drain's limit. Until its own calls
// are done the gateway stays open, and passes new ones to peers.
func (n *node) drain() {
	n.log.Info("draining: new calls go to peers", zap.Int("calls", n.dispatcher.Busy()))
	due := time.Now().Add(n.config.DrainTimeout)
	ctx, cancel := n.drainLimit(due)
	defer cancel()
	n.gateway.draining.Store(true)
	n.store.BeginLeaving()
	for _, drain := range n.draining {
		drain(ctx)
	}
	// Deployed instances move first, and serve until they have. That may take half
	// of the time, which leaves the rest for the last calls.
	moving, moved := context.WithTimeout(ctx, n.config.DrainTimeout/2)
	n.apps.Evacuate(moving)
	moved()
	n.dispatcher.Drain()
	n.cluster.SetDraining(true)

	open := time.Now()
	if len(n.cluster.Peers()) > 0 {
		open = open.Add(notice)
	}
	await(ctx, func() bool {
		// Calls that only pass through must not keep the gateway open for a WebSocket.
		now, busy := time.Now(), n.dispatcher.Busy()
		return now.After(open) && (busy == 0 || now.After(due) && busy <= n.dispatcher.Tunnels())
	})
	n.gateway.close(ctx)
	if left := n.dispatcher.Busy() + int(n.gateway.active.Load()); time.Now().After(due) && left > 0 {
		n.log.Warn("drain_timeout passed; the calls still open are broken off")
	}
	n.flushStates()
	n.store.Leave(context.Background()) // It has a short limit of its own.
	n.cluster.Leave()
	n.rpc.Close(ctx)
	n.log.Info("the node has left")
}

// drainLimit ends when the drain is due. With drain_timeout: auto it then lasts for as
// long as calls are in progress, and a little more for their last bytes and callbacks.
func (n *node) drainLimit(due time.Time) (context.Context, context.CancelFunc) {
	if !n.config.DrainAuto {
		return context.WithDeadline(context.Background(), due)
	}
	// One timeout is for the calls that run here, and one for those passed on meanwhile.
	ctx, cancel := context.WithDeadline(context.Background(), due.Add(2*n.dispatcher.LongestTimeout()))
	go func() {
		defer cancel()
		var lastCall time.Time
		await(ctx, func() bool {
			now := time.Now()
			if n.dispatcher.InProgress() > 0 {
				lastCall = now
			}
			return now.After(due) && now.Sub(lastCall) > n.config.DrainTimeout/10
		})
	}()
	return ctx, cancel
}

// await polls until the condition holds or ctx ends.
func await(ctx context.Context, done func() bool) {
	_ = backoff.Policy{Min: 5 * time.Millisecond, Max: 5 * time.Millisecond}.Poll(ctx, done) // Either way the drain goes on.
}
