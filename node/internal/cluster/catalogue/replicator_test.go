package catalogue

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

// node is a catalogue behind a loopback server.
type node struct {
	*Catalogue
	peer  peers.Node
	calls atomic.Int32
	// gate, once set, holds each call until it is closed.
	gate atomic.Pointer[chan struct{}]
}

func serve(t *testing.T, config Config) *node {
	t.Helper()
	n := &node{Catalogue: open(t, config)}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		n.calls.Add(1)
		if gate := n.gate.Load(); gate != nil {
			select {
			case <-*gate:
			case <-stream.Context().Done():
			}
		}
		return handle(srv, stream)
	}))
	n.Register(server)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close(); server.Stop() })
	n.peer = peers.Node{ID: config.NodeID, ClientConnInterface: conn}
	return n
}

type cluster []peers.Node

func (c cluster) Members() (members []discovery.Member) {
	for _, n := range c {
		members = append(members, discovery.Member{ID: n.ID})
	}
	return members
}

func (c cluster) Conn(id string) grpc.ClientConnInterface {
	return c[slices.IndexFunc(c, func(n peers.Node) bool { return n.ID == id })]
}

// unlisted has no peers for periodic syncs to pick.
type unlisted struct{ cluster }

func (u unlisted) Members() []discovery.Member { return u.cluster.Members()[:1] }

func (n *node) replicate(t *testing.T, interval time.Duration, others ...peers.Node) *Replicator {
	r := n.Replicate(append(cluster{n.peer}, others...), interval, zap.NewNop())
	t.Cleanup(r.Close)
	return r
}

func (n *node) syncWith(t *testing.T, other *node) {
	t.Helper()
	must.Succeed(t, n.talk(t.Context(), other.peer, func(ctx context.Context, x exchange) error { return x.sync(ctx) }))
}

func TestWritesArePushedPastDeadAndSlowPeers(t *testing.T) {
	a, b, dead, slow := serve(t, configFor(t, "a")), serve(t, configFor(t, "b")), serve(t, configFor(t, "dead")), serve(t, configFor(t, "slow"))
	must.Succeed(t, dead.Close())
	gate := make(chan struct{})
	slow.gate.Store(&gate)
	r := a.replicate(t, time.Hour, slow.peer, dead.peer, b.peer)
	for i := range 3 {
		have, all := r.Wait(t.Context(), put(t, a.Catalogue, "k", fmt.Sprint(i)), 1)
		expect(t, []int{have, all}, []int{1, 3})
		expect(t, listing(b.Catalogue, ""), fmt.Sprint("k=", i))
	}
	close(gate)
	have, _ := r.Wait(t.Context(), put(t, a.Catalogue, "large", strings.Repeat("x", 5<<20)), 0)
	expect(t, have, 2)
	expect(t, []uint64{b.Digest(), slow.Digest()}, []uint64{a.Digest(), a.Digest()})
}

func TestANodeAloneDoesNotWait(t *testing.T) {
	a := serve(t, configFor(t, "a"))
	r := a.replicate(t, time.Hour)
	have, all := r.Wait(t.Context(), put(t, a.Catalogue, "k", "v"), 1)
	expect(t, []int{have, all}, []int{0, 0})
	select {
	case <-r.synced:
		t.Error("synced with nobody")
	default:
	}
}

func TestPeriodicSyncGoesBothWays(t *testing.T) {
	a, b := serve(t, configFor(t, "a")), serve(t, configFor(t, "b"))
	var many []Entry
	for i := range 2*keysPerMessage + 1 {
		many = append(many, Entry{Key: fmt.Sprint("app/", i), Stamp: Stamp{1, "c"}}.withSum())
	}
	must.Succeed(t, b.merge(many))
	put(t, b.Catalogue, "large", strings.Repeat("x", 5<<20))
	must.Succeed(t, a.merge([]Entry{Entry{Key: "from a", Stamp: Stamp{1, "c"}}.withSum()}))
	<-a.replicate(t, time.Millisecond, b.peer).synced
	expect(t, a.Digest(), b.Digest())
	expect(t, len(a.List("")), len(many)+2)
}

func TestSyncsCoalesceAndCostOneCallWhenEqual(t *testing.T) {
	a, b := serve(t, configFor(t, "a")), serve(t, configFor(t, "b"))
	gate := make(chan struct{})
	b.gate.Store(&gate)
	r := a.Replicate(unlisted{cluster{a.peer, b.peer}}, time.Hour, zap.NewNop())
	t.Cleanup(r.Close)
	r.Sync(b.peer.ID)
	must.Eventually(t, "the first sync", func() bool { return b.calls.Load() == 1 })
	for range 50 {
		r.Sync(b.peer.ID)
	}
	close(gate)
	must.Eventually(t, "the syncs to end", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.syncs) == 0
	})
	expect(t, b.calls.Load(), 2)
}

func TestDeletedStaysDeletedAfterRestartsInAnyOrder(t *testing.T) {
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		configs := []Config{configFor(t, "a"), configFor(t, "b"), configFor(t, "c")}
		configs[0].Now = func() time.Time { return time.Now().Add(-time.Hour) }
		a, b := serve(t, configs[0]), serve(t, configs[1])
		put(t, b.Catalogue, "app/gone", "1")
		put(t, b.Catalogue, "app/kept", "1")
		a.syncWith(t, b)
		must.Succeed(t, b.Close())
		_, err := a.Delete("app/gone")
		must.Succeed(t, err)
		must.Succeed(t, a.Close())
		var up []*node
		for _, i := range order {
			n := serve(t, configs[i])
			for _, other := range up {
				n.syncWith(t, other)
			}
			up = append(up, n)
		}
		up[0].syncWith(t, up[2])
		for _, n := range up {
			expect(t, listing(n.Catalogue, ""), "app/kept=1")
		}
	}
}

func TestOnlyAConcurrentLossIsReported(t *testing.T) {
	lost := make(chan string, 8)
	start := func(id string, now time.Time) *node {
		config := configFor(t, id)
		config.Now = func() time.Time { return now }
		config.OnConflict = func(c Conflict) { lost <- fmt.Sprintf("%s: %s to %s", id, c.Lost.Value, c.Won.Value) }
		return serve(t, config)
	}
	a, b := start("a", noon), start("b", noon.Add(time.Hour))
	put(t, a.Catalogue, "k", "first")
	put(t, b.Catalogue, "k", "second")
	b.syncWith(t, a)
	put(t, a.Catalogue, "k", "third")
	b.syncWith(t, a)
	expect(t, listing(b.Catalogue, ""), "k=third")
	if len(lost) != 1 {
		t.Fatalf("%d conflicts", len(lost))
	}
	expect(t, <-lost, "a: first to second")
}

func TestABrokenStreamKeepsWholeEntries(t *testing.T) {
	var stream []byte
	entries := []Entry{{Key: "a", Stamp: Stamp{1, "n"}}, {Key: "b", Stamp: Stamp{1, "n"}}}
	must.Succeed(t, sendEntries(entries, func(data []byte) error { stream = append(stream, data...); return nil }))
	for cut := len(stream)/2 + 1; cut < len(stream); cut++ {
		c, rest := open(t, configFor(t, "a")), bytes.NewBuffer(stream[:cut])
		expectError(t, c.receiveEntries(func() ([]byte, error) {
			if rest.Len() == 0 {
				return nil, io.EOF
			}
			return rest.Next(3), nil
		}), "unexpected EOF")
		expect(t, listing(c, ""), "a=")
	}
}
