package node

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// notice is how long a draining node stays open at least, if it has peers. In
// that time they hear of the drain, and clients are told to reconnect.
const notice = 500 * time.Millisecond

// drain lets the node's work end, within the drain timeout. Until its own calls
// are done the gateway stays open, and passes new ones to peers.
func (n *node) drain() {
	n.log.Info("draining: new calls go to peers", zap.Int("calls", n.dispatcher.Busy()), zap.Duration("limit", n.config.DrainTimeout))
	ctx, cancel := context.WithTimeout(context.Background(), n.config.DrainTimeout)
	defer cancel()
	n.gateway.draining.Store(true)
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
	await(ctx, func() bool { return n.dispatcher.Busy() == 0 && time.Now().After(open) })
	n.gateway.close(ctx)
	if left := n.dispatcher.Busy() + int(n.gateway.active.Load()); ctx.Err() != nil && left > 0 {
		n.log.Warn("drain_timeout passed; the calls still open are broken off")
	}
	n.cluster.Leave()
	n.rpc.Close(ctx)
	n.log.Info("the node has left")
}

// await polls until the condition holds or ctx ends.
func await(ctx context.Context, done func() bool) {
	for !done() && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}
