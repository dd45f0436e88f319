package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/sim/chart"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

// This benchmark runs routing, the core controller and fair share together.
const (
	loopCores, loopWork = 0.5, 20 * time.Millisecond
	loopSLA             = slaInCalls * loopWork
	loopCapacity        = shareNodes * loopCores * float64(time.Second/loopWork)
	loopWindow          = 2 * time.Second
	// maxLoopDeviation is in points. Chance alone gives about 5 at these rates.
	maxLoopDeviation = 10
)

// In the light steps the first node gets nearly all that it can run.
var loopSteps = []struct {
	name string
	a, b [shareNodes]float64
}{
	{"light", [shareNodes]float64{0.3, 0, 0}, [shareNodes]float64{0, 0.03, 0.03}},
	{"saturated", [shareNodes]float64{1.2, 0, 0}, [shareNodes]float64{0, 0.6, 0.6}},
	{"light again", [shareNodes]float64{0.3, 0, 0}, [shareNodes]float64{0, 0.03, 0.03}},
}

var loopSignals = [...]string{"quotas, % of the budget", "calls run at a peer, %", "calls run for the share of 75%, %"}

// loopTotals are the counters of all nodes.
type loopTotals struct{ quota, answered, forwarded, first float64 }

func loopsBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	step := flags.Duration("step", 40*time.Second, "length of each step of load")
	svg := flags.String("svg", "", "write the plot to this file")
	return func(ctx context.Context, binary string) (err error) {
		favoured, err := favour(binary)
		if err != nil {
			return fmt.Errorf("this benchmark needs root and cgroups: %w", err)
		}
		defer func() { err = errors.Join(err, favoured.close()) }()
		cluster, err := startCluster(ctx, favoured.launcher, times(shareNodes, localcluster.Settings{
			"slots": 2, "cores": loopCores, "docker": "off",
			// Each tenant has a type of its own only so that the metrics tell them apart.
			"task_types": []localcluster.Settings{{"name": "a"}, {"name": "b"}},
			"functions":  []localcluster.Settings{{"name": "burn", "command": []string{favoured.launcher, "sample", "burn"}, "sla": loopSLA.String()}},
		})...)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cluster.Close()) }()
		var v verdicts
		var all [len(loopSignals)][]float64
		for _, s := range loopSteps {
			signals, onTime, err := playLoopStep(ctx, cluster, contender{"a", 30, s.a, loopSLA}, contender{"b", 10, s.b, loopSLA}, *step)
			if err != nil {
				return err
			}
			fmt.Printf("\n%s: %.1f%% and %.1f%% of the two tenants' calls on time\n", s.name, onTime[0], onTime[1])
			for i, values := range signals {
				mean, deviation := meanAndDeviation(values[len(values)/3:])
				v.check(deviation <= maxLoopDeviation, "%s: %.1f, give or take %.1f every %s once settled", loopSignals[i], mean, deviation, loopWindow)
				all[i] = append(all[i], values...)
			}
		}
		var charts []chart.Chart
		x := chart.Linear(float64(len(loopSteps))*step.Seconds(), 6, " s")
		for i, values := range all {
			line := chart.Line{Series: chart.Series{Name: "all nodes"}, Points: chart.Buckets(values, x.Max)}
			charts = append(charts, chart.Lines{Title: loopSignals[i], X: x, Y: chart.Linear(100, 4, ""), Lines: []chart.Line{line}})
		}
		return errors.Join(plot(*svg, "Routing, the core controller and fair share together", charts), v.err())
	}
}

func playLoopStep(ctx context.Context, c *localcluster.Cluster, a, b contender, length time.Duration) (signals [len(loopSignals)][]float64, onTime [2]float64, err error) {
	var sampling errgroup.Group
	sampling.Go(func() error {
		began := time.Now()
		last, err := readLoopTotals(ctx, c)
		for at := loopWindow; at <= length && err == nil && sleepUntil(ctx, began.Add(at)); at += loopWindow {
			var t loopTotals
			t, err = readLoopTotals(ctx, c)
			answered := math.Max(1, t.answered-last.answered)
			for i, ratio := range []float64{
				(t.quota - last.quota) / (loopWindow.Seconds() * shareNodes * loopCores), (t.forwarded - last.forwarded) / answered, (t.first - last.first) / answered,
			} {
				signals[i] = append(signals[i], 100*ratio)
			}
			last = t
		}
		return err
	})
	results, err := contend(ctx, c, a, b, loopCapacity, length, fmt.Sprintf("burn?ms=%d", loopWork.Milliseconds()), true)
	if err = errors.Join(err, sampling.Wait()); err == nil {
		onTime = [2]float64{100 * float64(results[0].Run.OnTime), 100 * float64(results[1].Run.OnTime)}
	}
	return signals, onTime, err
}

func readLoopTotals(ctx context.Context, c *localcluster.Cluster) (t loopTotals, err error) {
	for _, n := range c.Nodes {
		m, err := n.Metrics(ctx)
		if err != nil {
			return t, err
		}
		t.quota += m.Sum("dunlin_function_quota_seconds_total")
		t.answered += m.Sum("dunlin_call_duration_seconds_count")
		t.first += m.Sum("dunlin_call_duration_seconds_count", `type="a"`)
		t.forwarded += m.Sum("dunlin_forwards_total", `result="started"`)
	}
	return t, nil
}
