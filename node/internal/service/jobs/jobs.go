// Package jobs owns batch jobs: sets of inputs, each run once through a function.
//
// The node that takes a job keeps it on disk (store.go) and coordinates it. It
// follows every node's room (watch.go), has package elastic choose grants in
// rounds (round.go, plan.go), and streams each task to its node (attempt.go). That
// node is the worker (worker.go), and may refuse. A task lives as long as its
// stream, so a worker keeps nothing, and a task may run more than once.
//
// Methods that say "locked" must be called with their receiver's mu held.
package jobs

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// Apps knows which functions there are; see package apps.
type Apps interface {
	Runnable(function string) (*host.Runnable, error)
	FunctionNames() []string
}

// Options are what Open needs.
type Options struct {
	Config config.Node
	Cipher *atrest.Cipher
	NodeID string
	Peers  peers.Nodes
	Apps   Apps
	Host   *host.Host
	Shares *dispatch.Shares
	// TaskContext returns what a task passes on in its own calls.
	TaskContext func(tenant string, timeout time.Duration) string
	Metrics     prometheus.Registerer
	Log         *zap.Logger
}

// Service is one node's part in running jobs. It is safe for concurrent use.
type Service struct {
	Options
	store  *store
	worker *worker
	meters *meters
	// compareTenants is negative if a is to be served before b.
	compareTenants func(a, b string) int

	alive      context.Context // ends when the node coordinates no more
	end        context.CancelFunc
	background sync.WaitGroup
	// due asks for a round. Many requests add up to one.
	due periodic.Signal
	// expired is when old jobs were last looked for. It belongs to coordinate.
	expired time.Time

	mu      sync.Mutex
	jobs    map[string]*job
	active  []*job // those that are not over, oldest first
	tasks   int    // of all jobs
	history history
	watches map[string]*watch // by node ID
	// stirred is when a node's room was last known to change.
	stirred  time.Time
	draining bool
}

// Open loads the stored jobs and registers the gRPC services. Start must follow
// once the node gossips.
func Open(o Options, registrar grpc.ServiceRegistrar) (*Service, error) {
	s := &Service{Options: o, compareTenants: o.Shares.Compare, due: make(chan struct{}, 1), jobs: map[string]*job{}, watches: map[string]*watch{}}
	var kept []*job
	var err error
	if s.store, kept, s.history, err = openStore(filepath.Join(o.Config.DataDir, "jobs"), o.Config.JobStore, o.Cipher, o.Log); err != nil {
		return nil, err
	}
	s.alive, s.end = context.WithCancel(context.Background())
	for _, j := range kept {
		s.adopt(j)
	}
	s.worker = newWorker(o, s.waiting)
	s.meters = newMeters(s)
	jobv1.RegisterWorkerServiceServer(registrar, s.worker)
	jobv1.RegisterJobServiceServer(registrar, keeper{s: s})
	return s, nil
}

// Start takes up the jobs that are not over.
func (s *Service) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.active {
		s.finishIfComplete(j)
	}
	s.spawn(s.coordinate)
}

// spawn runs work in the background, unless the service has stopped. Locked.
func (s *Service) spawn(work func()) bool {
	if s.alive.Err() != nil {
		return false
	}
	s.background.Go(work)
	return true
}

func (s *Service) nudge() { s.due.Raise() }

// Drain starts no more tasks, here or for this node's jobs, and gives the running
// ones until ctx ends. What it then stops runs again later or elsewhere.
func (s *Service) Drain(ctx context.Context) {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	s.worker.leave()
	for s.busy() && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	s.stop()
}

func (s *Service) busy() bool {
	if running, _ := s.worker.load(); running > 0 {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.active {
		if j.attempts > 0 || j.closing {
			return true
		}
	}
	return false
}

func (s *Service) stop() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.background.Wait()
	s.worker.close()
}

// Close stops every task and closes the store.
func (s *Service) Close() {
	s.stop()
	if err := s.store.close(); err != nil {
		s.Log.Warn("cannot close the store of jobs", zap.Error(err))
	}
}
