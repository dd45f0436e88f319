package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	docker "github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// controlling is a node that sets real quotas, and measures often.
func controlling(t *testing.T, functions ...settings) settings {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		dockertest.Unavailable(t, "this test needs root on Linux")
	}
	if _, err := os.Stat("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"); err != nil {
		t.Skip("on cgroup v2 a node must be alone in its cgroup, which a test's child is not")
	}
	return host(settings{"cgroups": "auto", "cores": 1, "cores_interval": "200ms", "functions": append([]settings{}, functions...)})
}

// burner is a function whose calls take ?ms=N of CPU.
func burner(name string, more ...settings) settings {
	return merged(settings{"name": name, "command": []string{binary, "sample", "burn"}}, more...)
}

func awaitCores(t *testing.T, n *node, function, what string, holds func(adminapi.InstanceCores) bool) (found adminapi.InstanceCores) {
	t.Helper()
	must.Eventually(t, function+" "+what, func() bool {
		var cores adminapi.Cores
		must.Succeed(t, n.Admin.Do(t.Context(), http.MethodGet, adminapi.CoresPath, nil, &cores))
		return slices.ContainsFunc(cores.Instances, func(i adminapi.InstanceCores) bool {
			found = i
			return i.Function == function && holds(i)
		})
	})
	return found
}

func inState(state string) func(adminapi.InstanceCores) bool {
	return func(i adminapi.InstanceCores) bool { return i.State == state }
}

func TestQuotasFollowTheSLA(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, merged(controlling(t,
		burner("light", settings{"sla": "2s"}),
		script("capped", `i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done`, settings{"cores": settings{"max": "150m"}}),
	), settings{"quota_period": "20ms"}))
	n, u := nodes[0], c.as(t, nodes[0])

	// A lightly loaded function gets a small quota, and still loses no call.
	awaitCores(t, n, "light", "has a small quota", func(i adminapi.InstanceCores) bool {
		call(n, "light?ms=10").ok(t)
		return i.Quota > 0 && i.Quota < 0.9 && i.ThrottledSeconds > 0
	})
	capped := awaitCores(t, n, "capped", "is throttled", func(i adminapi.InstanceCores) bool {
		call(n, "capped").ok(t)
		return i.ThrottledSeconds > 0
	})
	equal(t, "the fixed quota", capped.Quota, 0.15)
	contains(t, u.succeeds("top"), "THROTTLED", "light", "2000ms", "fixed", "0.15")

	// A new SLA acts on the instance that runs.
	u.deploy("app", burner("deployed"))
	before := awaitCores(t, n, "deployed", "has no quota", inState(adminapi.CoresFree))
	u.deploy("app", burner("deployed", settings{"sla": "1s"}))
	after := awaitCores(t, n, "deployed", "has a quota", func(i adminapi.InstanceCores) bool { return i.Quota > 0 })
	if after.SLAMS != 1000 || after.CPUSeconds < before.CPUSeconds {
		t.Errorf("it went from %+v to %+v", before, after)
	}
	u.deploy("app", burner("deployed"))
	awaitCores(t, n, "deployed", "has none again", inState(adminapi.CoresFree))

	awaitCores(t, n, "light", "rests", func(i adminapi.InstanceCores) bool { return i.State == adminapi.CoresResting && i.Quota == 0.1 })
	done := goCall(n, "light?ms=200")
	awaitCores(t, n, "light", "has a whole core", func(i adminapi.InstanceCores) bool { return i.Quota == 1 })
	receive(t, "the reply", done).ok(t)
	equal(t, "rejections", metric(t, n, "rejections_total"), 0)
	metrics, err := n.Metrics(t.Context())
	must.Succeed(t, err)
	if metrics.Sum("dunlin_function_throttled_seconds_total", `function="capped"`) <= 0 || metrics.Sum("dunlin_cores_budget") != 1 {
		t.Errorf("the metrics are %v", metrics)
	}
}

func TestCallsLeaveAFunctionAtItsCoreLimit(t *testing.T) {
	t.Parallel()
	work := settings{"sla": "1s"}
	_, nodes := form(t, controlling(t, burner("burn", work, settings{"cores": settings{"max": 0.2}})), controlling(t, burner("burn", work)))
	entry := nodes[0]
	awaitCores(t, entry, "burn", "has its limit", func(i adminapi.InstanceCores) bool { return i.Limit == 0.2 })
	// It has slots to spare, but eight calls at once would take 1.6 s there.
	var away atomic.Int64
	calls := startCalls(t, 8, nodes[:1], func(n *node) reply {
		r := call(n, "burn?ms=40")
		// On a starved machine the peer too is late, and a refusal is right.
		for end := time.Now().Add(ample); r.status == http.StatusServiceUnavailable && time.Now().Before(end); {
			time.Sleep(50 * time.Millisecond)
			r = call(n, "burn?ms=40")
		}
		if r.node() == nodes[1].Name {
			away.Add(1)
		}
		return r
	})
	must.Eventually(t, "calls go to the peer", func() bool { return away.Load() >= 20 })
	calls.stop()
	awaitCores(t, entry, "burn", "is throttled at its limit", func(i adminapi.InstanceCores) bool { return i.ThrottledSeconds > 0 && i.Quota <= 0.2 })
}

