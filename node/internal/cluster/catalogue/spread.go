package catalogue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	// An answer waits spreadWait for all peers to have a change, and confirmWait for one. That
	// is longer than gossip takes to give up peers that are gone.
	spreadWait, confirmWait = 500 * time.Millisecond, 20 * time.Second
	// maxConfirming bounds the peers that are asked at once for that.
	maxConfirming = 8
)

// Spread finishes a write: it returns once a peer has it on disk too, or there is no peer.
// A zero entry stands for all that this node has. After an error the write still stands.
func (r *Replicator) Spread(ctx context.Context, e Entry) (accepted adminapi.Accepted, err error) {
	soon, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	accepted.Version = e.Stamp.Time
	if accepted.Copies, _ = r.Wait(soon, e, 0); accepted.Copies == 0 {
		accepted.Copies, err = r.confirm(ctx)
	}
	if err != nil {
		return accepted, httperr.New(httperr.Unreachable, "the change is made, but no other node has stored it, so it would be lost with this one: %v", err)
	}
	if table, ok := r.nodes.(interface{ Complete() bool }); ok && accepted.Copies == 0 && !table.Complete() {
		accepted.Notes = []string{"this node reaches no other, so it alone has the change until it does"}
	}
	return accepted, nil
}

// confirm syncs with peers until one has succeeded, and returns how many have.
func (r *Replicator) confirm(ctx context.Context) (copies int, err error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	var mu sync.Mutex
	var cause error
	have := 0
	busy := map[string]bool{}
	if (backoff.Policy{Min: 5 * time.Millisecond, Max: spreadWait / 2}).Poll(ctx, func() bool {
		others := r.nodes.Members()[1:]
		mu.Lock()
		defer mu.Unlock()
		for _, at := range rand.Perm(len(others)) {
			if m := others[at]; have == 0 && !busy[m.ID] && len(busy) < maxConfirming {
				busy[m.ID] = true
				asking.Go(func() {
					err := r.talk(ctx, r.nodes.Conn(m.ID), func(ctx context.Context, x exchange) error { return x.sync(ctx) })
					mu.Lock()
					defer mu.Unlock()
					if delete(busy, m.ID); err == nil {
						have++
					} else if ctx.Err() == nil {
						cause = fmt.Errorf("%s: %s", m.Name, status.Convert(err).Message())
					}
				})
			}
		}
		copies = have
		return len(others) == 0 || have > 0
	}) == nil {
		return copies, nil
	}
	mu.Lock()
	defer mu.Unlock()
	return 0, cmp.Or(cause, errors.New("none has answered"))
}
