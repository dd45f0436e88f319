package e2e_test

import (
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// shipped is a function that answers with a file that came with it.
func shipped(t *testing.T, name, text string, more ...settings) settings {
	return merged(script(name, "cat text", settings{"files": folder(t, "text", text)}), more...)
}

func TestAppOutlivesTheNodeThatTookOwnedAndRanIt(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(), host(), host(), host(), host(settings{"memory": "2GiB"}))
	victim, rest := nodes[4], nodes[:4]
	var ids []string
	for _, n := range nodes {
		ids = append(ids, sees(t, n, n).ID)
	}
	name := "a"
	for i := 0; placement.Owner(name, ids) != ids[4]; i++ {
		name = "a" + strconv.Itoa(i)
	}
	u := c.as(t, victim)
	u.succeeds("drain", "n0")
	app := u.deploy(name, shipped(t, "text", "still here"))
	equal(t, "owner", app.Owner, victim.Name)
	equal(t, "host", c.home(t, app).Name, victim.Name)
	answers(t, "text", "still here", nodes...)

	victim.Kill()
	killed := time.Now()
	app = awaitApp(t, rest[0], name, "is whole", func(a adminapi.App) bool { return a.Settled && a.Functions[0].Ready == 1 })
	if took := time.Since(killed); took > 30*time.Second {
		t.Errorf("healing took %s", took)
	}
	if c.home(t, app) == nodes[0] {
		t.Error("the drained node was given the instance")
	}
	for _, n := range rest {
		must.Eventually(t, n.Name+" has given up on the dead node", func() bool { return sees(t, n, victim).State != "alive" })
	}
	answers(t, "text", "still here", rest...)
}

func TestFilesAreSpreadBeforeADeployIsAcknowledged(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 2)
	u := c.as(t, nodes[0])
	u.succeeds("deploy", "--no-wait", u.manifest("bulky", script("weigh", "wc -c <load", settings{"files": folder(t, "load", string(noise(32<<20)))})))
	nodes[0].Kill()
	awaitSettled(t, nodes[1], "bulky")
	answers(t, "weigh", strconv.Itoa(32<<20), nodes[1])
}

func TestCallsWaitForAHostThatStalls(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(settings{"memory": "1MiB"}), host())
	entry, worker := nodes[0], nodes[1]
	c.as(t, entry).deploy("slow", script("slow", "echo done"))
	must.Eventually(t, "the host's instance is known", func() bool { return slices.Contains(sees(t, entry, worker).Functions, "slow") })
	worker.Signal(syscall.SIGSTOP)
	first := goCall(entry, "slow")
	must.Eventually(t, "the host is missed", func() bool { return sees(t, entry, worker).State != "alive" })
	decisions := metric(t, entry, "decisions_total")
	second := goCall(entry, "slow")
	must.Eventually(t, "the call has arrived", func() bool { return metric(t, entry, "decisions_total") > decisions })
	worker.Signal(syscall.SIGCONT)
	receive(t, "the call that was sent", first).ok(t)
	receive(t, "the call that was held", second).ok(t)
}

func TestAppIsRestoredAfterARestartThatGossipMisses(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(), host(settings{"labels": settings{"role": "worker"}}))
	ids := []string{sees(t, nodes[0], nodes[0]).ID, sees(t, nodes[1], nodes[1]).ID}
	name := "a"
	for placement.Owner(name, ids) != ids[0] {
		name += "a"
	}
	c.as(t, nodes[0]).deploy(name, shipped(t, "text", "back", needing("role", "worker")))
	nodes[1].Kill()
	c.start(nodes[1])
	awaitSettled(t, nodes[1], name)
	must.Eventually(t, "it answers again", func() bool { return call(nodes[0], "text").good() })
}

func TestAppsSurviveARestartOfEveryNode(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 3, isolated())
	u, sleeper := c.as(t, nodes[0]), nodes[2]
	u.deploy("kept", shipped(t, "kept", "kept", settings{"replicas": 2}))
	u.deploy("doomed", shipped(t, "doomed", "doomed", settings{"replicas": 3}))
	answers(t, "doomed", "doomed", nodes...)
	stop(t, sleeper.Process)
	u.succeeds("kill", "doomed")
	nodes[1].Kill()
	// No other node can have heard of this one.
	u.succeeds("deploy", "--no-wait", u.manifest("last", shipped(t, "last", "last")))
	nodes[0].Kill()

	// The node that slept through the kill comes first, and runs the app again.
	c.start(sleeper)
	must.Eventually(t, "the sleeper runs what it remembers", func() bool { return call(sleeper, "doomed").good() })
	c.start(nodes[1])
	c.start(nodes[0])
	c.await()
	for _, n := range nodes {
		awaitApp(t, n, "doomed", "is gone", func(a adminapi.App) bool { return a.Settled && a.Status == "exited" })
		awaitApp(t, n, "kept", "is whole", func(a adminapi.App) bool { return a.Settled && len(places(a, "ready")) == 2 })
		awaitSettled(t, n, "last")
	}
	for _, n := range nodes {
		must.Eventually(t, "the killed app is unknown", func() bool { return call(n, "doomed").status == http.StatusNotFound })
		call(n, "doomed").fails(t, http.StatusNotFound, httperr.UnknownFunction)
		var apps []adminapi.App
		c.as(t, n).json(&apps, "apps")
		if len(apps) != 2 || slices.ContainsFunc(apps, func(a adminapi.App) bool { return a.Name == "doomed" }) {
			t.Errorf("%s lists %+v", n.Name, apps)
		}
	}
	answers(t, "kept", "kept", nodes...)
	answers(t, "last", "last", nodes...)
}
