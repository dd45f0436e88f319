package apps

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAnAppIsDeployedScaledAndKilledFromAnyNode(t *testing.T) {
	nodes := startCluster(t, "a", "b", "c")
	if accepted := must.Get(nodes["a"].Deploy(t.Context(), shop("v1", 2, ""))); accepted.Revision != 1 {
		t.Errorf("the first deploy is revision %d", accepted.Revision)
	}
	if on := nodes["a"].settled(t, 2); on[0] == on[1] {
		t.Errorf("the replicas share a node: %v", on)
	}
	if app := (*nodes["c"].routed.Load())["cart"].App; app != "shop" {
		t.Errorf("a peer routes cart to app %q", app)
	}
	if again := must.Get(nodes["b"].Deploy(t.Context(), shop("v1", 2, ""))); !again.Unchanged {
		t.Error("the same manifest made a new revision")
	}
	must.Get(nodes["b"].Scale(t.Context(), adminapi.Scale{Function: "cart", Min: 3, Max: 3}))
	nodes["b"].settled(t, 3)
	must.Get(nodes["c"].Transition(t.Context(), "shop", placement.Kill))
	if nodes["c"].settled(t, 0); len(*nodes["a"].routed.Load()) > 0 {
		t.Error("a killed app is still routed")
	}
}

func TestAnInstanceMovesWhenAskedOrDrainedOrLost(t *testing.T) {
	nodes := startCluster(t, "a", "b", "c")
	n := nodes["a"]
	must.Get(n.Deploy(t.Context(), shop("v1", 1, "")))
	first := n.settled(t, 1)[0]
	moved := must.Get(n.Migrate(t.Context(), adminapi.Migration{Function: "cart"}))
	second := n.settled(t, 1)[0]
	if moved.From != first || moved.To != second || first == second {
		t.Fatalf("it went from %s to %s, and the answer is %+v", first, second, moved)
	}
	must.Get(n.SetDrained(t.Context(), second, true))
	third := second
	must.Eventually(t, "the drained node is empty", func() bool {
		third = n.settled(t, 1)[0]
		return third != second
	})
	remove(nodes, third)
	if last := nodes[second].settled(t, 1)[0]; last == second || last == third {
		t.Errorf("it is on %s, though %s is drained and %s gone", last, second, third)
	}
}

func TestAFailedStartIsExplained(t *testing.T) {
	n := startCluster(t, "a")["a"]
	must.Get(n.Deploy(t.Context(), shop("broken", 1, "")))
	must.Eventually(t, "the failure is reported", func() bool {
		return slices.ContainsFunc(must.Get(n.App(t.Context(), "shop")).Functions[0].Pending, func(p adminapi.Pending) bool {
			return p.Reason == "cannot run on a: no such program" && !p.Transient
		})
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	n, ctx := startCluster(t, "a")["a"], t.Context()
	must.Get(n.SetSecret(ctx, "token", []byte("one")))
	must.Get(n.Deploy(ctx, shop("v1", 1, `,"secrets":["token"]`)))
	rival, configured := shop("v1", 1, ""), shop("v1", 1, "")
	rival.Name, configured.Functions[0].Name = "rival", "built-in"
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"app shop has a function named cart already": failure(n.Deploy(ctx, rival)),
		"the configuration of node a has a function": failure(n.Deploy(ctx, configured)),
		"function cart needs the secret absent":      failure(n.Deploy(ctx, shop("v1", 1, `,"secrets":["absent"]`))),
		"secret token is used by cart":               failure(n.RemoveSecret(ctx, "token")),
		"app shop has no earlier revision":           failure(n.Rollback(ctx, "shop", 0)),
		`did you mean "shop"?`:                       failure(n.App(ctx, "shopp")),
		`there is no node named "z"`:                 failure(n.SetDrained(ctx, "z", true)),
	} {
		if fault, ok := errors.AsType[*httperr.Error](err); !ok || !strings.Contains(fault.Message, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
