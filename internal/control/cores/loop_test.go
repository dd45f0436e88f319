package cores

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// busy is a second in which ten calls of 20 ms each took the given time.
func busy(latency time.Duration) Window {
	return Window{Length: time.Second, Active: 10, Completed: 10, Latency: latency, CPU: 200 * time.Millisecond, Throttled: time.Millisecond}
}

func settled(goal Goal) *Loop {
	l := new(Loop)
	l.SetGoal(goal)
	for range 3 {
		l.Measure(busy(goal.SLA / 2))
		Allocate(40, []*Loop{l})
	}
	return l
}

var usual = Goal{SLA: 200 * time.Millisecond, Min: 1, Max: 40}

func TestFirstCallsDoNotCrawl(t *testing.T) {
	l := new(Loop)
	l.SetGoal(usual)
	expect := func(what string, want Tenths) {
		t.Helper()
		if Allocate(40, []*Loop{l}); l.Quota() != want || l.Limit() != 40 {
			t.Errorf("%s: the quota is %d and the limit %d, want %d and 40", what, l.Quota(), l.Limit(), want)
		}
	}
	expect("before any call", 40)
	l.Measure(busy(20 * time.Millisecond))
	expect("once measured", 4)
	l.Measure(Window{Length: time.Second})
	expect("after one quiet second", 4)
	l.Measure(Window{Length: restAfter})
	expect("at rest", 1)
	l.Watch(Backlog{Calls: 1})
	expect("at the next call", 10)
	l.Watch(Backlog{Calls: 12})
	expect("with a backlog", 20)
}

func TestHurryTakesOnlyWhatIsSpareAndEndsWithThePeriod(t *testing.T) {
	hurried, other := settled(usual), settled(usual)
	loops := []*Loop{hurried, other}
	hurried.Watch(Backlog{Calls: 1, Pressure: 1})
	if Allocate(20, loops); hurried.Quota() != 16 || other.Quota() != 4 {
		t.Errorf("the quotas are %d and %d", hurried.Quota(), other.Quota())
	}
	slow := busy(time.Second)
	slow.Throttled = 0
	hurried.Measure(slow)
	if Allocate(20, loops); hurried.Quota() != 4 {
		t.Errorf("it was slow without being throttled, and has %d", hurried.Quota())
	}
}

func TestGPUCallsMoveTheCPUsTarget(t *testing.T) {
	for _, c := range []struct {
		onGPU   int
		latency time.Duration
		want    float64
	}{{0, 0, 0.2}, {10, 50 * time.Millisecond, 0.35}, {5, 300 * time.Millisecond, 0.15}, {10, time.Second, 0.1}} {
		w := busy(time.Second)
		if w.GPUCompleted, w.GPULatency = c.onGPU, c.latency; math.Abs(usual.allowance(w)-c.want) > 1e-9 {
			t.Errorf("%+v: got %v", c, usual.allowance(w))
		}
	}
}

func TestLoopWithoutAnSLAHoldsItsQuota(t *testing.T) {
	l := settled(usual)
	l.SetGoal(Goal{Min: 1, Max: 40})
	l.Measure(busy(time.Hour))
	l.Watch(Backlog{Calls: 1000})
	if Allocate(40, []*Loop{l}); l.Quota() != 4 {
		t.Errorf("the quota is %d", l.Quota())
	}
}

func TestQuotasKeepWithinTheirBoundsAndTheBudget(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		budget, loops := Tenths(1+rng.IntN(60)), make([]*Loop, 1+rng.IntN(8))
		for i := range loops {
			low := Tenths(1 + rng.IntN(5))
			loops[i] = settled(Goal{SLA: time.Duration(1+rng.IntN(500)) * time.Millisecond, Min: low, Max: low + Tenths(rng.IntN(40)), Law: Law(rng.IntN(2))})
		}
		for range 20 {
			l := loops[rng.IntN(len(loops))]
			l.Measure([]Window{{}, {Length: time.Minute}, {Active: 1}, busy(0), busy(time.Second)}[rng.IntN(5)])
			l.Watch(Backlog{Calls: rng.IntN(3) * rng.IntN(50), Age: time.Duration(rng.IntN(1e9)), Pressure: rng.Float64()})
			fits := Allocate(budget, loops)
			var total, least Tenths
			for _, l := range loops {
				if l.Quota() < l.goal.Min || l.Quota() > l.Limit() || l.Limit() > l.goal.Max {
					t.Fatalf("seed %d: %+v", seed, l)
				}
				if !l.Resting() {
					total, least = total+l.Quota(), least+l.goal.Min
				}
			}
			if total > max(budget, least) || fits != (least <= budget) {
				t.Fatalf("seed %d: %d of %d, with minimums of %d", seed, total, budget, least)
			}
		}
	}
}
