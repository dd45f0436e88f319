package e2e_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const (
	introduction = `echo "$DUNLIN_APP/$DUNLIN_FUNCTION/$DUNLIN_REVISION"; `
	callsUpper   = `echo nested | "$0" invoke upper --node "$DUNLIN_GATEWAY_URL" 2>/dev/null`
)

func upper() settings { return script("upper", "tr a-z A-Z") }

func TestFunctionsAreToldWhatTheyAreAndWhereToCall(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	certFile, keyFile, trust := certificate(t, c.Dir)
	own := settings{"name": "own", "mode": "exec", "command": shell(introduction + callsUpper)}
	n := c.add(host(settings{"tls_cert_file": certFile, "tls_key_file": keyFile, "functions": []settings{upper(), own}}))
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	n.URL = strings.Replace(n.URL, "http:", "https:", 1)
	n.Admin.URL, n.Admin.HTTP = n.URL, secure
	c.await()
	u := c.as(t, n).with("DUNLIN_CA_FILE=" + certFile)
	ask := func(target string) reply { return fetch(secure, n.URL+"/function/"+target) }

	equal(t, "a configured function", ask("own").ok(t).body, "/own/\nNESTED\n")
	u.deploy("shop", server(t, "front"))
	u.deploy("shop", server(t, "front", settings{"env": settings{"DUNLIN_APP": "mine"}}), merged(own, settings{"name": "till"}))
	equal(t, "a deployed function", ask("till").ok(t).body, "shop/till/2\nNESTED\n")
	equal(t, "its own env", ask("front/env?name=DUNLIN_APP").ok(t).body, "mine")
	equal(t, "a server's call", ask("front/via/own").ok(t).body, "/own/\nNESTED\n")
	u.succeeds("job", "run", "till", u.jobInputs("in")[0], "-o", "out")
	equal(t, "a task", u.jobOutput("out/in"), "shop/till/2\nNESTED\n")

	inner := ask("front/env?name=DUNLIN_GATEWAY_URL").ok(t).body
	equal(t, "an async call", fetch(client, inner+"/async-function/upper").status, http.StatusAccepted)
	for _, path := range []string{"/metrics", adminapi.PeersPath} {
		fetch(client, inner+path, method(http.MethodGet), header("Authorization", "Bearer "+c.Token)).fails(t, http.StatusNotFound, httperr.NotFound, "only calls")
	}
}

func TestContainersCallFunctions(t *testing.T) {
	t.Parallel()
	image := dockertest.NewRegistry(t).Push(t, dockertest.Image{})
	c, nodes := hosts(t, 1, isolated(), settings{"docker": "auto", "functions": []settings{script("word", "echo reached")}})
	n, u := nodes[0], c.as(t, nodes[0])
	box := settings{"name": "box", "image": image, "memory": "32MiB"}
	u.deploy("crate", box)
	equal(t, "its app", call(n, "box/env?name=DUNLIN_APP").ok(t).body, "crate")
	equal(t, "its call", call(n, "box/via/word").ok(t).body, "reached\n")

	// The container outlives both its revision and its node.
	u.deploy("crate", box, upper())
	answers(t, "box", "1", n)
	n.Kill()
	c.start(n)
	awaitSettled(t, n, "crate")
	answers(t, "box", "2", n)
	equal(t, "its call after the node's crash", call(n, "box/via/word").ok(t).body, "reached\n")
}

const contextHeader, deadlineHeader = "X-Dunlin-Context", "X-Dunlin-Deadline"

// within makes a call as the function that got these headers would.
func within(outer http.Header) option { return header(contextHeader, outer.Get(contextHeader)) }

// hasLeft checks the time that a function was told it has, which a slow machine shortens.
func hasLeft(t *testing.T, seen http.Header, most time.Duration) {
	t.Helper()
	text := strings.Join(seen[deadlineHeader], ",")
	if left, err := time.ParseDuration(text); err != nil || !strings.HasSuffix(text, "ms") || left > most || left < most-ample {
		t.Errorf("the time left is %q, want nearly %v in ms", text, most)
	}
}

