package release

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// revision is the chances of what becomes of a call, at a time into the trial.
type revision func(at time.Duration) (fails, late, hangs float64)

func failing(chance float64) revision {
	return func(time.Duration) (float64, float64, float64) { return chance, 0, 0 }
}

func lagging(chance float64) revision {
	return func(time.Duration) (float64, float64, float64) { return 0, chance, 0 }
}

func hanging(chance float64) revision {
	return func(time.Duration) (float64, float64, float64) { return 0, 0, chance }
}

// from is sound at first, and r after that.
func from(start time.Duration, r revision) revision {
	return func(at time.Duration) (float64, float64, float64) {
		if at < start {
			return 0, 0, 0
		}
		return r(at)
	}
}

type outcome struct {
	Decision
	took time.Duration
	// spoilt is the share of all calls that the new revision failed or left hanging.
	spoilt float64
}

const look = 200 * time.Millisecond

// try runs a trial to its end, splitting calls as a node does.
func try(random *rand.Rand, perSecond float64, old, next revision) outcome {
	var t Trial
	var sides [2]Side
	var credit, calls, spoilt float64
	share, arrival := FirstShare, random.ExpFloat64()/perSecond
	for at := time.Duration(0); ; at += look {
		for i := range sides {
			sides[i].Ended, sides[i].Ready = Counts{}, 1
			for j := range sides[i].Running {
				sides[i].Running[j] += look
			}
		}
		for ; arrival < at.Seconds(); arrival += random.ExpFloat64() / perSecond {
			side, r, isNew := &sides[0], old, 0.0
			if credit += share; credit >= 1 {
				credit, side, r, isNew = credit-1, &sides[1], next, 1
			}
			calls++
			ended := Counts{Calls: 1, RunTime: 10 * time.Millisecond}
			fails, late, hangs := r(at)
			switch x := random.Float64(); {
			case x < fails:
				ended.Failed, spoilt = 1, spoilt+isNew
			case x < fails+late:
				ended.Late = 1
			case x < fails+late+hangs:
				ended, spoilt = Counts{}, spoilt+isNew
				side.Running = append(side.Running, 0)[:min(len(side.Running)+1, 32)]
			}
			side.Ended = side.Ended.Plus(ended)
		}
		d := t.Observe(time.Unix(1e9, 0).Add(at), sides[0], sides[1])
		if share = d.Share; d.Verdict != Undecided {
			return outcome{d, at, spoilt / max(calls, 1)}
		}
	}
}

func TestARevisionThatIsNoWorsePasses(t *testing.T) {
	warmingUp := func(at time.Duration) (float64, float64, float64) {
		if at < time.Second {
			return 0, 1, 0
		}
		return 0, 0, 0
	}
	outage := from(2200*time.Millisecond, failing(0.8)) // It begins as the share rises.
	for name, c := range map[string]struct{ old, next revision }{
		"both are sound":         {failing(0), failing(0)},
		"both fail now and then": {failing(0.05), failing(0.05)},
		"both fail always":       {failing(1), failing(1)},
		"both are often late":    {lagging(0.3), lagging(0.3)},
		"both have long calls":   {hanging(0.05), hanging(0.05)},
		"their database fails":   {outage, outage},
		"it mends the old one":   {failing(0.5), failing(0)},
		"it is slow at first":    {failing(0), warmingUp},
	} {
		for _, perSecond := range []float64{20, 150} {
			for seed := range uint64(150) {
				if got := try(rand.New(rand.NewPCG(seed, 1)), perSecond, c.old, c.next); got.Verdict != Good {
					t.Errorf("%s, at %v calls a second, seed %d: %+v", name, perSecond, seed, got)
				}
			}
		}
	}
}

func TestABrokenRevisionSpoilsFewCalls(t *testing.T) {
	for name, c := range map[string]struct {
		old, next revision
		reason    string
	}{
		"it fails":                  {failing(0), failing(1), "failed"},
		"it fails, and so may both": {failing(0.05), failing(1), "failed"},
		"it is late":                {lagging(0.02), lagging(1), "late"},
		"it hangs":                  {failing(0), hanging(1), "no answer after 5s"},
	} {
		for _, perSecond := range []float64{20, 100, 1000} {
			for seed := range uint64(30) {
				got := try(rand.New(rand.NewPCG(seed, 2)), perSecond, c.old, c.next)
				if got.Verdict != Worse || !strings.Contains(got.Reason, c.reason) || got.spoilt >= 0.05 {
					t.Errorf("%s, at %v calls a second, seed %d: %+v", name, perSecond, seed, got)
				}
			}
		}
	}
}

func TestASlightlyWorseRevisionSeldomPasses(t *testing.T) {
	for name, c := range map[string]struct{ old, next revision }{
		"a tenth fail":          {failing(0), failing(margin)},
		"a tenth more fail":     {failing(0.05), failing(0.05 + margin*0.95)},
		"a fifth are late":      {failing(0), lagging(0.2)},
		"a fifth hang":          {failing(0), hanging(0.2)},
		"it fails after a time": {failing(0), from(2*time.Second, failing(1))},
	} {
		const trials = 200
		passed := 0
		for seed := range uint64(trials) {
			if try(rand.New(rand.NewPCG(seed, 3)), 500, c.old, c.next).Verdict == Good {
				passed++
			}
		}
		if passed > 3*falsePass*trials {
			t.Errorf("%s: %d of %d passed", name, passed, trials)
		}
	}
}

