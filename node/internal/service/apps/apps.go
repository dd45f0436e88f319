// Package apps owns what is deployed, and brings the cluster in line with it.
//
// Any node takes a change and writes it to the catalogue (deploy.go, secret.go).
// Each app has one owner among the live nodes, which works in rounds: it asks
// every node for its status (assess.go), plans a step with package placement,
// and asks the nodes' hosts to take it (owner.go, apply.go). No plan is stored,
// so any node can take over.
package apps

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// Options are what Open needs.
type Options struct {
	Config config.Node
	NodeID string
	Key    clusterkey.Key
	// Ring, if set, is lent the former keys that the catalogue has.
	Ring       *clusterkey.Ring
	Dispatcher *dispatch.Dispatcher
	Gateway    host.Gateway
	// Self leads to this node's own rpc port, so that it asks itself as it would
	// any peer.
	Self grpc.ClientConnInterface
	Log  *zap.Logger
}

// Service is one node's part in running apps. It is safe for concurrent use.
type Service struct {
	Options
	catalogue  *catalogue.Catalogue
	replicator *catalogue.Replicator
	files      *blobs.Store
	journal    *host.Journal
	host       *host.Host
	owner      *owner
	cluster    *discovery.Cluster
	cleanups   []func()

	// goals is the catalogue, decoded. reading orders its refreshes.
	goals   atomic.Pointer[goals]
	reading sync.Mutex
	// started is set once cluster and replicator are.
	started atomic.Bool

	alive      context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup

	// changedApps are those whose owners have yet to hear of a change here.
	changedMu   sync.Mutex
	changedApps map[string]bool
	changed     signal
	restock     signal
}

// signal wakes one goroutine. Many raises add up to one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Open loads the catalogue, starts the configured functions, and registers the
// node's gRPC services. Start must follow once the node gossips.
func Open(o Options, registrar grpc.ServiceRegistrar) (_ *Service, err error) {
	s := &Service{Options: o, journal: host.NewJournal(o.Log), changedApps: map[string]bool{}, changed: newSignal(), restock: newSignal()}
	s.alive, s.end = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.catalogue, err = catalogue.Open(catalogue.Config{
		Path: filepath.Join(o.Config.DataDir, "catalogue.db"), NodeID: o.NodeID, OnConflict: s.conflict,
	})
	if err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, func() { s.catalogue.Close() })
	if o.Ring != nil {
		s.catalogue.LendOldKeys(o.Ring)
	}
	if err = s.openFiles(); err != nil {
		return nil, err
	}
	s.read()
	s.host, err = host.New(host.Options{
		Config: o.Config, NodeID: o.NodeID, Key: o.Key, Dispatcher: o.Dispatcher,
		Files: s.files, Journal: s.journal, Cluster: s, Gateway: o.Gateway, Log: o.Log,
	})
	if err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, s.host.Close)
	s.host.Adopt(s.wanted)

	s.owner = newOwner(s)
	s.catalogue.Register(registrar)
	s.files.Register(registrar)
	hostv1.RegisterHostServiceServer(registrar, s.host)
	hostv1.RegisterOwnerServiceServer(registrar, s.owner)
	return s, nil
}

// Start begins to replicate and to place. gossip is called when Digest changes.
// expectsPeers says that the node has been told of others, or remembers some.
func (s *Service) Start(cluster *discovery.Cluster, expectsPeers bool, gossip func()) {
	s.cluster = cluster
	// The watch comes first, so that no peer's write goes unnoticed.
	written, stop := s.catalogue.Watch()
	s.cleanups = append(s.cleanups, stop)
	if s.read(); expectsPeers {
		s.owner.expectPeers()
	}
	s.replicator = s.catalogue.Replicate(catalogue.ReplicatorConfig{Peers: s.peers, Logger: s.Log})
	s.cleanups = append(s.cleanups, s.replicator.Close)
	s.started.Store(true)
	for _, m := range cluster.Peers() {
		s.PeerChanged(m)
	}
	s.whenever(written, 0, func() {
		s.read()
		gossip()
		s.owner.nudged.raise()
		s.restock.raise()
	})
	s.whenever(s.changed, 0, s.nudgeOwners)
	s.whenever(s.restock, restockInterval, s.keepFiles)
	s.background.Go(s.owner.run)
	s.restock.raise()
	gossip()
}

