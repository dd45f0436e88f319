package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/chart"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

const (
	// coresBudget is the most that the function can have, and the quota that the
	// controller must undercut.
	coresBudget = 1.8
	slaInCalls  = 10
	// quotaSamples is how often in a step the quota is noted.
	quotaSamples = 120
)

// coresLoads are the steps of offered load, in cores.
var coresLoads = []float64{0.2, 0.6, 1.2}

type coresRun struct {
	binary, sizes, svg, law, policy string
	step                            time.Duration
	seed                            uint64
}

// coresArm is what one node made of the calls.
type coresArm struct {
	// latencies are by call, and negative for one that got no answer.
	latencies        []time.Duration
	quotas           []float64
	mean             float64 // cores
	missed, rejected int
}

func coresBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var r coresRun
	flags.DurationVar(&r.step, "step", time.Minute, "length of each step of load")
	flags.StringVar(&r.sizes, "sizes", "20ms,100ms,500ms", "CPU times of a call, separated by commas")
	flags.Uint64Var(&r.seed, "seed", 1, "seed of the calls")
	flags.StringVar(&r.law, "law", "scaled", "the nodes' cores_law")
	flags.StringVar(&r.policy, "policy", "learn", "the nodes' policy")
	flags.StringVar(&r.svg, "svg", "", "write the plot to this file")
	return func(ctx context.Context, binary string) (err error) {
		var sizes []time.Duration
		for text := range strings.SplitSeq(r.sizes, ",") {
			work, err := time.ParseDuration(text)
			if err != nil || work < time.Millisecond || r.step < time.Second || r.step > time.Hour {
				return errors.New("give -sizes of at least 1ms, as in 20ms,100ms, and a -step from 1s to 1h")
			}
			sizes = append(sizes, work)
		}
		favoured, err := favour(binary)
		if err != nil {
			return fmt.Errorf("this benchmark needs root and cgroups: %w", err)
		}
		defer func() { err = errors.Join(err, favoured.close()) }()
		r.binary = favoured.launcher
		return r.run(ctx, sizes)
	}
}

func (r coresRun) run(ctx context.Context, sizes []time.Duration) error {
	var v verdicts
	var charts []chart.Chart
	for _, work := range sizes {
		arrivals := r.arrivals(work)
		controlled, err := r.arm(ctx, work, arrivals, nil)
		if err != nil {
			return err
		}
		// Rounding up favours the fixed quota.
		same := math.Ceil(controlled.mean*100) / 100
		fixed, err := r.arm(ctx, work, arrivals, localcluster.Settings{"min": same, "max": same})
		if err != nil {
			return err
		}
		fmt.Printf("\n%v of CPU a call, %d calls\n", work, len(arrivals))
		fmt.Printf("  controller   %.2f cores, %d missed, of which %d were not answered\n", controlled.mean, controlled.missed, controlled.rejected)
		fmt.Printf("  fixed quota  %.2f cores, %d missed, of which %d were not answered\n", fixed.mean, fixed.missed, fixed.rejected)
		fewer, saved := 1-float64(controlled.missed)/float64(fixed.missed), 1-controlled.mean/coresBudget
		v.check(fewer >= 0.75, "%.1f%% fewer calls miss the SLA; the target is 75%%", 100*fewer)
		v.check(saved >= 0.25, "%.1f%% fewer cores than a fixed %v; the target is 25%%", 100*saved, coresBudget)
		for i, load := range coresLoads {
			settled := controlled.quotas[i*quotaSamples+quotaSamples/3 : (i+1)*quotaSamples]
			low, high := slices.Min(settled), slices.Max(settled)
			v.check(low > 0.1 || high < coresBudget, "at a load of %v the settled quota is from %.1f to %.1f; it must not reach both limits", load, low, high)
		}
		charts = append(charts, r.charts(work, arrivals, controlled, fixed)...)
	}
	return errors.Join(plot(r.svg, "The core controller beside a fixed quota of the same average size", charts), v.err())
}

func (r coresRun) length() time.Duration { return time.Duration(len(coresLoads)) * r.step }

func (r coresRun) arrivals(work time.Duration) (times []time.Duration) {
	rng := rand.New(rand.NewPCG(r.seed, uint64(work)))
	for i, load := range coresLoads {
		gap := func() time.Duration { return time.Duration(rng.ExpFloat64() * float64(work) / load) }
		for at := gap(); at < r.step; at += gap() {
			times = append(times, time.Duration(i)*r.step+at)
		}
	}
	return times
}

