package e2e_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestADrainedNodeIsEmptiedAndUnreadyWithAReplicaOnEachNode(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 2)
	u, kept, drained := c.as(t, nodes[0]), nodes[0], nodes[1]
	expect := func(status int, names ...string) {
		t.Helper()
		awaitApp(t, kept, "pair", "has its instances in place", func(a adminapi.App) bool {
			return a.Settled && slices.Equal(places(a, "ready"), names)
		})
		must.Eventually(t, "/readyz follows", func() bool { return get(drained, "/readyz").status == status })
	}
	u.deploy("pair", sleeper(settings{"replicas": 2}))
	expect(http.StatusOK, kept.Name, drained.Name)
	flow := startCalls(t, 4, nodes, func(n *node) reply { return call(n, "nap?ms=20") })
	flow.pass(20)
	u.succeeds("drain", drained.Name)
	expect(http.StatusServiceUnavailable, kept.Name, kept.Name)
	flow.pass(20)
	u.succeeds("drain", drained.Name, "--undo")
	expect(http.StatusOK, kept.Name, drained.Name)
	flow.pass(20)
}
