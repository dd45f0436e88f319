package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestChangesUnderLoadFailNoCall(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(settings{"memory": "1MiB"}), host(isolated()), host(isolated()), host(isolated()))
	u := c.as(t, nodes[0])
	// The larger body is streamed, and so cannot be sent twice.
	var turn atomic.Int64
	payloads := [][]byte{[]byte("payload"), noise(512 << 10)}
	work := func(n *node) reply { return call(n, "nap?ms=20", body(payloads[turn.Add(1)%2])) }
	u.deploy("busy", sleeper(settings{"replicas": 3}))
	flow := startCalls(t, 8, nodes, work)
	after := func(args ...string) adminapi.App {
		t.Helper()
		flow.pass(20)
		u.succeeds(args...)
		flow.pass(20)
		return awaitSettled(t, nodes[0], "busy")
	}

	app := after("deploy", u.manifest("busy", sleeper(settings{"replicas": 3}, release("2"))))
	equal(t, "revision", app.Revision, 2)
	equal(t, "instances of it", app.Functions[0].Ready, 3)
	at := c.home(t, after("scale", "nap", "1"))
	for _, command := range []string{"migrate", "migrate", "drain"} {
		from, subject := at, "nap"
		if command == "drain" {
			subject = from.Name
		}
		if at = c.home(t, after(command, subject)); at == from {
			t.Fatalf("%s left the instance on %s", command, at.Name)
		}
	}
	flow.stop()

	flow = startCalls(t, 6, without(nodes, at), work)
	flow.pass(20)
	stop(t, at.Process)
	flow.pass(20)
	if c.home(t, awaitSettled(t, nodes[0], "busy")) == at {
		t.Error("the instance is still on the node that stopped")
	}
}

func TestStateMovesWithItsFunction(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 3)
	u, failFile := c.as(t, nodes[0]), filepath.Join(c.Dir, "fail")
	counter := func(env settings) settings {
		return server(t, "counter", settings{"stateful": true, "env": merged(settings{"COUNTER_FAIL_FILE": failFile}, env)})
	}
	at := c.home(t, u.deploy("tally", counter(nil)))
	equal(t, "adding ballast", call(at, "counter/ballast?bytes=1048576", method("PUT")).status, http.StatusNoContent)
	for _, n := range nodes {
		for _, path := range []string{"/_dunlin/snapshot", "/%5Fdunlin/snapshot", "//_dunlin/snapshot", "/a/../_dunlin/snapshot"} {
			for _, verb := range []string{"GET", "PUT"} {
				call(n, "counter"+path, method(verb)).fails(t, http.StatusForbidden, httperr.Forbidden)
			}
		}
	}

	// A number that is given twice shows a lost increment or a fork. One that is
	// skipped shows a call that ran twice.
	var given sync.Map
	increment := func(n *node) reply {
		r := call(n, "counter")
		if _, twice := given.LoadOrStore(r.body, true); twice && r.good() {
			t.Errorf("two calls were given %s", strings.TrimSpace(r.body))
		}
		return r
	}
	flow := startCalls(t, 3, nodes, increment)
	for range 10 {
		flow.pass(10)
		var moved adminapi.Migrated
		u.json(&moved, "migrate", "counter")
		if moved.From != at.Name || moved.To == at.Name || moved.StateBytes < 1<<20 {
			t.Fatalf("from %s: %+v", at.Name, moved)
		}
		at = c.home(t, awaitSettled(t, nodes[0], "tally"))
	}

	must.Succeed(t, os.WriteFile(failFile, nil, 0o644))
	contains(t, u.fails("migrate", "counter"), "restore failed", "goes on where it was")
	equal(t, "host after a failed restore", c.home(t, awaitSettled(t, nodes[0], "tally")).Name, at.Name)
	must.Succeed(t, os.Remove(failFile))

	contains(t, u.fails("deploy", "--timeout", "40s", u.manifest("tally", counter(settings{"FAIL": "bad build"}))), "bad build")
	contains(t, u.fails("deploy", "--timeout", "40s", u.manifest("tally", counter(settings{"COUNTER_FAIL_RESTORE": "1"}))), "restore failed")
	u.deploy("tally", counter(settings{"RELEASE": "2"}))
	answers(t, "counter/env?name=RELEASE", "2", nodes...)
	drained := c.home(t, awaitSettled(t, nodes[0], "tally"))
	u.succeeds("drain", drained.Name)
	at = c.home(t, awaitSettled(t, nodes[0], "tally"))
	flow.stop()
	total := flow.calls.Load()

	rest := without(nodes, at)
	flow = startCalls(t, 2, rest, increment)
	flow.pass(10)
	stop(t, at.Process)
	flow.pass(10)
	flow.stop()
	equal(t, "count", int64(count(t, rest[0], "counter")), total+flow.calls.Load())
	equal(t, "ballast", call(rest[0], "counter?peek").header.Get("X-Ballast-Bytes"), "1048576")
}