func TestContainerGetsAQuotaAgainAfterACrash(t *testing.T) {
	t.Parallel()
	image := dockertest.NewRegistry(t).Push(t, dockertest.Image{})
	c, nodes := form(t, host(settings{"docker": "auto", "cores_interval": "200ms"}))
	n := nodes[0]
	c.as(t, n).deploy("box", settings{"name": "box", "image": image, "sla": "30s", "cores": settings{"max": 0.7}})
	controlled := func(i adminapi.InstanceCores) bool { return i.Quota > 0 && i.Quota < 0.7 }
	awaitCores(t, n, "box", "is controlled", func(i adminapi.InstanceCores) bool {
		call(n, "box").ok(t)
		time.Sleep(20 * time.Millisecond)
		return controlled(i)
	})
	crashed, engine := dockertest.Containers(t, image)[0].ID, dockertest.Require(t)
	call(n, "box/crash")
	awaitApp(t, n, "box", "has restarted", func(a adminapi.App) bool { return a.Settled && a.Functions[0].Instances[0].Failures > 0 })
	must.Eventually(t, "the new container has a quota", func() bool {
		found, err := engine.ContainerInspect(t.Context(), dockertest.Containers(t, image)[0].ID, docker.ContainerInspectOptions{})
		must.Succeed(t, err)
		return found.Container.ID != crashed && found.Container.HostConfig.CPUQuota > 0
	})
	awaitCores(t, n, "box", "is controlled again", controlled)
}

// A node that is starved of CPU stops answering gossip, and is then taken for dead. This
// runs alone, so that only the node's own functions compete with it.
func TestSaturatedFunctionsLeaveTheNodeAlive(t *testing.T) {
	// Only the debug log tells of a suspicion.
	talkative := merged(controlling(t), settings{"log_level": "debug"})
	c, nodes := form(t, talkative, talkative)
	u := c.as(t, nodes[0])
	home := c.home(t, u.deploy("hog", script("hog", `for i in $(seq $HOGS); do while :; do :; done & done; sleep 4`,
		settings{"env": settings{"HOGS": strconv.Itoa(32 * runtime.NumCPU())}})))
	done := goCall(home, "hog")
	for len(done) == 0 {
		for i, n := range nodes {
			equal(t, fmt.Sprintf("the peer of %s", n.Name), sees(t, n, nodes[1-i]).State, "alive")
		}
		time.Sleep(100 * time.Millisecond)
	}
	receive(t, "the reply", done).ok(t)
	awaitCores(t, home, "hog", "has worked", func(i adminapi.InstanceCores) bool { return i.CPUSeconds > 0.2 })
	equal(t, "host", c.home(t, awaitSettled(t, nodes[0], "hog")).Name, home.Name)
	for _, n := range nodes {
		if log := n.Log(); strings.Contains(strings.ToLower(log), "suspect") {
			t.Errorf("%s suspected its peer:\n%s", n.Name, log)
		}
	}
}

func TestWithoutCgroupsTheNodeSaysSo(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, settings{"functions": []settings{burner("burn", settings{"sla": "1m"})}})
	u := c.as(t, nodes[0])
	awaitCores(t, nodes[0], "burn", "is not enforced", inState(adminapi.CoresUnenforced))
	call(nodes[0], "burn?ms=1").ok(t)
	contains(t, u.succeeds("top"), "unenforced", "dunlin doctor")

	doctor := []string{"doctor", "--cgroups", "off", "--docker", "off", "--isolation", "off", "--cluster-key-file", c.KeyFile}
	contains(t, u.succeeds(append(doctor, "--function-user", "root")...),
		"CPU quotas", "the cgroups setting is off", "fix: set it to auto", "images cannot be run", "can read its keys", "GPUs")
	if os.Geteuid() == 0 {
		contains(t, u.succeeds(doctor...), "nobody, who cannot read")
		must.Succeed(t, os.Chmod(c.Dir, 0o755))
		must.Succeed(t, os.Chmod(c.KeyFile, 0o644))
		contains(t, u.succeeds(append(doctor, "--json")...), "who can read "+c.KeyFile, "chmod 600")
	}
}
