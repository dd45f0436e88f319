package e2e_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// Every address here is on loopback, and is the test's own server, node or instance.
func TestCallbacksReachNoInstanceAndPrivateServersOnlyWithAKey(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1, nil)
	n, u := nodes[0], c.as(t, nodes[0])
	u.deploy("site", server(t, "site"))
	key := header("X-Dunlin-Key", strings.TrimSpace(u.succeeds("tenant", "key", "create", "lab")))

	private, posted := receiveCallbacks(t)
	submit(n, "site", private).fails(t, http.StatusBadRequest, httperr.BadHeader, "private address")
	known := submit(n, "site", private, key).accepted(t)
	equal(t, "the call that is posted", receive(t, "the callback", posted).id(), known.id())

	port := call(n, "site/env?name=PORT").ok(t).body
	inner := must.Get(url.Parse(call(n, "site/env?name=DUNLIN_GATEWAY_URL").ok(t).body))
	for _, target := range []string{"127.0.0.1:" + port, inner.Host, n.RPC} {
		submit(n, "site", key, header("X-Callback-Url", "http://"+target)).fails(t, http.StatusBadRequest, httperr.BadHeader, "an instance, or one of a node's own ports")
	}
	byName := submit(n, "site", key, header("X-Callback-Url", "http://localhost:"+port+"/crash")).accepted(t)
	must.Eventually(t, "the callback has failed", func() bool { return len(asyncCalls(t, n, "callback=failed&id="+byName.id())) == 1 })
	contains(t, asyncCalls(t, n, "id="+byName.id())[0].Error, "an instance")
}
