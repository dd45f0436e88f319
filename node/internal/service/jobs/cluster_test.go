package jobs

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// cluster has real stores on real disks, and is every node's worker. On a slow machine
// leaders change unasked, so tests ask again after a failure.
type cluster struct {
	fakecluster.Cluster
	jobv1.UnimplementedWorkerServiceServer
	t      *testing.T
	cipher *atrest.Cipher
	nodes  []*node
	// open lets the tasks end whose inputs begin with "hold".
	open atomic.Bool
}

type node struct {
	*Service
	c       *cluster
	config  config.Node
	drained atomic.Bool
	crash   func()
}

func newCluster(t *testing.T, nodes int) *cluster {
	t.Parallel()
	c := &cluster{t: t, cipher: atrest.New(clusterkey.Generate())}
	for range nodes {
		c.add().start()
	}
	return c
}

func (c *cluster) add() *node {
	n := &node{c: c, config: config.Default()}
	n.config.Name, n.config.DataDir, n.config.DrainTimeout = "n"+strconv.Itoa(len(c.nodes)), c.t.TempDir(), time.Second
	c.nodes = append(c.nodes, n)
	return n
}

// options opens the node's store, which it leaves to the caller to start.
func (n *node) options() (Options, *fakecluster.Node) {
	dir := must.Get(datadir.Open(n.config.DataDir))
	net := n.c.Node(dir.NodeID())
	store := must.Get(replicated.Open(replicated.Options{Dir: dir, Cipher: n.c.cipher, Peers: net, Drained: n.drained.Load, Log: zap.NewNop(), Tick: 20 * time.Millisecond}))
	return Options{Config: n.config, Store: store, NodeID: dir.NodeID(), Peers: net, Metrics: prometheus.NewRegistry(), Log: zap.NewNop()}, net
}

func (n *node) start() {
	o, net := n.options()
	must.Succeed(n.c.t, importFormer(o))
	s := newService(o)
	n.Service, s.compareTenants, s.worker = s, strings.Compare, &worker{scratch: new(scratch), changed: make(chan struct{}), end: func(error) {}}
	o.Store.Register(net)
	jobv1.RegisterWorkerServiceServer(net, n.c)
	jobv1.RegisterJobServiceServer(net, keeper{s: s})
	net.Join(n.c.t)
	o.Store.Start()
	s.Start()
	n.crash = sync.OnceFunc(func() {
		net.Leave()
		o.Store.Close()
		s.Close()
		must.Succeed(n.c.t, o.Store.Dir.Close())
	})
	n.c.t.Cleanup(n.crash)
}

func (*cluster) Room(ctx context.Context, r *jobv1.RoomRequest) (*jobv1.RoomResponse, error) {
	if r.GetSeen() != 0 {
		backoff.Sleep(ctx, roomWait)
	}
	return &jobv1.RoomResponse{
		Digest: 1, MemoryBytes: 1 << 32, MaxMemoryBytes: 1 << 32, Millicores: 8000, Offers: []*jobv1.Offer{{Function: "f", Known: true, Elastic: []byte("null")}},
	}, nil
}

// Run puts its input in upper case.
func (c *cluster) Run(stream jobv1.WorkerService_RunServer) error {
	_ = stream.Send(&jobv1.RunResponse{})
	input, err := io.ReadAll(&pieces{next: func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetInput(), err
	}})
	for err == nil && bytes.HasPrefix(input, []byte("hold")) && !c.open.Load() {
		backoff.Sleep(stream.Context(), 5*time.Millisecond)
		err = stream.Context().Err()
	}
	if err != nil {
		return err
	}
	return stream.Send(&jobv1.RunResponse{Output: bytes.ToUpper(input), End: &jobv1.End{}})
}

func (c *cluster) redundant(groups int) {
	c.t.Helper()
	must.Eventually(c.t, "the groups are redundant", func() bool {
		found := 0
		for _, g := range replicated.Survey(c.t.Context(), c.nodes[len(c.nodes)-1].Peers).Groups {
			if g.State == adminapi.StoreRedundant {
				found++
			}
		}
		return found == groups
	})
}

func (n *node) try(inputs ...string) (adminapi.Job, error) {
	return n.Submit(n.c.t.Context(), Request{Function: "f", Tenant: "a/a", Next: func() (string, io.Reader, error) {
		if len(inputs) == 0 {
			return "", nil, io.EOF
		}
		content := inputs[0]
		inputs = inputs[1:]
		return content[:min(len(content), 4)], strings.NewReader(content), nil
	}})
}

func (n *node) submit(inputs ...string) (job adminapi.Job) {
	n.c.t.Helper()
	must.Eventually(n.c.t, "the job is taken", func() bool {
		var err error
		if job, err = n.try(inputs...); err != nil {
			n.c.t.Log(err)
		}
		return err == nil
	})
	return job
}

// await returns the job once that many of its tasks are done, and it is over if all are.
func (n *node) await(id string, done int) (job adminapi.Job) {
	n.c.t.Helper()
	must.Eventually(n.c.t, strconv.Itoa(done)+" tasks are done", func() bool {
		text, err := n.Get(n.c.t.Context(), id, true, 0)
		return err == nil && json.Unmarshal(text, &job) == nil && job.Done == done && job.Over() == (done == job.Total)
	})
	return job
}

// finishes checks that the job's outputs are those of these inputs.
func (n *node) finishes(id string, inputs ...string) adminapi.Job {
	n.c.t.Helper()
	job := n.await(id, len(inputs))
	for index, input := range inputs {
		var output []byte
		must.Eventually(n.c.t, "the output is read", func() bool {
			content, _, err := n.Output(n.c.t.Context(), id, int32(index))
			if err == nil {
				output, err = io.ReadAll(content)
			}
			return err == nil
		})
		if string(output) != strings.ToUpper(input) {
			n.c.t.Errorf("output %d is %.20q, of %d bytes", index, output, len(output))
		}
	}
	return job
}

func (n *node) refuses(want string, ask func() error) {
	n.c.t.Helper()
	var err error
	defer func() {
		if n.c.t.Failed() {
			n.c.t.Log(err)
		}
	}()
	must.Eventually(n.c.t, "the node says "+want, func() bool {
		if err = ask(); err == nil {
			n.c.t.Fatalf("it succeeded, and should say %q", want)
		}
		return strings.Contains(err.Error(), want)
	})
}
