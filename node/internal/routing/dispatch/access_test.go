package dispatch

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

func TestAccessFollowsTheCatalogueOrElseTheStrictestHost(t *testing.T) {
	r := newGPURig(t)
	pool, _ := r.instance("own", nil)
	terms := func(access config.Access) peerlink.Function {
		return peerlink.Function{Name: "f", Timeout: time.Minute, Access: access}
	}
	stranger := must.Get(r.Callers.Identify(http.Header{}))
	expect := func(when string, want int) {
		t.Helper()
		// The second is an async call that was accepted before the function was known.
		for _, handling := range []Handling{{}, {Tenant: stranger.Tenant, Barred: stranger.Barred}} {
			w := httptest.NewRecorder()
			if r.Serve(w, httptest.NewRequest(http.MethodPost, Prefix+"f", nil), handling); w.Code != want {
				t.Errorf("%s, a call with %+v gets %d", when, handling, w.Code)
			}
		}
	}
	r.Host("f", Hosting{Terms: terms(config.AccessPublic), Endpoints: []*Endpoint{r.endpoint(pool, nil)}})
	expect("at first", http.StatusOK)

	r.mu.Lock()
	r.functions["f"].offered[new(peer)] = terms(config.AccessKey)
	r.settle("f", r.functions["f"])
	r.mu.Unlock()
	expect("when a peer is stricter", http.StatusUnauthorized)

	r.SetDeployed(map[string]Deployed{"f": {Terms: terms(config.AccessInternal)}})
	expect("once it is deployed as internal", http.StatusNotFound)
	r.SetDeployed(nil)
	expect("while its instance outlives the app", http.StatusNotFound)
	r.SetDeployed(map[string]Deployed{"f": {Terms: terms(config.AccessPublic)}})
	expect("once it is deployed as public", http.StatusOK)
}
