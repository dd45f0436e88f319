package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func isCold(a adminapi.App) bool { return a.Settled && len(places(a, "cold")) == 1 }

func TestScaling(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 5, settings{"queue": 512})
	t.Run("cold calls", func(t *testing.T) { testColdCalls(t, c, nodes) })
	t.Run("demand", func(t *testing.T) {
		u := c.as(t, nodes[0])
		u.deploy("elastic", sleeper(settings{"replicas": settings{"min": 0, "max": 3}, "concurrency": 1, "idle": "1s"}))
		ready := func(want int) func(adminapi.App) bool {
			return func(a adminapi.App) bool { return a.Settled && a.Functions[0].Ready == want }
		}
		light := startCalls(t, 1, nodes, func(n *node) reply { return call(n, "nap?ms=5") })
		heavy := startCalls(t, 8, nodes, func(n *node) reply { return call(n, "nap?ms=200") })
		awaitApp(t, nodes[1], "elastic", "has grown", ready(3))
		heavy.stop()
		awaitApp(t, nodes[1], "elastic", "has shrunk", ready(1))
		light.stop()
		awaitApp(t, nodes[1], "elastic", "is cold", isCold)
		call(nodes[2], "nap?ms=1").ok(t)
	})
}

func testColdCalls(t *testing.T, c *cluster, nodes []*node) {
	u, starts, gate := c.as(t, nodes[0]), filepath.Join(c.Dir, "starts"), filepath.Join(c.Dir, "gate")
	started := func() int {
		text, _ := os.ReadFile(starts) // There is none before the first start.
		return len(text)
	}
	must.Succeed(t, os.WriteFile(gate, nil, 0o600))
	lazy := server(t, "lazy", settings{
		"command":  shell(fmt.Sprintf("echo >>%s; until [ -e %s ]; do sleep 0.05; done; exec ./server", starts, gate)),
		"replicas": settings{"min": 0, "max": 2}, "idle": "1s", "start_timeout": "5m",
	})
	u.deploy("lazy", lazy)
	awaitApp(t, nodes[0], "lazy", "is cold", isCold)
	// On a slow machine a lull among the calls could otherwise stop an instance, and
	// the next calls start another.
	equal(t, "still cold", isCold(u.deploy("lazy", merged(lazy, settings{"idle": "5m"}))), true)
	must.Succeed(t, os.Remove(gate))
	before := started()

	impatient, leave := context.WithCancel(t.Context())
	first := goCall(nodes[1], "lazy", under(impatient))
	must.Eventually(t, "the first call has started it", func() bool { return started() > before })
	leave()
	receive(t, "the caller that left", first)
	decided := func() (sum int) {
		for _, n := range nodes {
			sum += metric(t, n, "decisions_total")
		}
		return sum
	}
	earlier, replies := decided(), make([]<-chan reply, 300)
	for i := range replies {
		replies[i] = goCall(nodes[i%len(nodes)], "lazy")
	}
	must.Eventually(t, "the calls have arrived", func() bool { return decided() >= earlier+len(replies) })
	equal(t, "starts while the calls wait", started()-before, 1)
	must.Succeed(t, os.WriteFile(gate, nil, 0o600))
	for i, done := range replies {
		if r := receive(t, "a cold call", done); !r.good() {
			t.Fatalf("%v\n%+v", r, explain(t, nodes[i%len(nodes)], r))
		}
	}
	if n := started() - before; n > 2 {
		t.Errorf("%d instances were started, with a max of 2", n)
	}
	u.succeeds("kill", "lazy")
}

func TestManyFunctionsWithLongLabels(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 3)
	url, functions := serveHandlers(t, "outside"), make([]settings, 500)
	name := func(i int) string { return fmt.Sprintf("f%062d", i) }
	for i := range functions {
		labels := settings{}
		for _, key := range []string{"a", "b", "c", "d"} {
			labels[strings.Repeat(key, 200)] = strings.Repeat("v", 250)
		}
		functions[i] = settings{"name": name(i), "url": url, "labels": labels}
	}
	equal(t, "ready instances", len(places(c.as(t, nodes[0]).deploy("many", functions...), "ready")), len(functions))
	c.add(host())
	c.await()
	for _, n := range c.Nodes {
		for _, i := range []int{0, 250, 499} {
			call(n, name(i)).ok(t)
		}
	}
	c.as(t, c.Nodes[3]).succeeds("kill", "many")
}

