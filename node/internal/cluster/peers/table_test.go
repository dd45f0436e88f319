package peers

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// router notes what it is told, and serves the functions of a peer.
type router struct {
	peerlink.Host
	mu       sync.Mutex
	told     []string
	function string
}

func (r *router) note(words ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = append(r.told, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (r *router) await(t *testing.T, last string) {
	t.Helper()
	must.Eventually(t, "the router is told: "+last, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.told) > 0 && r.told[len(r.told)-1] == last
	})
}

func (r *router) SetPeer(m discovery.Member, _ *peerlink.Link) { r.note("set", m.ID) }
func (r *router) SetPeerFunctions(id string, list []peerlink.Function) {
	r.note(id, "has", list[0].Name)
}
func (r *router) PeerFailed(id string, _ error)     { r.note("failed", id) }
func (r *router) Reachable(string) bool             { return true }
func (r *router) FunctionsChanged() <-chan struct{} { return nil }

func (r *router) RemovePeer(id string) func() bool {
	r.note("removed", id)
	return func() bool { return false }
}

func (r *router) Functions() []peerlink.Function {
	r.mu.Lock()
	defer r.mu.Unlock()
	return []peerlink.Function{{Name: r.function, Timeout: time.Second}}
}

func (r *router) serve(function string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.function = function
}

func TestAPeerIsListedUntilItLeaves(t *testing.T) {
	key, here, there := clusterkey.Generate(), new(router), &router{function: "a bad name"}
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := must.Get(peerlink.NewServer(listener, key, "b", 1<<10, there, zap.NewNop()))
	server.Start(func(string) string { return "" })
	defer server.Close(t.Context())
	b := discovery.Member{ID: "b", RPCAddr: listener.Addr().String()}
	table := must.Get(New(discovery.Member{ID: "a", RPCAddr: b.RPCAddr}, key, here, zap.NewNop()))
	defer table.Close()

	table.Changed(b)
	if here.await(t, "failed b"); !table.Listing() {
		t.Error("a failed listing counts as done")
	}
	there.serve("first")
	if here.await(t, "b has first"); table.Listing() || table.Conn("b") == nil {
		t.Error("the peer is still being listed, or has no connection")
	}
	there.serve("announced")
	table.Announced("b")
	here.await(t, "b has announced")
	there.serve("gossiped")
	b.Digest = peerlink.Gossip(peerlink.Digest(there.Functions()), 0)
	table.Changed(b)
	here.await(t, "b has gossiped")
	table.Left(b)
	if here.await(t, "removed b"); table.Conn("b") != nil {
		t.Error("a peer that has left has a connection")
	}
}
