// Package tenants drives fair share on a node. It keeps shares and API keys in the
// catalogue (directory.go), measures what a call costs (cost.go), sums usage over
// the cluster (gossip.go) and saves the node's own (saved.go). The dispatcher holds
// the ledger, since calls are ranked under its lock.
package tenants

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/proto/usagev1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// tick is the time between sums of usage. Ranks change in between too, with each
// call at this node.
const tick = 250 * time.Millisecond

// Host runs this node's instances; see [host.Host].
type Host interface {
	Status(context.Context, *hostv1.StatusRequest) (*hostv1.StatusResponse, error)
	Running() []host.Running
}

// Options are what Open needs.
type Options struct {
	Config    config.Node
	Dir       *datadir.Dir
	Ledger    *dispatch.Shares
	Callers   *identity.Verifier
	Host      Host
	Peers     peers.Nodes
	Catalogue *catalogue.Replicator
	Log       *zap.Logger
}

// Service is safe for concurrent use.
type Service struct {
	Options
	gossip *gossip
	// reading orders the readings of the catalogue.
	reading sync.Mutex
	// saved is the ledger's revision on disk.
	saved uint64

	background *periodic.Group
}

// Open makes the dispatcher share fairly, with the usage of the node's earlier life.
func Open(o Options, registrar grpc.ServiceRegistrar) (*Service, error) {
	c := o.Config
	settings := fairshare.Config{
		Period: c.SharePeriod, Periods: c.SharePeriods, Decay: c.ShareDecay, DefaultShare: c.ShareDefault, MaxAccounts: c.MaxTenants,
		AgeUnit: c.ShareAgeUnit, AgeWeight: c.ShareAgeWeight, CoresWeight: c.ShareCoresWeight, MemoryWeight: c.ShareMemoryWeight,
	}
	if c.ShareOrder == config.OrderSynergy {
		settings.Order = fairshare.Synergy
	}
	ledger, err := fairshare.New(settings)
	if err != nil {
		return nil, err
	}
	s := &Service{Options: o, background: periodic.NewGroup()}
	s.gossip = newGossip(o.Dir.NodeID(), ledger, o.Ledger.WithLedger, o.Peers)
	m := measureMachine(o.Host)
	o.Ledger.Share(ledger, m.price, m.slot)
	s.readDirectory()
	if err := s.restore(); err != nil {
		return nil, err
	}
	usagev1.RegisterUsageServiceServer(registrar, s.gossip)
	return s, nil
}

// Start begins the background work.
func (s *Service) Start() {
	written, unwatch := s.Catalogue.Watch()
	context.AfterFunc(s.background, unwatch)
	s.readDirectory()
	s.background.Whenever(written, s.readDirectory)
	meter := &meter{ledger: s.Ledger, host: s.Host}
	s.background.Every(measureInterval, func() { meter.measure(s.background) })
	s.background.Every(saveInterval, s.save)
	s.background.Every(tick, func() {
		if s.Ledger.Rivals() {
			s.gossip.want(rivalryMemory)
		}
		s.gossip.round(s.background)
		s.gossip.sum()
	})
}

// DoubtUntil keeps callers' word from being believed until the catalogue has caught up.
func (s *Service) DoubtUntil(caughtUp <-chan struct{}) {
	s.Callers.SetUnsure(true)
	s.background.Go(func() {
		select {
		case <-caughtUp:
			s.readDirectory()
			s.Callers.SetUnsure(false)
		case <-s.background.Done():
		}
	})
}

// Close saves the node's usage.
func (s *Service) Close() {
	s.background.Close()
	s.save()
}
