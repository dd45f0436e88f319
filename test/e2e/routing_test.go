package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/learner"
)

func setPolicy(t *testing.T, n *node, policy string) {
	t.Helper()
	must.Succeed(t, n.Admin.Do(t.Context(), http.MethodPatch, adminapi.PolicyPath, adminapi.RoutingChange{Policy: &policy}, nil))
}

func TestSlotsAndQueueAreBounded(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, noFunctions(), settings{"slots": 2, "queue": 3})
	worker := nodes[1]
	bothWays(t, nodes[0], worker, func(t *testing.T, n *node) {
		g := newGate(t)
		var calls []<-chan reply
		for range 5 {
			calls = append(calls, goCall(n, "work", g.option))
		}
		awaitMetric(t, worker, "queued_calls", 3)
		receive(t, "the first call", g.arrived)
		receive(t, "the second call", g.arrived)
		r := call(n, "work")
		r.fails(t, http.StatusServiceUnavailable, httperr.Rejected)
		equal(t, "action", r.action(), "reject")
		equal(t, "calls beyond the slots", len(g.arrived), 0)
		g.open()
		for _, done := range calls {
			receive(t, "a queued call", done).ok(t)
		}
		awaitMetric(t, worker, "running_calls", 0)
	})
}

func TestEachActionIsTaken(t *testing.T) {
	t.Parallel()
	tiny := settings{"slots": 1, "queue": 0, "policy": "local"}
	_, nodes := form(t, tiny, tiny)
	n := nodes[0]
	took := func(r reply) string { return r.action() + " " + r.node() }
	equal(t, "local", took(call(n, "work").ok(t)), "local n0")
	setPolicy(t, n, "forward")
	equal(t, "forward", took(call(n, "work").ok(t)), "forward n1")

	setPolicy(t, n, "local")
	awaitMetric(t, n, "running_calls", 0)
	newGate(t).hold(t, n, "work")
	r := call(n, "work")
	r.fails(t, http.StatusServiceUnavailable, httperr.Rejected)
	equal(t, "reject", took(r), "reject ")

	setPolicy(t, n, "power-of-n")
	// A call does not wait long for a probe, so a stall may cost a try.
	must.Eventually(t, "a probe finds the idle peer", func() bool { return took(call(n, "work")) == "probe n1" })
	for _, action := range []string{"local", "forward", "probe"} {
		if metric(t, n, "decisions_total", fmt.Sprintf("action=%q", action)) == 0 {
			t.Errorf("no %s decision was counted", action)
		}
	}
	if metric(t, n, "rejections_total") == 0 {
		t.Error("no rejection was counted")
	}
}

func TestRefusalLeadsToANewDecision(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, settings{"policy": "forward"}, settings{"slots": 1, "queue": 0, "policy": "local"})
	newGate(t).hold(t, nodes[1], "work")
	small, large := noise(100), noise(8<<20)
	for _, c := range []struct {
		data   []byte
		upload option
	}{{small, body(small)}, {large, body(large)}, {large, stream(bytes.NewReader(large), -1)}} {
		r := call(nodes[0], "work", c.upload)
		r.carried(t, c.data)
		var steps []string
		for _, d := range explain(t, nodes[0], r).Decisions {
			steps = append(steps, d.Action+" "+d.Result)
		}
		equal(t, "decisions", fmt.Sprint(steps), "[forward refused local started]")
	}
	awaitMetric(t, nodes[1], "peer_calls_total", 3, `result="refused"`)
}

func TestOnlyIdempotentCallsAreSentAgain(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, nil, nil)
	n := nodes[0]
	for _, policy := range []string{"local", "forward"} {
		setPolicy(t, n, policy)
		var runs atomic.Int64
		breaksOnce := servedBy(func(w http.ResponseWriter, r *http.Request) {
			data, _ := io.ReadAll(r.Body)
			if runs.Add(1) == 1 {
				hangUp(w, r)
			}
			_, _ = w.Write(data)
		})
		equal(t, "reply", call(n, "again", breaksOnce, body([]byte("kept"))).ok(t).body, "kept")
		equal(t, "runs of an idempotent call", runs.Swap(0), 2)
		call(n, "work", breaksOnce, body([]byte("kept"))).fails(t, http.StatusBadGateway, httperr.FunctionFailed)
		equal(t, "runs of another", runs.Swap(0), 1)
		// A large body is not held, so it cannot be sent again.
		call(n, "again", breaksOnce, body(noise(1<<20))).fails(t, http.StatusBadGateway, httperr.FunctionFailed)
		equal(t, "runs with a large body", runs.Swap(0), 1)
	}
}

func TestEveryPolicyServesCalls(t *testing.T) {
	t.Parallel()
	roomy := settings{"slots": 2}
	_, nodes := form(t, roomy, roomy, noFunctions())
	for _, policy := range learner.Names() {
		t.Run(policy, func(t *testing.T) {
			for _, n := range nodes {
				setPolicy(t, n, policy)
			}
			flow := startTraffic(t, 6, nodes[0], nodes[0], nodes[2])
			flow.pass(60)
			flow.stop()
			ran := map[string]int{}
			for range 4 {
				ran[call(nodes[0], "work").ok(t).node()]++
			}
			if want, fixed := map[string]int{"local": 4, "round-robin": 2, "forward": 0}[policy]; fixed {
				equal(t, "calls kept", ran["n0"], want)
			}
		})
	}
}

func TestLightLoadIsNeverRejected(t *testing.T) {
	t.Parallel()
	same := settings{"task_types": []settings{{"name": "lenient", "deadline": "1ms"}, {"name": "strict", "deadline": "1ms", "late": "reject"}}}
	_, nodes := form(t, same, same, settings{"task_types": same["task_types"], "functions": []settings{}})
	flow := startTraffic(t, 3, nodes...) // Each call takes ten times its deadline.
	flow.pass(300)
	flow.stop()
	for _, n := range nodes {
		var r reply
		must.Eventually(t, "a hopeless strict call is rejected", func() bool {
			r = call(n, "work", header("X-Dunlin-Task-Type", "strict"), taking(10*time.Millisecond))
			return !r.good()
		})
		r.fails(t, http.StatusServiceUnavailable, httperr.Rejected, "deadline of 1ms")
		call(n, "work", header("X-Dunlin-Task-Type", "strict"), header("X-Dunlin-Deadline", "1m")).ok(t)
	}
}

func TestPeerThatFailsFastLosesItsTraffic(t *testing.T) {
	t.Parallel()
	worker := settings{"slots": 2}
	_, nodes := form(t, noFunctions(), worker, worker, worker)
	var broken atomic.Bool
	work := servedBy(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() && r.Header.Get(instanceHeader) == "n1" {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		time.Sleep(20 * time.Millisecond)
	})
	// The other two cannot hold six calls at once, so n1 always looks inviting.
	share := func() float64 {
		const callers, each = 6, 40
		var group sync.WaitGroup
		var there atomic.Int64
		for range callers {
			group.Go(func() {
				for range each {
					if call(nodes[0], "work", work, header("X-Dunlin-Deadline", "2s")).node() == "n1" {
						there.Add(1)
					}
				}
			})
		}
		group.Wait()
		return float64(there.Load()) / (callers * each)
	}
	must.Eventually(t, "the peer has its share", func() bool { return share() > 0.15 })
	broken.Store(true)
	share() // It takes some failures to notice.
	if got := (share() + share()) / 2; got >= 0.05 {
		t.Errorf("the failing peer gets %.1f%% of the calls", 100*got)
	}
	broken.Store(false)
	must.Eventually(t, "the mended peer has its share again", func() bool { return share() > 0.15 })
}
