package host

import (
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func (r *rig) expectEvent(kind, words string) {
	r.t.Helper()
	must.Eventually(r.t, "there is an event of the kind "+kind, func() bool {
		return slices.ContainsFunc(must.Get(r.Events(r.t.Context(), nil)).GetEvents(), func(e *hostv1.Event) bool { return e.GetKind() == kind && strings.Contains(e.GetMessage(), words) })
	})
}

func TestAnInstanceGetsNoCallsWhileItsReadyPathFails(t *testing.T) {
	r := newRig(t, nil)
	sick := r.serve("sick", `"ready_path": "/ready"`)
	r.serve("well", `"ready_path": "/ready"`)
	sick.unready.Store(true)
	r.expectEvent("unready", "GET /ready answered 503")
	for range 4 {
		r.expectReply("well")
	}
	sick.unready.Store(false)
	must.Eventually(t, "it gets calls again", func() bool { return r.call("/") == "sick" })
	if i := r.expectState("sick", placement.StateReady); i.GetHung() != "" {
		t.Errorf("it is told as %v", i)
	}
}

func TestAConfiguredFunctionThatIsStoppedIsRestarted(t *testing.T) {
	r := newRig(t, func(c *config.Node) {
		configure("own", config.GPU{})(c)
		c.Functions[0].ReadyPath = "/ready"
	})
	first := r.fake("own")
	first.suspended.Store(true)
	r.expectEvent("hung", "SIGSTOP")
	must.Eventually(t, "another has taken its place", func() bool { return first.stopped.Load() && r.call("/") == "own" })
}
