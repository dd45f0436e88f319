package scheduler

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func feed(r *runStats, rng *rand.Rand, n int, mean time.Duration, spread float64) {
	for range n {
		r.observe(0, time.Duration(float64(mean)*math.Exp(spread*rng.NormFloat64()-spread*spread/2)))
	}
}

func wantMean(t *testing.T, r *runStats, want time.Duration, tolerance float64) {
	t.Helper()
	if got := r.current.Mean; math.Abs(float64(got)/float64(want)-1) > tolerance {
		t.Errorf("the mean is %s, want about %s", got, want)
	}
}

func TestRunTimesAreLearned(t *testing.T) {
	for _, spread := range []float64{0.05, 0.3, 1} {
		var r runStats
		feed(&r, rand.New(rand.NewPCG(1, 1)), 400, 80*ms, spread)
		wantMean(t, &r, 80*ms, 0.3*spread)
		if got := r.current.Spread; math.Abs(got/spread-1) > 0.3 {
			t.Errorf("the spread is %.3f, want about %g", got, spread)
		}
	}
}

func TestAStallIsIgnoredButASlowdownIsNot(t *testing.T) {
	var r runStats
	rng := rand.New(rand.NewPCG(2, 2))
	feed(&r, rng, 200, 80*ms, 0.05)
	r.observe(0, 5*time.Second)
	feed(&r, rng, 5, 80*ms, 0.05)
	wantMean(t, &r, 80*ms, 0.03)
	feed(&r, rng, 4, 320*ms, 0.05)
	wantMean(t, &r, 320*ms, 0.1)
	feed(&r, rng, 4, 80*ms, 0.05)
	wantMean(t, &r, 80*ms, 0.1)
}

func TestAnUntestedEstimateGoesStale(t *testing.T) {
	var r runStats
	r.observe(0, time.Second)
	if r.estimate(minTrust).Stale || !r.estimate(minTrust+ms).Stale {
		t.Error("a new estimate should last for minTrust exactly")
	}
	r.tested = time.Hour
	if r.estimate(time.Hour+maxTrust).Stale || !r.estimate(time.Hour+maxTrust+ms).Stale {
		t.Error("an old estimate should last for maxTrust exactly")
	}
}

func TestWithinInvertsQuantile(t *testing.T) {
	run := RunTime{Mean: 100 * ms, Spread: 0.5}
	for z, want := range map[float64]float64{-1: 0.1587, 0: 0.5, 2: 0.9772} {
		if got := run.Within(run.Quantile(z)); math.Abs(got-want) > 1e-3 {
			t.Errorf("Within(Quantile(%g)) = %.4f, want %g", z, got, want)
		}
	}
}

func TestAColdStartOrAStaleEstimateYieldsToOneQuickRun(t *testing.T) {
	var cold, stale runStats
	cold.observe(0, 600*ms)
	cold.observe(0, 10*ms)
	wantMean(t, &cold, 10*ms, 0.05)

	feed(&stale, rand.New(rand.NewPCG(3, 3)), 100, 250*ms, 0.05)
	stale.start(time.Minute)
	stale.observe(time.Minute, 50*ms)
	wantMean(t, &stale, 50*ms, 0.05)
}

func TestAFailureIsForgottenAltogether(t *testing.T) {
	var f failures
	for i := range 100 {
		f.observe(0, i == 0)
	}
	if f.rate != 0 {
		t.Errorf("the rate is still %g", f.rate)
	}
}
