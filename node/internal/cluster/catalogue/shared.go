package catalogue

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

// spreadWait is how long an answer waits for the peers to have a change too.
const spreadWait = 500 * time.Millisecond

// Shared is a catalogue that is replicated among the live nodes. Each service keeps
// its records there under a key prefix of its own.
type Shared struct {
	*Catalogue
	replicator *Replicator
	nodes      peers.Nodes
}

// Share starts to replicate. The result's Close closes the catalogue too.
func (c *Catalogue) Share(nodes peers.Nodes, log *zap.Logger) *Shared {
	others := func() (list []Peer) {
		for _, m := range nodes.Members()[1:] {
			if conn := nodes.Conn(m.ID); conn != nil {
				list = append(list, Peer{m.ID, conn})
			}
		}
		return list
	}
	return &Shared{c, c.Replicate(ReplicatorConfig{Peers: others, Logger: log}), nodes}
}

// Sync starts an exchange with a peer that seems to have other entries.
func (s *Shared) Sync(peerID string) {
	if conn := s.nodes.Conn(peerID); conn != nil {
		s.replicator.Sync(Peer{peerID, conn})
	}
}

// Spread finishes a write: it waits a moment for the peers to have it.
func (s *Shared) Spread(ctx context.Context, e Entry) adminapi.Accepted {
	ctx, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	copies, _ := s.replicator.Wait(ctx, e, 0)
	return adminapi.Accepted{Version: e.Stamp.Time, Copies: copies}
}

// Close stops replicating, and closes the file.
func (s *Shared) Close() error {
	s.replicator.Close()
	return s.Catalogue.Close()
}
