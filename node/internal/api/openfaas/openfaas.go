// Package openfaas makes the cluster answer as one OpenFaaS gateway, and serves
// the functions of a real one that a node stands in front of.
//
// It stores nothing but namespaces: functions and secrets are those of package
// apps, translated on the way in and out. Its errors are [*httperr.Error]s, or
// else the node's own fault.
package openfaas

import (
	"context"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/openfaasv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// provider is what the cluster calls itself to OpenFaaS clients.
const provider = "dunlin"

// Dispatcher is told of the upstream's functions, and lists all that this node serves.
type Dispatcher interface {
	NewInstance(function, revision string, maxConcurrency int) *dispatch.Instance
	Host(name string, h dispatch.Hosting) bool
	Functions() []peerlink.Function
}

// Options are the parts of the node that the API translates to.
type Options struct {
	Config     config.Node
	NodeID     string
	Dispatcher Dispatcher
	Peers      peers.Nodes
	Catalogue  *catalogue.Replicator
	Journal    *host.Journal
	// Calls counts those that have entered at this node, by function.
	Calls func() map[string]uint64
	Log   *zap.Logger
}

// Service is one node's OpenFaaS API. It is safe for concurrent use.
type Service struct {
	Options
	apps    *apps.Service
	started time.Time
	// servedBy is the value of X-Served-By, shared by all replies.
	servedBy []string
	traffic  traffic
	upstream *upstream // nil unless the node stands in front of a gateway

	life *periodic.Group
}

// Open registers the node's gRPC service. Start must follow once apps has started.
func Open(a *apps.Service, o Options, registrar grpc.ServiceRegistrar) (_ *Service, err error) {
	s := &Service{Options: o, apps: a, life: periodic.NewGroup(), started: time.Now().UTC(), servedBy: []string{provider + "/" + buildinfo.Version}}
	if s.upstream, err = newUpstream(o.Config, o.Dispatcher, o.Log); err != nil {
		return nil, err
	}
	openfaasv1.RegisterDialectServiceServer(registrar, peerService{s: s})
	return s, nil
}

// Start begins to scale functions by their labels, and to follow the gateway behind
// the node.
func (s *Service) Start() {
	s.repeat(scaleInterval, s.scaleByRate)
	if s.upstream != nil {
		s.repeat(s.Config.OpenFaaSInterval, s.upstream.refresh)
	}
}

func (s *Service) repeat(interval time.Duration, work func(context.Context)) {
	s.life.Go(func() {
		for work(s.life); backoff.Sleep(s.life, interval); {
			work(s.life)
		}
	})
}

// Close ends what Start began.
func (s *Service) Close() {
	s.life.Close()
	if s.upstream != nil {
		s.upstream.close()
	}
}
