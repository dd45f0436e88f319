package dispatch

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

func TestACallGoesToTheEndpointWithTheFewest(t *testing.T) {
	r, gate := newGPURig(t), make(chan struct{})
	slow, _ := r.instance("slow", gate)
	quick, _ := r.instance("quick", nil)
	first := r.endpoint(slow, nil)
	r.host(first, r.endpoint(quick, nil))
	held := r.call()
	must.Eventually(t, "the first endpoint has the call", func() bool { return first.calls.Load() == 1 })
	r.expect(r.call(), "quick")
	close(gate)
	r.expect(held, "slow")
}

func TestAFallbackGivesWay(t *testing.T) {
	r, terms := newGPURig(t), peerlink.Function{Name: "f", Timeout: time.Minute}
	spare, _ := r.instance("fallback", nil)
	own, _ := r.instance("own", nil)
	fallback := Hosting{Terms: terms, Endpoints: []*Endpoint{r.endpoint(spare, nil)}, Fallback: true}
	offer := func(when string, want bool) {
		t.Helper()
		if got := r.Host("f", fallback); got != want {
			t.Errorf("%s, it is served: %t", when, got)
		}
	}
	offer("alone", true)
	offer("offered again", true)
	r.expect(r.call(), "fallback")

	r.host(r.endpoint(own, nil))
	offer("beside the node's own", false)
	r.Host("f", Hosting{Fallback: true})
	r.expect(r.call(), "own")

	r.Host("f", Hosting{})
	offer("once that has gone", true)
	r.SetDeployed(map[string]Deployed{"f": {Terms: terms}})
	offer("once the name is deployed", false)
	if list := r.Functions(); len(list) != 0 {
		t.Errorf("the node still lists %v", list)
	}
}
