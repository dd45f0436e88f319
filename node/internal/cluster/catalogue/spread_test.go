package catalogue

import (
	"context"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAChangeIsNotAcknowledgedBeforeAPeerHasIt(t *testing.T) {
	a, slow, broken := serve(t, configFor(t, "a")), serve(t, configFor(t, "slow")), serve(t, configFor(t, "broken"))
	must.Succeed(t, broken.Close())
	gate := make(chan struct{})
	slow.gate.Store(&gate)
	r := a.replicate(t, time.Hour, slow.peer, broken.peer)

	ctx, cancel := context.WithTimeout(t.Context(), spreadWait+50*time.Millisecond)
	defer cancel()
	_, err := r.Spread(ctx, put(t, a.Catalogue, "k", "v"))
	expectError(t, err, "no other node has stored it")

	time.AfterFunc(50*time.Millisecond, func() { close(gate) })
	expect(t, must.Get(r.Spread(t.Context(), Entry{})).Copies > 0, true)
	expect(t, listing(slow.Catalogue, ""), "k=v")
}

// searching is a node that misses its peers.
type searching struct{ *fakecluster.Node }

func (searching) Complete() bool { return false }

func TestANodeThatIsCutOffTakesChangesAndSaysSo(t *testing.T) {
	var cluster fakecluster.Cluster
	own, gone := cluster.Node("a"), cluster.Node("b")
	own.Join(t)
	gone.Join(t)
	gone.Stop()
	a := open(t, configFor(t, "a"))
	r := a.Replicate(searching{own}, time.Hour, zap.NewNop())
	defer r.Close()
	time.AfterFunc(50*time.Millisecond, gone.Leave)
	accepted := must.Get(r.Spread(t.Context(), put(t, a, "k", "v")))
	expect(t, []int{accepted.Copies, len(accepted.Notes)}, []int{0, 1})
}
