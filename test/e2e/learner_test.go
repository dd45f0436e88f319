package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func awaitLearner(t *testing.T, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		must.Succeed(t, n.AwaitLearner(patience(t)))
	}
}

// The nodes' own policy is local and the learner's is forward, so each reply
// shows who decided.
func TestLearnerDecidesAndMayFail(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	same := settings{"policy": "local", "learner": address, "learner_timeout": "1s"}
	c, nodes := form(t, same, same, same)
	actions := func(want string) {
		t.Helper()
		began := time.Now()
		for _, n := range nodes {
			must.Eventually(t, "the action at "+n.Name+" is "+want, func() bool { return call(n, "work").ok(t).action() == want })
		}
		t.Logf("%s everywhere after %v", want, time.Since(began).Round(time.Millisecond))
	}
	flow := startTraffic(t, 3, nodes...)
	actions("local") // The learner is not there yet.
	learner := c.learner(address, "--policy", "forward")
	actions("forward")

	learner.Kill()
	actions("local")
	flow.pass(30)
	learner = c.learner(address, "--policy", "forward")
	actions("forward")

	learner.Signal(syscall.SIGSTOP)
	actions("local")
	flow.pass(30)
	learner.Signal(syscall.SIGCONT)
	actions("forward")
	flow.stop()
	for _, n := range nodes {
		if metric(t, n, "learner_fallbacks_total", `reason="down"`) == 0 || metric(t, n, "learner_fallbacks_total", `reason="late"`) == 0 {
			t.Errorf("%s did not count both kinds of fallback", n.Name)
		}
		awaitMetric(t, n, "learner_up", 1)
	}
}

func TestOneLearnerServesManyNodesAndKeepsWhatItLearned(t *testing.T) {
	t.Parallel()
	c, address := newCluster(t), freeAddress(t)
	learner := c.learner(address)
	for _, own := range []settings{{}, noFunctions(), noFunctions()} {
		own["learner"], own["policy"] = address, "local"
		c.add(own)
		c.await()
	}
	awaitLearner(t, c.Nodes...)
	n := c.Nodes[1]
	cold := exported(t, n)
	train(t, n)
	equal(t, "the state of a node that had no calls", exported(t, c.Nodes[2]), cold)
	for _, n := range c.Nodes {
		equal(t, "decided by", explain(t, n, call(n, "prompt").ok(t)).Decisions[0].By, "plug-in")
		equal(t, "decisions of the node's own", metric(t, n, "decisions_total", `source="policy"`), 0)
	}

	// Outcomes travel in the background, but ahead of any later question.
	newGate(t).hold(t, n, "prompt")
	learned := exported(t, n)
	stop(t, learner)
	awaitMetric(t, n, "learner_up", 0)
	c.learner(address)
	awaitLearner(t, n)
	equal(t, "learned state", exported(t, n), learned)
}

func startPythonPlugin(c *cluster, address string) *localcluster.Process {
	const python = "/usr/bin/python3"
	t := c.t
	if out, err := exec.Command(python, "-c", "import grpc, grpc_tools.protoc").CombinedOutput(); err != nil {
		dockertest.Unavailable(t, fmt.Sprintf("%s needs python3-grpcio and python3-grpc-tools: %v\n%s", python, err, out))
	}
	script, err := filepath.Abs("../../deploy/python-policy/policy.py")
	must.Succeed(t, err)
	p, err := c.Spawn("python", nil, python, "-B", script, "--listen", address)
	must.Succeed(t, err)
	awaitLog(t, p, "serving policy")
	return p
}

func TestPythonPluginRoutesLiveCalls(t *testing.T) {
	t.Parallel()
	c, address := newCluster(t), freeAddress(t)
	plugin := startPythonPlugin(c, address)
	for range 2 {
		c.add(settings{"learner": address, "policy": "local", "slots": 2})
		c.await()
	}
	awaitLearner(t, c.Nodes...)
	n := c.Nodes[0]
	cold := exported(t, n)
	flow := startTraffic(t, 4, n)
	flow.pass(100)
	must.Eventually(t, "the plug-in has used the peer", func() bool { return metric(t, c.Nodes[1], "peer_calls_total") > 0 })
	equal(t, "fallbacks", metric(t, n, "learner_fallbacks_total"), 0)
	equal(t, "decisions of the node's own", metric(t, n, "decisions_total", `source="policy"`), 0)
	if exported(t, n) == cold {
		t.Error("the plug-in has learned nothing")
	}
	contains(t, c.as(t, n).succeeds("policy"), "python-bandit, connected")
	c.as(t, n).succeeds("learner", "check", address, "--learner-timeout", ample.String())
	stop(t, plugin)
	flow.pass(20)
}
