package elastic

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestFitRecoversEachModelDespiteNoiseAndAFreakRun(t *testing.T) {
	for _, want := range []Penalty{{"step", 1.5}, {"squareroot", 0}, {"power1", 0}, {"power2", 0}, {"sawtooth", 2}, {"sparkwc", 3}} {
		truth, err := want.parse()
		if err != nil {
			t.Fatal(err)
		}
		random, runs := rand.New(rand.NewPCG(1, 2)), []Run{{1, time.Hour}}
		for i := range 60 {
			r := Run{Share: min(1, 0.1+float64(i)/50)}
			slowdown := truth.Slowdown(1000, int64(math.Round(r.Share*1000)))
			r.Duration = time.Duration(2e9 * slowdown * (0.98 + 0.04*random.Float64()))
			runs = append(runs, r)
		}
		ideal, got := Fit(runs)
		if _, err := got.parse(); got.Model != want.Model || math.Abs(got.Bump-want.Bump) > 0.1 || (ideal-2*time.Second).Abs() > 40*time.Millisecond || err != nil {
			t.Errorf("got %v and %v, want 2s and %v", ideal, got, want)
		}
	}
}

func TestFitClaimsNoMoreThanTheRunsShow(t *testing.T) {
	for _, c := range []struct {
		runs    []Run
		ideal   time.Duration
		penalty Penalty
	}{
		{nil, 0, Penalty{}},
		{[]Run{{0.5, time.Second}}, 0, Penalty{}},
		{[]Run{{1, time.Second}, {math.NaN(), time.Second}, {-1, time.Second}, {0.5, 0}}, time.Second, Penalty{}},
		{[]Run{{1, time.Second}, {0.5, 2 * time.Second}}, time.Second, Penalty{"step", 2}},
		{[]Run{{1, time.Second}, {0.5, time.Second / 2}}, time.Second, Penalty{"step", 1}},
	} {
		if ideal, penalty := Fit(c.runs); ideal != c.ideal || penalty != c.penalty {
			t.Errorf("%v: got %v and %v", c.runs, ideal, penalty)
		}
	}
}
