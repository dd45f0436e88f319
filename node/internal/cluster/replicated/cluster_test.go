package replicated

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTick = 20 * time.Millisecond

// cluster has real stores on real disks. On a slow machine leaders change unasked, so
// tests wait for what they need, and write again after a failure.
type cluster struct {
	fakecluster.Cluster
	t      *testing.T
	cipher *atrest.Cipher
	nodes  []*node
	// cut has the IDs of the nodes that no other can reach.
	cut sync.Map
	// hold, if set, also gets each lease.
	hold func(*Lease)
}

type node struct {
	*Store
	net     *fakecluster.Node
	c       *cluster
	id, dir string
	drained atomic.Bool
	lease   atomic.Pointer[Lease]
	up      bool
}

// link is a node's view of the cluster, in which gossip has yet to notice a partition.
type link struct {
	*fakecluster.Node
	n *node
}

func (l link) Conn(id string) grpc.ClientConnInterface {
	self := l.Members()[0].ID
	_, here := l.n.c.cut.Load(self)
	if _, there := l.n.c.cut.Load(id); id != self && (here || there) {
		return nil
	}
	return l.Node.Conn(id)
}

func newCluster(t *testing.T, nodes int) *cluster {
	t.Parallel()
	c := &cluster{t: t, cipher: atrest.New(clusterkey.Generate())}
	for range nodes {
		c.add()
	}
	return c
}

func (c *cluster) add() {
	n := &node{c: c, dir: c.t.TempDir()}
	c.t.Cleanup(n.crash)
	c.nodes = append(c.nodes, n)
	n.start()
}

func (n *node) start() {
	dir := must.Get(datadir.Open(n.dir))
	n.id, n.up = dir.NodeID(), true
	n.net = n.c.Node(n.id)
	log := zaptest.NewLogger(n.c.t, zaptest.Level(zap.InfoLevel)).Named(n.id[:4])
	n.Store = must.Get(Open(Options{Dir: dir, Cipher: n.c.cipher, Peers: link{n.net, n}, Drained: n.drained.Load, Log: log, Tick: testTick}))
	n.Register(n.net)
	n.Serve("test", func(l *Lease) {
		if n.lease.Store(l); n.c.hold != nil {
			n.c.hold(l)
		}
	})
	n.net.Join(n.c.t)
	n.Start()
}

// crash says nothing to the others, and stores nothing more.
func (n *node) crash() {
	if n.up {
		n.up = false
		n.net.Leave()
		n.Close()
		must.Succeed(n.c.t, n.Dir.Close())
	}
}

func (n *node) leave() {
	must.Eventually(n.c.t, "the groups can do without the node", func() bool {
		n.Leave(n.c.t.Context())
		for _, g := range n.all() {
			if r := g.running.Load(); r != nil && (r.describe().Leader == n.id || r.describe().Leader == "" || r.needed(n.c.t.Context())) {
				return false
			}
		}
		return true
	})
	n.crash()
}

// wipe keeps the node's identity, which is the harder case.
func (n *node) wipe() {
	n.crash()
	must.Succeed(n.c.t, os.RemoveAll(filepath.Join(n.dir, datadir.StoreFolder)))
}

func (n *node) files(pattern string) []string {
	return must.Get(filepath.Glob(filepath.Join(n.dir, datadir.StoreFolder, "*", pattern)))
}

func (n *node) create() { must.Succeed(n.c.t, n.Create("test", func(func(Change, error) bool) {})) }

// with calls try with the lease of a node that is not cut off, until it succeeds.
func (c *cluster) with(what string, try func(*node, *Lease) bool) {
	c.t.Helper()
	must.Eventually(c.t, what, func() bool {
		for _, n := range c.nodes {
			_, cut := c.cut.Load(n.id)
			if l := n.lease.Load(); l != nil && l.Err() == nil && !cut && try(n, l) {
				return true
			}
		}
		return false
	})
}

func (c *cluster) put(key string, value []byte) {
	c.t.Helper()
	c.with("the write succeeds", func(_ *node, l *Lease) bool {
		return l.Write(c.t.Context(), Change{Key: key, Value: value, Delete: value == nil}) == nil
	})
}

func (c *cluster) has(key string, want []byte) {
	c.t.Helper()
	c.with(key+" can be read", func(_ *node, l *Lease) bool {
		got, err := l.Get(key)
		if l.Err() == nil && !bytes.Equal(got, want) {
			c.t.Fatalf("%s has %.40q of %d bytes (%v); want %.40q", key, got, len(got), err, want)
		}
		return l.Err() == nil
	})
}

// reaches waits until the cluster's one group is in that state, with so many copies.
func (c *cluster) reaches(state string, copies int) (group adminapi.StoreGroup) {
	c.t.Helper()
	var groups []adminapi.StoreGroup
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the groups are %+v", groups)
		}
	}()
	must.Eventually(c.t, fmt.Sprint("the group is ", state, " with ", copies), func() bool {
		for _, n := range c.nodes {
			if n.up {
				groups = Survey(context.Background(), n.Peers).Groups
				break
			}
		}
		return len(groups) == 1 && groups[0].State == state && len(groups[0].Copies) == copies
	})
	return groups[0]
}

// leads hands the lease over, as a holder would, until n has it.
func (c *cluster) leads(want *node) {
	c.t.Helper()
	c.with("the lease is where it belongs", func(n *node, l *Lease) bool {
		if n != want && l.Wanted() {
			l.HandOver(c.t.Context())
		}
		return n == want
	})
}
