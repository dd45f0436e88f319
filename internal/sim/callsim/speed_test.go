package callsim

import (
	"fmt"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// BenchmarkRun reports the CPU time for each call, which at 1,000 nodes should be
// within twice that at 12.
func BenchmarkRun(b *testing.B) {
	for _, nodes := range []int{12, 1000} {
		b.Run(fmt.Sprint(nodes, "_nodes"), func(b *testing.B) {
			s := must.Get(workload.LoadScenario("../../../test/scenarios/skewed.json"))
			if s.Scale(nodes) != nil || s.Compress(20*time.Second) != nil {
				b.Fatal("cannot resize the scenario")
			}
			var cpu time.Duration
			var calls int64
			for b.Loop() {
				got := must.Get(Run(b.Context(), Config{Workload: s.Workload(), Setting: must.Get(ParseSetting("learn")), Seed: 1, MeasureCPU: true}))
				cpu, calls = cpu+got.Cost.CPU, calls+got.Offered
			}
			b.ReportMetric(float64(cpu)/float64(calls), "cpu-ns/call")
		})
	}
}
