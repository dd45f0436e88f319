package catalogue

import (
	"context"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// enoughSources is how many peers a new node compares its catalogue with, at most. One
// would not do, since that may be new too.
const enoughSources = 8

// CatchUp is for a node that expects peers and has never had their catalogue. The channel
// is closed once it has, or once complete says that there is nobody to look for.
func (r *Replicator) CatchUp(complete func() bool) <-chan struct{} {
	done, fetched := make(chan struct{}), map[string]bool{}
	r.workers.Go(func() {
		if (backoff.Policy{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}).Poll(r.ctx, func() bool { return r.caughtUp(complete(), fetched) }) == nil {
			close(done)
		}
	})
	return done
}

// caughtUp syncs with the peers whose catalogues differ, and notes them in fetched.
func (r *Replicator) caughtUp(complete bool, fetched map[string]bool) bool {
	others, failed := r.nodes.Members()[1:], false
	for _, m := range others {
		switch {
		case len(fetched) == enoughSources, fetched[m.ID], peerlink.GossipsCatalogue(m.Digest, r.Digest()):
		case r.attempt(r.syncSlots, m.ID, func(ctx context.Context, x exchange) error { return x.sync(ctx) }):
			fetched[m.ID] = true
		default:
			failed = true
		}
	}
	return len(fetched) > 0 || !failed && (complete || len(others) > 0)
}