func otherArch() string {
	if runtime.GOARCH == "arm" {
		return "amd64"
	}
	return "arm"
}

func TestWhatDoesNotFitIsPendingUntilItDoes(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1, settings{"memory": "100MiB"})
	u := c.as(t, nodes[0])
	reasons := []string{"free", `label "zone=attic"`, "architecture", "no node has Docker"}
	contains(t, u.fails("deploy", u.manifest("picky",
		script("large", "echo large", settings{"memory": "200MiB"}),
		script("labelled", "echo labelled", needing("zone", "attic")),
		script("foreign", "true", settings{"arch": []string{otherArch()}}),
		settings{"name": "boxed", "image": "127.0.0.1:1/none:1"},
	)), reasons...)
	contains(t, u.succeeds("apps", "picky"), reasons...)
	equal(t, "events about it", len(u.events("picky", "pending")), len(reasons))
	equal(t, "status of a call", call(nodes[0], "large").status, http.StatusServiceUnavailable)

	c.add(host(settings{"labels": settings{"zone": "attic"}}))
	app := awaitApp(t, nodes[0], "picky", "is placed in part", func(a adminapi.App) bool { return len(places(a, "ready")) == 2 })
	equal(t, "hosts", fmt.Sprint(places(app, "ready")), "[n1 n1]")
	answers(t, "large", "large", nodes[0])
	answers(t, "labelled", "labelled", nodes[0])
}

func TestSimultaneousDeploysOverbookNoNode(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 3, settings{"memory": "250MiB"})
	var group sync.WaitGroup
	for i := range 9 {
		u, name := c.as(t, nodes[i%3]), fmt.Sprint("rival", i)
		path := u.manifest(name, script(name, "true", settings{"memory": "100MiB"}))
		group.Go(func() { equal(t, "exit status", u.run("", "deploy", "--no-wait", path).status, 0) })
	}
	group.Wait()
	u := c.as(t, nodes[0])
	full := func() bool {
		var list []adminapi.Node
		u.json(&list, "nodes")
		for _, n := range list {
			if len(n.Instances) > 2 || n.FreeBytes < 0 {
				t.Fatalf("overbooked: %+v", n)
			}
		}
		return !slices.ContainsFunc(list, func(n adminapi.Node) bool { return len(n.Instances) < 2 })
	}
	var apps []adminapi.App
	must.Eventually(t, "six apps run and three are pending", func() bool {
		apps = nil
		u.json(&apps, "apps")
		return full() && len(apps) == 9 && len(slices.DeleteFunc(slices.Clone(apps), func(a adminapi.App) bool { return a.Settled })) == 3
	})

	// The room that one app leaves goes to another, whoever owns that.
	u.succeeds("kill", apps[slices.IndexFunc(apps, func(a adminapi.App) bool { return a.Settled })].Name)
	must.Eventually(t, "the room is taken", full)
}

func TestNodeBelowItsReserveIsRelieved(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1, settings{"memory": "300MiB", "memory_reserve": "150MiB"})
	size := settings{"memory": "100MiB"}
	c.as(t, nodes[0]).deploy("heavy", server(t, "one", size), server(t, "two", size))
	flow := startCalls(t, 1, nodes, func(n *node) reply {
		if r := call(n, "one"); !r.good() {
			return r
		}
		return call(n, "two")
	})
	c.add(host())
	awaitApp(t, nodes[0], "heavy", "is spread", func(a adminapi.App) bool {
		return a.Settled && slices.Equal(slices.Sorted(slices.Values(places(a, "ready"))), []string{"n0", "n1"})
	})
	flow.pass(10)
	contains(t, strings.Join(c.as(t, nodes[0]).events("heavy", "run"), "\n"), "short of memory")
}
