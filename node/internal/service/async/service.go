// Package async owns the calls on /async-function/. A call is on disk before it
// is acknowledged, and stays there until it is done or a dead letter. It is
// delivered at least once, through the dispatcher.
//
// Read accept.go, schedule.go, deliver.go and callback.go in that order. All that
// is stored has an entry in memory, which changes only after the disk has. Whoever
// takes an entry has it alone, and hands it back with settle or put.
//
// Methods that say "locked" must be called with Service.mu held.
package async

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/internal/sys/ratelog"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
)

const (
	// minInMemory bounds the bodies in memory at each stage, unless async_max_body
	// calls for more.
	minInMemory = 256 << 20
	// maxPosting bounds the callbacks in flight.
	maxPosting = 128
)

// Dispatcher is what the service needs of routing.
type Dispatcher interface {
	Identify(http.Header) (identity.Caller, error)
	Permit(caller identity.Caller, function string) (known bool, err error)
	Vet(function, path string, h http.Header) error
	Serve(http.ResponseWriter, *http.Request, dispatch.Handling)
}

// Options are what Open needs. No function is called before Start.
type Options struct {
	Settings   config.AsyncSettings
	Path       string
	Cipher     *atrest.Cipher
	NodeID     string
	Dispatcher Dispatcher
	Peers      peers.Nodes
	// Learning reports whether there may be functions that the node has yet to hear of.
	Learning func() bool
	// Site describes the addresses around the node, for judging callbacks.
	Site    func() (allowlist.Site, error)
	Metrics prometheus.Registerer
	Log     *zap.Logger
}

// Service is one node's async calls. It is safe for concurrent use.
type Service struct {
	Options
	store   *store
	guard   *guard
	metrics meters
	// seldom logs what can happen to every call.
	rateLog  func() *zap.Logger
	inMemory int64
	// uploading counts the bytes of the bodies that are not yet stored.
	uploading atomic.Int64

	life       context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup
	// working counts the deliveries and callbacks.
	working sync.WaitGroup
	wake    periodic.Signal

	mu       sync.Mutex
	entries  map[string]*entry // by ticket
	sequence uint64
	// held is the calls that may not be dropped: those that are unfinished or dead,
	// or whose callback is pending. owed is the results of the last, and kept those
	// of all others that are done.
	held, owed, kept *ledger
	// An entry that nobody has taken waits in one of these. The last two are in
	// order of expiry.
	deliveries, callbacks *pool
	results, dead         backlog
	queued, deadLetters   int
	// unsent has the deliveries that still wait in this node's queue.
	unsent   map[*entry]context.CancelFunc
	draining bool
}

// Open loads the store, creating it if there is none.
func Open(o Options) (*Service, error) {
	store, calls, err := openStore(o.Path, o.Cipher)
	if err != nil {
		return nil, err
	}
	limits := o.Settings
	inMemory := max(minInMemory, 2*limits.AsyncMaxBody)
	s := &Service{
		Options: o, store: store, inMemory: inMemory, wake: make(chan struct{}, 1),
		guard:   newGuard(limits.AsyncCallbacks, o.Site),
		rateLog: ratelog.Logger(o.Log, 5, 10*time.Second),
		entries: map[string]*entry{}, unsent: map[*entry]context.CancelFunc{},
		held:       newLedger(usage{limits.AsyncMaxCalls, limits.AsyncMaxStore}, storeGreed),
		owed:       newLedger(usage{limits.AsyncMaxCalls, limits.AsyncMaxResults}, storeGreed),
		kept:       newLedger(usage{limits.AsyncMaxCalls, limits.AsyncMaxResults}, storeGreed),
		deliveries: newPool(usage{limits.AsyncConcurrency, inMemory}),
		callbacks:  newPool(usage{maxPosting, inMemory}),
		results:    backlog{}, dead: backlog{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	for _, call := range calls {
		s.load(call)
	}
	if n := len(store.locked); n > 0 {
		s.sequence = max(s.sequence, store.locked[n-1])
		o.Log.Warn("async calls wait in the store until they can be read", zap.Int("calls", n), zap.Error(store.whyLocked))
	}
	s.addMetrics()
	return s, nil
}

// load takes up a call that was stored before the start.
func (s *Service) load(call *asyncv1.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[call.Ticket] != nil {
		return // It has been sent again since.
	}
	e := new(entry)
	s.entries[call.Ticket], s.sequence = e, max(s.sequence, call.Sequence)
	s.account(call, 1)
	s.put(e, s.adopt(e, call, time.Now()))
}

// Start begins to deliver.
func (s *Service) Start() {
	s.mu.Lock()
	queued, dead := s.queued, s.deadLetters
	s.mu.Unlock()
	if queued+dead > 0 {
		s.Log.Info("async calls are in the store", zap.Int("queued", queued), zap.Int("dead", dead))
	}
	s.background.Go(s.schedule)
	s.background.Go(s.tidy)
	s.background.Go(s.unlock)
}

// Drain starts no more deliveries, and takes back those that wait for a slot. It
// returns at once, and calls done when the rest have ended, or ctx has.
func (s *Service) Drain(ctx context.Context, done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	for _, cancel := range s.unsent {
		cancel()
	}
	s.background.Go(func() {
		stop := context.AfterFunc(ctx, s.end)
		defer stop()
		s.working.Wait()
		done()
	})
}

// Close breaks off what still runs. It is delivered again after a restart.
func (s *Service) Close() {
	s.end()
	s.background.Wait()
	s.working.Wait()
	s.guard.close()
	s.store.close()
}
