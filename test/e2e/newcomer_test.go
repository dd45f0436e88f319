package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestANewNodeBelievesNobodyUntilItHasMetItsPeers(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, nil)
	key := header("X-Dunlin-Key", strings.TrimSpace(c.as(t, nodes[0]).succeeds("tenant", "key", "create", "lab")))
	stop(t, nodes[0].Process)

	n := c.add(nil)
	must.Eventually(t, "it serves a caller who claims nothing", func() bool { return call(n, "work").good() })
	unready := get(n, "/readyz")
	equal(t, "/readyz", unready.status, http.StatusServiceUnavailable)
	contains(t, unready.body, "joining")
	call(n, "work", as("lab/ada")).fails(t, http.StatusServiceUnavailable, httperr.Rejected, "has not met its peers")
	submit(n, "work", as("lab/ada")).fails(t, http.StatusServiceUnavailable, httperr.Rejected)
	call(n, "work", key).fails(t, http.StatusServiceUnavailable, httperr.Rejected)

	must.Succeed(t, nodes[0].Start())
	must.Eventually(t, "it is ready", func() bool {
		if call(n, "work", as("lab/ada")).good() {
			t.Fatal("a tenant's bare name was believed")
		}
		return get(n, "/readyz").good()
	})
	call(n, "work", as("lab/ada")).fails(t, http.StatusUnauthorized, httperr.Unauthorized, "not believed")
	call(n, "work", key).ok(t)

	// From now on it can start alone.
	stop(t, nodes[0].Process)
	stop(t, n.Process)
	c.start(n)
	call(n, "work", key).ok(t)
}
