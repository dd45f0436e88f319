// The simulator has one goroutine for each run, so the race detector would only
// make these long runs ten times longer.

//go:build !race

package callsim

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// The bars are for the whole 600 s from cold, over three seeds.
func TestLearnMeetsTheBars(t *testing.T) {
	must.HaveTime(t)
	for name, bar := range map[string]float64{
		"skewed": 97, "moving-hotspot": 97, "mixed-hardware": 98, "overload": 74, "three-sites": 95, "slow-nodes": 96.5, "heavy-tail": 97.7,
	} {
		t.Run(name, func(t *testing.T) {
			e := Experiment{
				Cases:    []Case{{Workload: standard(name, 600*time.Second)}},
				Entrants: []Entrant{{Setting: must.Get(ParseSetting("learn"))}}, Seeds: []uint64{1, 2, 3},
			}
			report, _, err := e.Run(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			got := 100 * float64(report.Results()[0].OnTime)
			if t.Logf("%.2f%% on time", got); got < bar {
				t.Errorf("the bar is %g%%", bar)
			}
		})
	}
}

func TestLearningAddsToRefusalAndRetry(t *testing.T) {
	must.HaveTime(t)
	for _, name := range []string{"mixed-hardware", "overload"} {
		w := standard(name, time.Minute)
		if learned, frozen := play(t, w, "learn").OnTime, play(t, w, "learn:freeze=all").OnTime; learned < frozen+0.02 {
			t.Errorf("%s: %g with learning and %g without", name, learned, frozen)
		}
	}
}

func TestLearnHoldsUpOnScenariosThatItWasNotTunedOn(t *testing.T) {
	must.HaveTime(t)
	for _, name := range []string{"hundred-mixed", "hundred-sites", "hundred-hotspots", "three-nodes", "four-types-overload"} {
		w := standard("untuned/"+name, 15*time.Second)
		if learned, probed := play(t, w, "learn").OnTime, play(t, w, "power-of-n:queue=2:headroom=1").OnTime; learned <= probed {
			t.Errorf("%s: %g with learn and %g with power-of-n", name, learned, probed)
		}
	}
}
