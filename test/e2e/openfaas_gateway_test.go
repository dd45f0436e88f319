package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func faasServer(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// faasGateway stands in for the OpenFaaS gateway of one machine. Its functions
// answer with their target and their credentials.
type faasGateway struct {
	*httptest.Server
	list atomic.Value
}

func newFaasGateway(t *testing.T, list string) *faasGateway {
	g := new(faasGateway)
	g.list.Store(list)
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case strings.HasPrefix(r.URL.Path, "/function/"):
			fmt.Fprintf(w, "%s %q", r.RequestURI, r.Header.Get("Authorization"))
		case r.URL.Path == "/system/functions" && user == "admin" && password == "hush":
			fmt.Fprint(w, g.list.Load())
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(g.Close)
	return g
}

func TestNodesBalanceTheFunctionsOfOpenFaaSGateways(t *testing.T) {
	t.Parallel()
	first := newFaasGateway(t, `[{"name":"shared","image":"shared:1"},{"name":"lone"},{"name":"bad/name"}]`)
	second := newFaasGateway(t, `[{"name":"shared","image":"shared:1","labels":null}]`)
	before := func(g *faasGateway) settings {
		return host(settings{
			"openfaas_gateway": g.URL, "openfaas_interval": "50ms",
			"openfaas_credentials_file": filepath.Join(folder(t, "password", "hush\n"), "password"),
		})
	}
	c, nodes := form(t, host(settings{"policy": "round-robin", "openfaas_headers": true}), before(first), before(second))
	entry, cli := nodes[0], &faasCLI{t: t, nodes: nodes}

	cli.awaitReplicas("shared", 2)
	equal(t, "functions", cli.list(""), "lone shared")
	equal(t, "image", cli.describe("shared").Image, "shared:1")
	awaitLog(t, nodes[1].Process, "bad/name")
	ranOn := map[string]bool{}
	must.Eventually(t, "both machines take calls", func() bool {
		if r := call(entry, "shared.openfaas-fn/a?b"); r.good() {
			equal(t, "what the gateway got", r.body, `/function/shared/a?b ""`)
			ranOn[r.node()] = true
		}
		return len(ranOn) == 2
	})
	r := call(entry, "lone", header("Authorization", "own")).ok(t)
	equal(t, "the caller's credentials", r.body, `/function/lone "own"`)
	contains(t, r.header.Get("X-Served-By"), "dunlin/")

	// A deploy takes a function over, and the gateway has it again afterwards.
	u := c.as(t, entry)
	u.deploy("lone", script("lone", "printf native"))
	for _, n := range nodes {
		must.Eventually(t, "the deployed one serves", func() bool { return call(n, "lone").body == "native" })
	}
	u.succeeds("kill", "lone")
	must.Eventually(t, "the gateway's serves", func() bool { return call(entry, "lone").body == `/function/lone ""` })

	first.list.Store(`[{"name":"shared"},{"name":"new"}]`)
	must.Eventually(t, "the change is followed", func() bool {
		return call(entry, "new").good() && call(entry, "lone").header.Get(httperr.Header) == httperr.UnknownFunction
	})
	first.Close()
	awaitLog(t, nodes[1].Process, "connection refused")
	for _, n := range nodes {
		equal(t, "who serves without the first gateway", call(n, "shared").ok(t).node(), nodes[2].Name)
	}
}