func TestThinTrafficStillEndsInAVerdict(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 4))
		if got := try(random, 1e-9, failing(0), failing(1)); got.Verdict != Good || got.took != SteadyFor {
			t.Errorf("with no calls: %+v", got)
		}
		if got := try(random, 3, failing(0), failing(0)); got.Verdict != Good || got.took > patience {
			t.Errorf("a sound revision, seed %d: %+v", seed, got)
		}
		if got := try(random, 3, failing(0), failing(1)); got.Verdict != Worse || got.took > limit {
			t.Errorf("a broken revision, seed %d: %+v", seed, got)
		}
	}
}

func TestARevisionPassesUncalledOnlyIfNoCallsCome(t *testing.T) {
	var trial Trial
	for at := time.Duration(0); at < limit; at += 2 * time.Second {
		if got := trial.Observe(time.Unix(1e9, 0).Add(at), Side{Ready: 1, Ended: Counts{Calls: 1}}, Side{Ready: 1}); got.Verdict != Undecided {
			t.Fatalf("after %s: %+v", at, got)
		}
	}
}

func TestOnlyAGrossAndLastingSlowdownCountsWithoutAnSLA(t *testing.T) {
	const ms = time.Millisecond
	random := rand.New(rand.NewPCG(6, 6))
	type runTime func(call int64) time.Duration
	always := func(d time.Duration) runTime { return func(int64) time.Duration { return d } }
	uneven := func(int64) time.Duration { return ms + time.Duration(random.IntN(20)/19)*3*time.Second }
	for name, c := range map[string]struct {
		old, next runTime
		sla       bool
		want      Verdict
	}{
		"it is far slower":       {always(5 * ms), always(500 * ms), false, Worse},
		"it is, within its SLA":  {always(5 * ms), always(500 * ms), true, Good},
		"it is still quick":      {always(ms), always(100 * ms), false, Good},
		"it takes twice as long": {always(400 * ms), always(800 * ms), false, Good},
		"both have long calls":   {uneven, uneven, false, Good},
		"it warms up":            {always(5 * ms), func(call int64) time.Duration { return max(5*ms, time.Duration(9-call)*300*ms) }, false, Good},
	} {
		for range 100 {
			trial, got := Trial{HasSLA: c.sla}, Decision{}
			for now := time.Unix(1e9, 0); got.Verdict == Undecided; now = now.Add(look) {
				old, next := Counts{Calls: 3, RunTime: c.old(0) + c.old(0) + c.old(0)}, Counts{Calls: 1, RunTime: c.next(trial.New.Calls)}
				got = trial.Observe(now, Side{Ready: 1, Ended: old}, Side{Ready: 1, Ended: next})
			}
			if got.Verdict != c.want {
				t.Fatalf("%s: %+v", name, got)
			}
		}
	}
}

func TestCrashesCountUnlessTheOldRevisionHasThemToo(t *testing.T) {
	now, up, crash := time.Unix(1e9, 0), Side{Ready: 1}, Side{Ready: 1, Crashes: 1}
	if got := new(Trial).Observe(now, up, Side{Crashes: 1}); got.Verdict != Crashed {
		t.Errorf("a failed start: %+v", got)
	}
	var both Trial
	both.Observe(now, up, up)
	for i := 1; i <= maxCrashes; i++ {
		now = now.Add(SteadyFor)
		if got := both.Observe(now, crash, crash); got.Verdict == Good || (got.Verdict == Crashed) != (i == maxCrashes) {
			t.Errorf("after %d crashes of each: %+v", i, got)
		}
	}
}

func TestARevisionThatTakesAllCallsIsComparedWithThePast(t *testing.T) {
	for failed, want := range map[int64]Verdict{1: Good, 20: Worse} {
		trial, got := After(Counts{Calls: 1000, Failed: 50}), Decision{}
		for now := time.Unix(1e9, 0); got.Verdict == Undecided; now = now.Add(look) {
			got = trial.Observe(now, Side{}, Side{Ready: 1, Ended: Counts{Calls: 20, Failed: failed}})
		}
		if got.Verdict != want {
			t.Errorf("with %d of 20 failing: %+v", failed, got)
		}
	}
}

// The bound on false alarms rests on this, for any size of batch and any rate.
func TestTheEvidenceOfABatchAveragesOne(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 100 {
		old, next, rate, mean := 1+random.Int64N(30), 1+random.Int64N(10), 0.01+0.98*random.Float64(), 0.0
		chance := func(n, k int64) float64 {
			return math.Exp(logChoose(n, k)) * math.Pow(rate, float64(k)) * math.Pow(1-rate, float64(n-k))
		}
		for i := range old + 1 {
			for j := range next + 1 {
				mean += chance(old, i) * chance(next, j) * math.Exp(table{tally{old, i}, tally{next, j}}.evidence())
			}
		}
		if math.Abs(mean-1) > 1e-6 {
			t.Errorf("%d and %d calls at a rate of %v: %v", old, next, rate, mean)
		}
	}
}
