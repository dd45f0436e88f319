package callsim

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func contention(name string) *workload.Workload {
	return must.Get(workload.LoadScenario("../../../test/scenarios/contention/" + name + ".json")).Workload()
}

// watch plays the workload under learn, and calls look after each event.
func watch(t *testing.T, w *workload.Workload, seed uint64, look func(*world)) float64 {
	t.Helper()
	world := newWorld(t.Context(), Config{Workload: w, Setting: must.Get(ParseSetting("learn")), Seed: seed})
	world.afterEvent = func() { look(world) }
	if world.play(); world.err != nil {
		t.Fatal(world.err)
	}
	return float64(world.recorder.Run().OnTime)
}

func (n *node) limit() scheduler.Limit { return n.sched.Limit(n.functions[0]) }

func TestCoresAndWorkersBoundWhatANodeServes(t *testing.T) {
	for _, c := range []struct{ node, taskType object }{
		{object{"cores": 2}, object{"service_ms": 150, "cpu_ms": 100}},
		{object{"workers": 2}, object{"service_ms": 100}},
	} {
		c.node["rates"], c.taskType["deadline_ms"] = []float64{50}, 1000
		if got := play(t, invent(t, 200, []object{c.taskType}, []object{c.node}), "learn").OnTime; got < 0.37 || got > 0.41 {
			t.Errorf("%v: %.3f of 50 calls a second were served, want 20", c.node, got)
		}
	}
}

func TestAFunctionThatOnlyWaitsIsNotHeldBack(t *testing.T) {
	for _, name := range []string{"waiting", "slow-database", "creeping-slowdown"} {
		for seed := range uint64(4) {
			if got := watch(t, contention(name), seed, func(*world) {}); got < 0.99 {
				t.Errorf("%s, seed %d: %.3f on time", name, seed, got)
			}
		}
	}
}

func TestFindingALimitCostsLittleMoreThanBeingToldIt(t *testing.T) {
	for name, slots := range map[string]int{"cpu-surge": 2, "half-and-half": 5, "worker-pools": 0, "pools-of-one": 0} {
		told := contention(name)
		for i := range told.Nodes {
			told.Nodes[i].Slots = max(slots, told.Nodes[i].Workers)
		}
		var loss float64
		for seed := range uint64(4) {
			loss += (watch(t, told, seed, func(*world) {}) - watch(t, contention(name), seed, func(*world) {})) / 4
		}
		if loss > 0.015 {
			t.Errorf("%s: it cost %.1f points", name, 100*loss)
		}
	}
	for _, name := range []string{"skewed", "mixed-hardware", "slow-nodes", "overload"} {
		s := must.Get(workload.LoadScenario("../../../test/scenarios/" + name + ".json"))
		if err := s.Compress(30 * time.Second); err != nil {
			t.Fatal(err)
		}
		told := play(t, s.Workload(), "learn").OnTime
		if s.HideSlots(); play(t, s.Workload(), "learn").OnTime < told-0.02 {
			t.Errorf("%s: hiding the slots cost over 2 points of %.3f", name, told)
		}
	}
}

func TestALimitFollowsAPoolThatChanges(t *testing.T) {
	pools := []int{4, 12, 3, 1}
	const each = 6 * time.Second
	for seed := range uint64(4) {
		w := invent(t, 24, []object{{"service_ms": 50, "cv": 0.2, "deadline_ms": 400}}, []object{{"workers": pools[0], "rates": []float64{300}}})
		var right, all, last time.Duration
		watch(t, w, seed, func(w *world) {
			n, passed := w.nodes[0], w.now-last
			n.Workers, last = pools[min(int(w.now/each), len(pools)-1)], w.now
			if w.now%each < 2*time.Second {
				return
			}
			if l := n.limit(); l.Cause == scheduler.ByWorkers && l.Calls >= n.Workers*9/10 && l.Calls <= n.Workers*5/4 {
				right += passed
			}
			all += passed
		})
		if right < all*9/10 {
			t.Errorf("seed %d: from 2 s after each change, the limit was right for %v of %v", seed, right, all)
		}
	}
}

// Behind a URL the node cannot see the CPU, only what sharing it does to calls.
func TestSlowdownAloneShowsSharedCores(t *testing.T) {
	w := contention("cpu-surge")
	var during scheduler.Limit
	got := watch(t, w, 1, func(w *world) {
		n := w.nodes[0]
		n.sched.SetCores(64)
		if w.now < 12*time.Second {
			during = n.limit()
		}
	})
	if got < 0.7 || during.Cause != scheduler.BySlowdown || during.Calls > 5 {
		t.Errorf("%.3f on time, with the limit %+v", got, during)
	}
}

func TestWaitingCallsPassComputingOnesOnAHundredNodes(t *testing.T) {
	must.HaveTime(t)
	w := contention("hundred-mixed-work")
	learned := play(t, w, "learn")
	if api := learned.Types[1].OnTime; api < 0.99 || learned.OnTime <= play(t, w, "power-of-n:queue=2").OnTime {
		t.Errorf("learn had %.3f on time, and %.3f of the calls that only wait", learned.OnTime, api)
	}
}

// Task types that differ in both length and spread must not pass for a pool.
func TestMixedCallsShowNoLimitBelowTrueSlots(t *testing.T) {
	watch(t, standard("untuned/four-types-overload", 20*time.Second), 1, func(w *world) {
		if n := w.nodes[w.agenda.count%uint64(len(w.nodes))]; n.limit().Cause != scheduler.BySlots {
			t.Fatalf("at %v, %s with %d slots has the limit %+v", w.now, n.id, n.Slots, n.limit())
		}
	})
}
