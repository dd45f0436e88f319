// Package openfaas makes the cluster answer as one OpenFaaS gateway, and serves
// the functions of a real one that a node stands in front of.
//
// It stores nothing but namespaces: functions and secrets are those of package
// apps, translated on the way in and out. Its errors are [*httperr.Error]s, or
// else the node's own fault.
package openfaas

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/openfaasv1"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

// provider is what the cluster calls itself to OpenFaaS clients.
const provider = "dunlin"

// Service is one node's OpenFaaS API. It is safe for concurrent use.
type Service struct {
	apps *apps.Service
	// calls counts those that have entered at this node, by function.
	calls   func() map[string]uint64
	started time.Time
	// servedBy is the value of X-Served-By, shared by all replies.
	servedBy []string
	traffic  traffic
	upstream *upstream // nil unless the node stands in front of a gateway

	end        context.CancelFunc
	background sync.WaitGroup
}

// Open registers the node's gRPC service. Start must follow once apps has started.
func Open(a *apps.Service, calls func() map[string]uint64, registrar grpc.ServiceRegistrar) (_ *Service, err error) {
	s := &Service{apps: a, calls: calls, started: time.Now().UTC(), servedBy: []string{provider + "/" + buildinfo.Version}}
	if s.upstream, err = newUpstream(a.Config, a.Dispatcher, a.Log); err != nil {
		return nil, err
	}
	openfaasv1.RegisterDialectServiceServer(registrar, peerService{s: s})
	return s, nil
}

// Start begins to scale functions by their labels, and to follow the gateway behind
// the node. Close must follow.
func (s *Service) Start() {
	var ctx context.Context
	ctx, s.end = context.WithCancel(context.Background())
	s.repeat(ctx, scaleInterval, s.scaleByRate)
	if s.upstream != nil {
		s.repeat(ctx, s.apps.Config.OpenFaaSInterval, s.upstream.refresh)
	}
}

func (s *Service) repeat(ctx context.Context, interval time.Duration, work func(context.Context)) {
	s.background.Go(func() {
		for work(ctx); pause(ctx, interval); {
			work(ctx)
		}
	})
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Close ends what Start began.
func (s *Service) Close() {
	s.end()
	s.background.Wait()
	if s.upstream != nil {
		s.upstream.close()
	}
}

func badRequest(format string, args ...any) error {
	return &httperr.Error{Status: http.StatusBadRequest, Slug: httperr.BadRequest, Message: fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) error {
	return &httperr.Error{Status: http.StatusNotFound, Slug: httperr.NotFound, Message: fmt.Sprintf(format, args...)}
}

func conflict(format string, args ...any) error {
	return &httperr.Error{Status: http.StatusConflict, Slug: httperr.Conflict, Message: fmt.Sprintf(format, args...)}
}