// whenever does the work at each signal, and at least that often unless it is 0.
func (s *Service) whenever(raised <-chan struct{}, interval time.Duration, work func()) {
	s.background.Go(func() {
		for {
			var due <-chan time.Time
			if interval > 0 {
				due = time.After(interval)
			}
			select {
			case <-raised:
			case <-due:
			case <-s.alive.Done():
				return
			}
			work()
		}
	})
}

// Close stops placing, and then every instance.
func (s *Service) Close() {
	s.end()
	s.background.Wait()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// Host returns what runs this node's instances.
func (s *Service) Host() *host.Host { return s.host }

// Catalogue is for other parts of the node, each with a key prefix of its own.
func (s *Service) Catalogue() *catalogue.Catalogue { return s.catalogue }

// Digest stands for the catalogue in gossip.
func (s *Service) Digest() uint64 { return s.catalogue.Digest() }

// PeerChanged takes a member that has joined or changed, after the dispatcher has.
func (s *Service) PeerChanged(m discovery.Member) {
	if !s.started.Load() {
		return
	}
	if !peerlink.GossipsCatalogue(m.Digest, s.catalogue.Digest()) {
		s.sync(m.ID)
	}
	s.owner.memberChanged(m)
}

// PeerLeft takes a member that is gone.
func (s *Service) PeerLeft(m discovery.Member) {
	if s.started.Load() {
		s.owner.memberLeft(m)
		s.restock.raise()
	}
}

func (s *Service) sync(peerID string) {
	if conn := s.Dispatcher.Conn(peerID); conn != nil {
		s.replicator.Sync(catalogue.Peer{ID: peerID, Conn: conn})
	}
}

func (s *Service) peers() (peers []catalogue.Peer) {
	for _, m := range s.members() {
		if conn := s.Dispatcher.Conn(m.ID); conn != nil {
			peers = append(peers, catalogue.Peer{ID: m.ID, Conn: conn})
		}
	}
	return peers
}

// members lists the live nodes, this one first. It is empty before Start.
func (s *Service) members() []discovery.Member {
	if !s.started.Load() {
		return nil
	}
	return append([]discovery.Member{s.cluster.Self()}, s.cluster.Peers()...)
}

// NodeIDs lists the live nodes, this one first.
func (s *Service) NodeIDs() (ids []string) {
	for _, m := range s.members() {
		ids = append(ids, m.ID)
	}
	return ids
}

// member finds a node by its ID or its name.
func (s *Service) member(nameOrID string) (discovery.Member, error) {
	var named []discovery.Member
	var names []string
	for _, m := range s.members() {
		if m.ID == nameOrID {
			return m, nil
		}
		if names = append(names, m.Name); m.Name == nameOrID {
			named = append(named, m)
		}
	}
	switch len(named) {
	case 0:
		return discovery.Member{}, notFound("node", nameOrID, names)
	case 1:
		return named[0], nil
	}
	return discovery.Member{}, refusal("%d nodes are named %q; give the ID that `dunlin peers` shows", len(named), nameOrID)
}

// nameOf returns a node's name, or its ID once it has left.
func (s *Service) nameOf(id string) string {
	if m, err := s.member(id); err == nil {
		return m.Name
	}
	return id
}

// Conn implements host.Cluster.
func (s *Service) Conn(nodeID string) grpc.ClientConnInterface {
	if nodeID == s.NodeID {
		return s.Self
	}
	return s.Dispatcher.Conn(nodeID)
}

var errUnknownNode = errors.New("the node has left")

// ask calls a gRPC service of a node, within the timeout.
func ask[Client, Answer any](
	ctx context.Context, s *Service, nodeID string, timeout time.Duration,
	connect func(grpc.ClientConnInterface) Client, call func(context.Context, Client) (Answer, error),
) (answer Answer, err error) {
	conn := s.Conn(nodeID)
	if conn == nil {
		return answer, errUnknownNode
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx, connect(conn))
}

func notFound(what, name string, known []string) error {
	message := fmt.Sprintf("there is no %s named %.80q", what, name)
	if closest, ok := suggest.Closest(name[:min(len(name), 80)], known); ok {
		message += fmt.Sprintf("; did you mean %q?", closest)
	}
	return &httperr.Error{Status: http.StatusNotFound, Slug: httperr.NotFound, Message: message}
}

// refusal is a request that is well formed, but cannot be granted as things are.
func refusal(format string, args ...any) error {
	return &httperr.Error{Status: http.StatusConflict, Slug: httperr.Conflict, Message: fmt.Sprintf(format, args...)}
}
