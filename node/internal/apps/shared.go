package apps

import (
	"context"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/host"
)

// Host returns what runs this node's instances.
func (s *Service) Host() *host.Host { return s.host }

// Catalogue is for other parts of the node, each with a key prefix of its own.
func (s *Service) Catalogue() *catalogue.Catalogue { return s.catalogue }

// Spread waits a moment for a write to the catalogue to reach the peers.
func (s *Service) Spread(ctx context.Context, e catalogue.Entry) adminapi.Accepted {
	return s.accept(ctx, e)
}
