// Package fakecluster is a cluster of gRPC servers in one process, for the tests of services.
package fakecluster

import (
	"context"
	"net"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// Cluster starts empty. It is safe for concurrent use.
type Cluster struct{ conns sync.Map }

// Node is one member's view of the cluster, and a peers.Nodes.
type Node struct {
	*grpc.Server
	cluster *Cluster
	id      string
}

// Node makes a node that is named as its ID. Register its services, and then call Join.
func (c *Cluster) Node(id string) *Node { return &Node{grpc.NewServer(), c, id} }

// Join serves, as a member, until Leave or the test's end.
func (n *Node) Join(t *testing.T) {
	listener := bufconn.Listen(1 << 16)
	conn := must.Get(grpc.NewClient("passthrough:///"+n.id, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
	go n.Serve(listener) //nolint:errcheck // It ends with Stop.
	n.cluster.conns.Store(n.id, conn)
	t.Cleanup(func() {
		conn.Close()
		n.Leave()
	})
}

// Leave takes the node out of the cluster. Stop alone leaves it a member that does not answer.
func (n *Node) Leave() {
	n.cluster.conns.Delete(n.id)
	n.Stop()
}

// Members implements peers.Nodes.
func (n *Node) Members() (members []discovery.Member) {
	ids := []string{n.id}
	for id := range n.cluster.conns.Range {
		if id != n.id {
			ids = append(ids, id.(string))
		}
	}
	slices.Sort(ids[1:])
	for _, id := range ids {
		members = append(members, discovery.Member{ID: id, Name: id})
	}
	return members
}

// Conn implements peers.Nodes.
func (n *Node) Conn(id string) grpc.ClientConnInterface {
	if conn, ok := n.cluster.conns.Load(id); ok {
		return conn.(*grpc.ClientConn)
	}
	return nil
}

// Complete is always true: nobody is looked for.
func (*Node) Complete() bool { return true }
