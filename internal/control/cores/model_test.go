package cores

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// model is one instance on a machine with two CPUs and two slots, under the
// kernel's bandwidth control, with Poisson arrivals.
type model struct {
	work, wait time.Duration // of a call: on the CPU, and then off it
	goal       Goal
	loads      []float64 // in cores, a minute each
	seed       uint64
	fixed      float64 // a quota in place of the loop's
}

type outcome struct {
	latencies []time.Duration
	missed    int
	quotas    []Tenths // each second
	mean      float64  // cores
}

func (m model) run() (o outcome) {
	const tick, quotaPeriod, slots = 2 * time.Millisecond, 100 * time.Millisecond, 2
	type call struct{ arrived, work, wait time.Duration }
	var (
		rng     = rand.New(rand.NewPCG(m.seed, 1))
		calls   []call
		loop    Loop
		w       Window
		runtime time.Duration
		end     = time.Duration(len(m.loads)) * time.Minute
	)
	loop.SetGoal(m.goal)
	for now := time.Duration(0); now < end; now += tick {
		if rng.Float64() < m.loads[now/time.Minute]*float64(tick)/float64(m.work) {
			calls, w.Active = append(calls, call{now, m.work, m.wait}), w.Active+1
		}
		running := calls[:min(len(calls), slots)]
		if now%time.Second == 0 && now > 0 {
			w.Length, w.Latency = time.Second, w.Latency/time.Duration(max(w.Completed, 1))
			loop.Measure(w)
			w, o.quotas = Window{Active: len(calls)}, append(o.quotas, loop.Quota())
		}
		if now%min(m.goal.SLA/10, 250*time.Millisecond) == 0 || loop.Resting() && len(calls) > 0 {
			b := Backlog{Calls: len(calls), Pressure: min(1, float64(len(calls)-len(running))/32)}
			for _, c := range running {
				b.Age += (now - c.arrived) / time.Duration(len(running))
			}
			loop.Watch(b)
			Allocate(18, []*Loop{&loop})
		}
		quota := loop.Quota().Cores()
		if m.fixed > 0 {
			quota = m.fixed
		}
		if o.mean += quota * float64(tick) / float64(end); now%quotaPeriod == 0 {
			runtime = min(runtime, 0) + time.Duration(quota*float64(quotaPeriod))
		}
		for i := range running {
			switch c := &running[i]; {
			case c.work <= 0:
				c.wait -= tick
			case runtime <= 0:
				w.Throttled += tick
			default:
				c.work, runtime, w.CPU = c.work-tick, runtime-tick, w.CPU+tick
			}
		}
		calls = slices.DeleteFunc(calls, func(c call) bool {
			latency := now + tick - c.arrived
			done := c.work <= 0 && c.wait <= 0
			// As in a node, a call that is still queued at its deadline is turned away.
			expired := c.work == m.work && latency > m.goal.SLA
			if done {
				w.Completed, w.Latency, o.latencies = w.Completed+1, w.Latency+latency, append(o.latencies, latency)
			}
			if expired || done && latency > m.goal.SLA {
				o.missed++
			}
			return done || expired
		})
	}
	return o
}

func modelOf(work time.Duration, loads ...float64) model {
	return model{work: work, goal: Goal{SLA: 10 * work, Min: 1, Max: 18}, loads: loads}
}

var sizes = []time.Duration{20 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond}

func TestStepsOfLoadMissFarFewerCallsThanAFixedQuota(t *testing.T) {
	for _, work := range sizes {
		var missed, baseline int
		var mean float64
		const seeds = 4
		for seed := range uint64(seeds) {
			m := modelOf(work, 0.2, 0.6, 1.2)
			m.seed = seed
			controlled := m.run()
			m.fixed = controlled.mean
			missed, baseline, mean = missed+controlled.missed, baseline+m.run().missed, mean+controlled.mean/seeds
		}
		t.Logf("%v: %d missed against %d, with %.2f cores", work, missed, baseline, mean)
		if float64(missed) > 0.2*float64(baseline) || mean > 0.7*1.8 {
			t.Errorf("%v misses the targets", work)
		}
	}
}

func TestSteadyLoadKeepsTheQuotaOffItsLimits(t *testing.T) {
	atLimits := func(m model) (share float64) {
		quotas := m.run().quotas[20:]
		for _, q := range quotas {
			if q == m.goal.Min || q == m.goal.Max {
				share += 1 / float64(len(quotas))
			}
		}
		return share
	}
	for _, work := range sizes {
		if share := atLimits(modelOf(work, 0.6, 0.6)); share > 0.05 {
			t.Errorf("%v: at a limit for %.0f%% of the time", work, 100*share)
		}
	}
	m := modelOf(sizes[0], 0.6, 0.6)
	if m.goal.Law = Published; atLimits(m) < 0.5 {
		t.Error("the published law no longer swings for short calls, so the model shows nothing")
	}
}

func TestHigherPercentileTakesMoreCoresAndIsMet(t *testing.T) {
	var before float64
	for _, percentile := range []float64{80, 99.9} {
		m := modelOf(sizes[1], 0.6, 0.6, 0.6)
		m.goal.Percentile = percentile
		o := m.run()
		if o.mean <= before*1.1 || float64(o.missed) > (1-percentile/100)*float64(len(o.latencies)) {
			t.Errorf("p%v: %.2f cores after %.2f, and %d of %d missed", percentile, o.mean, before, o.missed, len(o.latencies))
		}
		before = o.mean
	}
}

func TestLooseSLAStillKeepsUpWithTheLoad(t *testing.T) {
	m := modelOf(sizes[0], 0.1, 1)
	m.goal.SLA = time.Minute
	if worst := slices.Max(m.run().latencies); worst > 3*time.Second {
		t.Errorf("a call took %v", worst)
	}
}

func TestCallsThatMostlyWaitGetFewCores(t *testing.T) {
	m := modelOf(2*time.Millisecond, 0.01, 0.01)
	m.wait, m.goal.SLA = 60*time.Millisecond, 100*time.Millisecond
	if o := m.run(); o.mean > 0.5 {
		t.Errorf("%.2f cores for a load of 0.01", o.mean)
	}
}
