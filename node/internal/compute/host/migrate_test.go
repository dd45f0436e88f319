package host

import (
	"testing"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAStateReturnsFromARevisionWhoseCallsHang(t *testing.T) {
	source, target := withStates(t)
	bad := source.serve("bad", stateful)
	bad.state.Store("remembered")
	answer := make(chan string)
	go func() { answer <- source.call("/hold") }()
	must.Eventually(t, "the call is stuck", func() bool {
		source.mu.Lock()
		defer source.mu.Unlock()
		return source.instances["bad"].fails()
	})
	defer close(bad.gate)
	earlier := request("good", stateful)
	earlier.AppRevision--
	must.Get(source.Migrate(t.Context(), &hostv1.MigrateRequest{Id: "bad", Successor: earlier}))
	if got := <-answer; got == "remembered" {
		t.Error("a call was answered that the snapshot may lack")
	}
	target.expectReply("remembered")
}