func TestNestedCallsInheritTheTenantDeadlineAndTrace(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	strict := settings{"require_key": true, "cluster_key_file": writeKeys(t, filepath.Join(c.Dir, "ring"), old)}
	entry, worker := c.add(merged(strict, noFunctions())), c.add(strict)
	c.await()
	u := c.as(t, worker)
	key := func(tenant string) option {
		key := header("X-Dunlin-Key", strings.TrimSpace(u.succeeds("tenant", "key", "create", tenant)))
		must.Eventually(t, "the key is known", func() bool { return call(entry, "work", key).good() })
		return key
	}
	ada, eve := key("lab/ada"), key("other/eve")
	trace := traceparent(7, "01")

	bothWays(t, entry, worker, func(t *testing.T, n *node) {
		seen := func(function string, options ...option) http.Header {
			return call(n, function, options...).echo(t).Headers
		}
		equal(t, "a deadline that nobody set", seen("work", ada).Get(deadlineHeader), "")
		hasLeft(t, seen("prompt", ada), 70*time.Second)
		outer := seen("work", ada, header(deadlineHeader, "10m"), header("Traceparent", trace))
		hasLeft(t, outer, 10*time.Minute)

		inner := seen("prompt", within(outer), as("other/eve"))
		equal(t, "tenant and trace", inner.Get("X-Dunlin-Tenant")+" "+inner.Get("Traceparent"), "lab/ada "+trace)
		equal(t, "contexts", len(inner[contextHeader]), 1)
		hasLeft(t, inner, 10*time.Minute)
		hasLeft(t, seen("work", within(outer), header(deadlineHeader, "1h")), 10*time.Minute)
		hasLeft(t, seen("work", within(outer), header(deadlineHeader, "2m")), 2*time.Minute)
		equal(t, "a key of its own", seen("work", within(outer), eve).Get("X-Dunlin-Tenant"), "other/eve")

		later := submit(n, "work", within(outer), header(deadlineHeader, "2m")).accepted(t).reaches(t, n, "done").echo(t).Headers
		equal(t, "an async call", later.Get("X-Dunlin-Tenant")+" "+later.Get("Traceparent")+later.Get(deadlineHeader), "lab/ada "+trace)

		text := outer.Get(contextHeader)
		for _, forged := range []string{"x", text[:20] + "AAAAAAAA" + text[28:], text[:len(text)-4]} {
			call(n, "work", header(contextHeader, forged)).fails(t, http.StatusUnauthorized, httperr.Unauthorized, contextHeader)
		}
		call(n, "work", header(contextHeader, "AAAAAAAA"+text[8:])).fails(t, http.StatusUnauthorized, httperr.Unauthorized, "X-Dunlin-Key")
	})

	brief := call(entry, "brief", ada).echo(t).Headers
	must.Eventually(t, "a context expires", func() bool { return strings.Contains(call(entry, "work", within(brief)).body, "expired") })

	outer, next := call(entry, "work", ada).echo(t).Headers, clusterkey.Generate()
	for _, ring := range [][]clusterkey.Key{{old, next}, {next, old}, {next}} {
		writeKeys(t, strict["cluster_key_file"].(string), ring...)
		for _, n := range c.Nodes {
			n.Admin.Token = ring[0].AdminToken()
			must.Eventually(t, "the node follows its key file", func() bool {
				var keys []adminapi.NodeKeys
				return n.Admin.Do(t.Context(), http.MethodGet, adminapi.ClusterKeysPath, nil, &keys) == nil && slices.ContainsFunc(keys, func(k adminapi.NodeKeys) bool {
					return k.Name == n.Name && k.InUse == ring[0].Fingerprint() && len(k.Accepted) == len(ring)-1
				})
			})
			equal(t, "the tenant during a rotation", call(n, "work", within(outer)).echo(t).Headers.Get("X-Dunlin-Tenant"), "lab/ada")
		}
	}
}

func TestTasksCallAsTheirJobsTenant(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1, isolated(), settings{"require_key": true})
	u := c.as(t, nodes[0])
	u.deploy("batch", script("who", `echo $Http_X_Dunlin_Tenant`), script("task", `printf %s $Http_X_Dunlin_Context`), echoing("served"))
	key := strings.TrimSpace(u.succeeds("tenant", "key", "create", "lab/ada"))
	for _, function := range []string{"task", "served"} {
		u.succeeds("job", "run", function, u.jobInputs("in")[0], "-o", function, "--key", key)
	}
	served := reply{status: http.StatusOK, body: u.jobOutput("served/in")}.echo(t).Headers
	for _, context := range []option{header(contextHeader, u.jobOutput("task/in")), within(served)} {
		equal(t, "the tenant", call(nodes[0], "who", context).ok(t).body, "lab/ada\n")
	}
}

func TestCallCyclesEnd(t *testing.T) {
	t.Parallel()
	// Each call of these two crosses to the other node.
	roomy := func(at string) settings { return host(settings{"slots": 64, "labels": settings{"at": at}}) }
	c, nodes := form(t, roomy("n0"), roomy("n1"))
	c.as(t, nodes[0]).deploy("pair", server(t, "ping", needing("at", "n0")), server(t, "pong", needing("at", "n1")))
	for _, passing := range []string{"", "&alone"} {
		chain := func(depth int) reply {
			path := "ping"
			for i := range depth {
				path += "/via/" + []string{"pong", "ping"}[i%2]
			}
			return call(nodes[0], path+"/env?name=DUNLIN_APP"+passing)
		}
		equal(t, "the end of a long chain", chain(32).ok(t).body, "pair")
		r := chain(40)
		equal(t, "status", r.status, http.StatusLoopDetected)
		contains(t, r.body, httperr.LoopDetected, "function pong", "cycle")
		chain(32).ok(t)
	}

	// Calls that nobody waits for count too.
	c.add(nil)
	c.await()
	seen := http.Header{}
	for depth := range 33 {
		seen = submit(nodes[0], fmt.Sprint("work?depth=", depth), within(seen)).accepted(t).reaches(t, nodes[0], "done").echo(t).Headers
	}
	submit(nodes[0], "work", within(seen)).fails(t, http.StatusLoopDetected, httperr.LoopDetected, "work")
}
