package main

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// judgeDecisions runs the learner's Go benchmark, whose cases are named
// POLICY/PEERS/SITUATION, and judges each policy by its dearest situation.
func (p *proxyRun) judgeDecisions(ctx context.Context) error {
	type result struct{ nanos, allocations float64 }
	results := map[string][]result{}
	for range p.rounds {
		output, err := exec.CommandContext(ctx, "go", "test", "./learner", "-run", "^$", "-bench", "^BenchmarkDecision$", "-benchtime", "50ms").CombinedOutput()
		if err != nil {
			return fmt.Errorf("go test: %w: %s", err, output)
		}
		for line := range strings.Lines(string(output)) {
			var name string
			var r result
			var count, bytes int
			if _, err := fmt.Sscanf(line, "BenchmarkDecision/%s %d %g ns/op %d B/op %g allocs/op", &name, &count, &r.nanos, &bytes, &r.allocations); err == nil {
				results[name] = append(results[name], r)
			}
		}
		if len(results) == 0 {
			return fmt.Errorf("the benchmark of decisions printed no result:\n%s", output)
		}
	}
	dearest := map[string]result{}
	for name, runs := range results {
		name = strings.NewReplacer("/", " with ", "_", " ").Replace(name[:strings.LastIndexByte(name, '/')])
		dearest[name] = result{
			max(dearest[name].nanos, median(runs, func(r result) float64 { return r.nanos })),
			max(dearest[name].allocations, median(runs, func(r result) float64 { return r.allocations })),
		}
	}
	fmt.Printf("\nOne decision, in the dearest situation. Medians of %d runs; the target is under %s, with no allocation:\n", p.rounds, maxDecision)
	for _, name := range slices.Sorted(maps.Keys(dearest)) {
		r := dearest[name]
		p.check(time.Duration(r.nanos) < maxDecision && r.allocations == 0, "%s takes %.0f ns and %.0f allocations", name, r.nanos, r.allocations)
	}
	return nil
}
