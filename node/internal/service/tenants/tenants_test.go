package tenants

import (
	"context"
	"errors"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/proto/usagev1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

type idleHost struct{}

func (idleHost) Running() []host.Running { return nil }

func (idleHost) Status(context.Context, *hostv1.StatusRequest) (*hostv1.StatusResponse, error) {
	return &hostv1.StatusResponse{MemoryBytes: 1 << 34}, nil
}

type testNode struct {
	*Service
	member *fakecluster.Node
	stop   func()
}

// start runs a node, with a real dispatcher and catalogue, on the data directory.
func start(t *testing.T, cluster *fakecluster.Cluster, path string) testNode {
	dir, cfg := must.Get(datadir.Open(path)), config.Default()
	member := cluster.Node(dir.NodeID())
	d := must.Get(dispatch.New(cfg, clusterkey.Generate(), dir, metrics.New(), zap.NewNop()))
	shared := must.Get(catalogue.Open(catalogue.Config{Path: filepath.Join(path, "catalogue.db"), NodeID: dir.NodeID()})).Replicate(member, catalogue.SyncInterval, zap.NewNop())
	shared.Register(member)
	s := must.Get(Open(Options{Config: cfg, Dir: dir, Ledger: d.Shares, Callers: d.Callers, Host: idleHost{}, Peers: member, Catalogue: shared, Log: zap.NewNop()}, member))
	member.Join(t)
	s.Start()
	stop := sync.OnceFunc(func() {
		member.Leave()
		s.Close()
		d.Close()
		shared.Close()
		must.Succeed(t, errors.Join(shared.Catalogue.Close(), dir.Close()))
	})
	t.Cleanup(stop)
	return testNode{s, member, stop}
}

// caller returns the tenant of a call with that key and word, or else the refusal.
func (n testNode) caller(key, named string) string {
	name, err := n.Callers.Tenant(http.Header{"X-Dunlin-Key": {key}, "X-Dunlin-Tenant": {named}})
	if err != nil {
		return err.Error()
	}
	return name
}

// hasUsed allows for a little decay.
func (n testNode) hasUsed(name string, coreSeconds float64) bool {
	return slices.ContainsFunc(n.standings(), func(s adminapi.Standing) bool {
		return s.Tenant == name && math.Abs(s.CoreSeconds/coreSeconds-1) < 0.2
	})
}

func TestAKeyWorksOnEveryNodeUntilItIsRevoked(t *testing.T) {
	cluster := new(fakecluster.Cluster)
	a, b := start(t, cluster, t.TempDir()), start(t, cluster, t.TempDir())
	if got := b.caller("", "lab/ann"); got != "lab/ann" {
		t.Errorf("with no keys about, a client's word gives %q", got)
	}
	key := must.Get(a.NewKey(t.Context(), "lab"))
	must.Eventually(t, "the peer knows the key", func() bool { return b.caller(key.Secret, "lab/ann") == "lab/ann" })
	if got := b.caller(key.Secret, "other/bob"); tenant.Project(got) != "lab" {
		t.Errorf("lab's key acts as %q", got)
	}
	if got := b.caller("", "lab/ann"); !strings.Contains(got, "alone is not believed") {
		t.Errorf("a client's word gives %q", got)
	}
	if list := b.Keys(); len(list) != 1 || list[0].ID != key.ID || list[0].Secret != "" {
		t.Errorf("the keys are %+v", list)
	}
	must.Get(b.Revoke(t.Context(), key.ID))
	must.Eventually(t, "the key is refused", func() bool { return strings.Contains(a.caller(key.Secret, ""), "revoked") })
}

func TestRefusalsNameTheirCause(t *testing.T) {
	n, ctx := start(t, new(fakecluster.Cluster), t.TempDir()), t.Context()
	must.Get(n.Declare(ctx, "lab", 2))
	must.Get(n.NewKey(ctx, "lab/ann"))
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"the share is -1":             failure(n.Declare(ctx, "lab", -1)),
		"lab/ann has an API key":      failure(n.Remove(ctx, "lab")),
		"there is no declared tenant": failure(n.Remove(ctx, "absent")),
		"there is no key with the ID": failure(n.Revoke(ctx, "absent")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if list := n.Tenants(); len(list) != 1 || list[0].Share != 2 {
		t.Errorf("the tenants are %+v", list)
	}
}

func TestUsageAddsUpOverTheClusterAndOutlivesARestart(t *testing.T) {
	cluster, path := new(fakecluster.Cluster), t.TempDir()
	a, b, c := start(t, cluster, path), start(t, cluster, t.TempDir()), start(t, cluster, t.TempDir())
	a.Ledger.Charge("lab/ann", 100*time.Second, 1, 0)
	b.Ledger.Charge("lab/ann", 200*time.Second, 1, 0)
	must.Eventually(t, "gossip brings the sum to a third node", func() bool {
		c.gossip.want(rivalryMemory)
		return c.hasUsed("lab/ann", 300)
	})
	c.member.Stop()
	if shares := a.Shares(t.Context()); !slices.Equal(shares.Silent, []string{c.Dir.NodeID()}) || !a.hasUsed("lab/ann", 300) {
		t.Errorf("the shares are %+v", shares)
	}
	a.stop()
	if a = start(t, new(fakecluster.Cluster), path); !a.hasUsed("lab/ann", 100) {
		t.Errorf("alone after a restart it has %+v", a.standings())
	}
}

func TestUnsoundReportsAreDropped(t *testing.T) {
	g := newGossip("here", must.Get(fairshare.New(fairshare.Config{Period: time.Hour, Periods: 1, AgeUnit: time.Hour, DefaultShare: 1})), nil, nil)
	for id, r := range map[string]*usagev1.Report{
		"sound":    {Entries: []*usagev1.Entry{{Tenant: "lab/ann", Cost: 1}}},
		"negative": {Entries: []*usagev1.Entry{{Tenant: "lab/ann", Cost: -1}}},
		"NaN":      {Entries: []*usagev1.Entry{{Tenant: "lab/ann", Cost: float32(math.NaN())}}},
		"bad name": {Entries: []*usagev1.Entry{{Tenant: "a\nb"}}},
		"too old":  {AgeNs: int64(time.Hour)},
	} {
		r.NodeId, r.Version = id, 1
		g.hear(r)
		if _, kept := g.reports[id]; kept != (id == "sound") {
			t.Errorf("%s: kept is %t", id, kept)
		}
	}
}