// arm runs the calls on a new node, whose function has those bounds on its cores.
func (r coresRun) arm(ctx context.Context, work time.Duration, arrivals []time.Duration, bounds localcluster.Settings) (a coresArm, err error) {
	sla := slaInCalls * work
	cluster, err := startCluster(ctx, r.binary, localcluster.Settings{
		"slots": 2, "cores": coresBudget, "cores_law": r.law, "policy": r.policy, "docker": "off",
		"functions": []localcluster.Settings{{"name": "burn", "command": []string{r.binary, "sample", "burn"}, "sla": sla.String(), "cores": bounds}},
	})
	if err != nil {
		return a, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	n := cluster.Nodes[0]
	first, err := awaitQuota(ctx, n)
	if err != nil {
		return a, err
	}

	began, url := time.Now(), fmt.Sprintf("%s/function/burn?ms=%v", n.URL, work.Seconds()*1000)
	a.latencies = make([]time.Duration, len(arrivals))
	var calls sync.WaitGroup
	calls.Go(func() {
		for i := 0; i < len(arrivals) && sleepUntil(ctx, began.Add(arrivals[i])); i++ {
			calls.Go(func() {
				a.latencies[i] = -1
				if _, err := fetch(ctx, http.MethodGet, url); err == nil {
					a.latencies[i] = time.Since(began) - arrivals[i] // from when it was due
				}
			})
		}
	})
	last := first
	for i := 1; i <= len(coresLoads)*quotaSamples && err == nil; i++ {
		sleepUntil(ctx, began.Add(time.Duration(i)*r.step/quotaSamples))
		last, err = quotaOf(ctx, n)
		a.quotas = append(a.quotas, last.Quota)
	}
	a.mean = (last.QuotaSeconds - first.QuotaSeconds) / time.Since(began).Seconds()
	calls.Wait()
	for _, latency := range a.latencies {
		if latency < 0 {
			a.rejected++
		}
		if latency < 0 || latency > sla {
			a.missed++
		}
	}
	return a, err
}

func awaitQuota(ctx context.Context, n *localcluster.Node) (i adminapi.InstanceCores, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ; err == nil && i.Quota == 0; time.Sleep(20 * time.Millisecond) {
		i, err = quotaOf(ctx, n)
	}
	return i, err
}

func quotaOf(ctx context.Context, n *localcluster.Node) (i adminapi.InstanceCores, err error) {
	var cores adminapi.Cores
	switch err = n.Admin.Do(ctx, http.MethodGet, adminapi.CoresPath, nil, &cores); {
	case err != nil:
		return i, err
	case cores.Budget < coresBudget:
		return i, fmt.Errorf("the node has %v cores to share out, and needs %v", cores.Budget, coresBudget)
	case cores.Instances[0].Problem != "":
		return i, errors.New("the node cannot set quotas: " + cores.Instances[0].Problem)
	}
	return cores.Instances[0], nil
}

func (r coresRun) charts(work time.Duration, arrivals []time.Duration, controlled, fixed coresArm) []chart.Chart {
	const buckets = 36
	// meanOf averages, by time of arrival, the values that are not negative.
	meanOf := func(value func(call int) float64) []float64 {
		totals, counts := make([]float64, buckets), make([]float64, buckets)
		for i, at := range arrivals {
			if b, v := at*buckets/r.length(), value(i); v >= 0 {
				totals[b], counts[b] = totals[b]+v, counts[b]+1
			}
		}
		for b := range totals {
			totals[b] /= counts[b]
		}
		return totals
	}
	sla := slaInCalls * work
	latency := func(a coresArm) []float64 {
		return meanOf(func(i int) float64 { return a.latencies[i].Seconds() * 1000 })
	}
	missed := func(a coresArm) []float64 {
		return meanOf(func(i int) float64 {
			if a.latencies[i] < 0 || a.latencies[i] > sla {
				return 100
			}
			return 0
		})
	}
	load := make([]float64, buckets)
	for _, at := range arrivals {
		load[at*buckets/r.length()] += work.Seconds() * buckets / r.length().Seconds()
	}
	x := chart.Linear(r.length().Seconds(), 6, " s")
	line := func(name string, colour int, values []float64) chart.Line {
		return chart.Line{Series: chart.Series{Name: name, Colour: colour}, Points: chart.Buckets(values, x.Max)}
	}
	both := func(title string, top float64, of func(coresArm) []float64, more ...chart.Line) chart.Chart {
		lines := append([]chart.Line{line("controller", 0, of(controlled)), line("fixed quota", 1, of(fixed))}, more...)
		return chart.Lines{Title: title, X: x, Y: chart.Linear(top, 4, ""), Lines: lines}
	}
	slaMS := sla.Seconds() * 1000
	return []chart.Chart{
		both(fmt.Sprintf("%v calls: quota and load, in cores", work), 2, func(a coresArm) []float64 { return a.quotas }, line("offered load", 2, load)),
		both("Mean response time of answered calls, in ms", 1.2*slaMS, latency, line("SLA", 2, slices.Repeat([]float64{slaMS}, buckets))),
		both("Calls late or rejected, in percent", 100, missed),
	}
}
