package apps

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAnInstanceThatFillsOneCoreGetsASiblingOnlyIfAnotherIsIdle(t *testing.T) {
	n, app := startCluster(t, "a")["a"], shop("v1", 1, "")
	app.Functions[0].Replicas.Max = 4
	must.Get(n.Deploy(t.Context(), app))
	n.settled(t, 1)
	for idle, want := range []int{1, 2} {
		g, v, memory := n.read(), n.assess(t.Context()), &tended{scalers: map[string]*scaler{}}
		a, status, instance, wanted := g.apps["shop"], v.nodes[0].status, v.of("shop", "cart")[0], 0
		status.Cores, status.IdleCores, instance.InFlight, instance.UsedCores = 2, float64(idle), 16, 1
		for range 5 {
			v.began, instance.Calls = v.began.Add(time.Second), instance.GetCalls()+50
			wanted = memory.scale(g, a, &a.Spec.Functions[0], v)
		}
		if wanted != want {
			t.Errorf("with %d cores idle, %d instances are wanted", idle, wanted)
		}
	}
}
