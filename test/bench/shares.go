package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	shareNodes, shareSlots = 3, 4
	shareRunTime           = 100 * time.Millisecond
	// shareCapacity is the cluster's, in calls a second.
	shareCapacity = float64(shareNodes * shareSlots * time.Second / shareRunTime)
	// shareWarmUp is left out of the slot times: the first calls find idle nodes.
	shareWarmUp = 2 * time.Second
)

// contender is a tenant and its load at each node, in multiples of the cluster's capacity.
type contender struct {
	name     string
	share    float64
	load     [shareNodes]float64
	deadline time.Duration
}

type shareCase struct {
	name string
	a, b contender
	idle int
	// quiet judges a's on-time share rather than its slot time.
	quiet bool
}

var (
	everywhere = [shareNodes]float64{0.5, 0.5, 0.5}
	atFirst    = [shareNodes]float64{1.5, 0, 0}
	atOthers   = [shareNodes]float64{0, 1.5, 1.5}
	flood      = [shareNodes]float64{10.0 / 3, 10.0 / 3, 10.0 / 3}
)

var shareCases = []shareCase{
	{name: "two projects, entering everywhere", a: contender{"a", 30, everywhere, 0}, b: contender{"b", 10, everywhere, 0}},
	{name: "two projects, entering apart", a: contender{"a", 30, atFirst, 0}, b: contender{"b", 10, atOthers, 0}},
	{name: "two projects, apart, with deadlines", a: contender{"a", 30, atFirst, 3 * shareRunTime}, b: contender{"b", 10, atOthers, 3 * shareRunTime}},
	{name: "two users, entering apart", a: contender{"p/a", 3, atFirst, 0}, b: contender{"p/b", 1, atOthers, 0}},
	{name: "among 1,000 idle tenants", a: contender{"a", 30, atOthers, 0}, b: contender{"b", 10, atFirst, 0}, idle: 1000},
	{name: "beside a flood", a: contender{"a", 10, [shareNodes]float64{0.3}, 3 * shareRunTime}, b: contender{"b", 10, flood, 0}, quiet: true},
	{name: "beside a flood with deadlines", a: contender{"a", 10, [shareNodes]float64{0.3}, 3 * shareRunTime}, b: contender{"b", 10, flood, 3 * shareRunTime}, quiet: true},
}

type shareRun struct {
	binary, only, policy string
	length               time.Duration
}

func sharesBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var r shareRun
	flags.DurationVar(&r.length, "duration", 20*time.Second, "length of each run")
	flags.StringVar(&r.only, "only", "", "run only the cases whose names hold this text")
	flags.StringVar(&r.policy, "policy", "learn", "the nodes' routing policy")
	return func(ctx context.Context, binary string) error {
		r.binary = binary
		var v verdicts
		for _, c := range shareCases {
			if !strings.Contains(c.name, r.only) {
				continue
			}
			if err := r.play(ctx, c, &v); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		for _, c := range coresCases {
			if !strings.Contains(c.name, r.only) {
				continue
			}
			if err := r.playCores(ctx, c, &v); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		return v.err()
	}
}

// slotClock is a function that sleeps, and notes whose calls it ran in each second.
type slotClock struct {
	mu      sync.Mutex
	start   time.Time
	seconds map[int]map[string]time.Duration
}

func (s *slotClock) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	began := time.Now()
	time.Sleep(shareRunTime)
	s.mu.Lock()
	defer s.mu.Unlock()
	second := int(began.Sub(s.start) / time.Second)
	if s.seconds[second] == nil {
		s.seconds[second] = map[string]time.Duration{}
	}
	s.seconds[second][strings.TrimSuffix(r.Header.Get("X-Dunlin-Tenant"), "/default")] += time.Since(began)
}

// split returns a's percentage of the slot time, its standard deviation from one
// second to the next, and the percentage of all slot time that was used.
func (s *slotClock) split(a, b string, length time.Duration) (percent, deviation, used float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var own, both time.Duration
	var each []float64
	for second := int(shareWarmUp / time.Second); second < int(length/time.Second); second++ {
		times := s.seconds[second]
		own, both = own+times[a], both+times[a]+times[b]
		each = append(each, 100*times[a].Seconds()/(times[a]+times[b]).Seconds())
	}
	_, deviation = meanAndDeviation(each)
	return 100 * own.Seconds() / both.Seconds(), deviation, 100 * both.Seconds() / float64(len(each)*shareNodes*shareSlots)
}

func meanAndDeviation(values []float64) (mean, deviation float64) {
	for _, v := range values {
		mean += v / float64(len(values))
	}
	for _, v := range values {
		deviation += (v - mean) * (v - mean) / float64(len(values))
	}
	return mean, math.Sqrt(deviation)
}

func declare(ctx context.Context, n *localcluster.Node, name string, share float64) error {
	return n.Admin.Do(ctx, http.MethodPut, adminapi.TenantsPath+"/"+name, adminapi.Tenant{Share: share}, nil)
}

// offer sends one tenant's calls, at those rates for each node.
func offer(ctx context.Context, c *localcluster.Cluster, t contender, capacity float64, length time.Duration, function string, typed bool, seed uint64) (*loadgen.Result, error) {
	config := loadgen.Config{Function: function, Seed: seed, Header: http.Header{"X-Dunlin-Tenant": {t.name}}}
	var rates []float64
	for i, n := range c.Nodes {
		config.Targets, rates = append(config.Targets, n.URL), append(rates, t.load[i]*capacity)
	}
	if typed {
		config.Header.Set("X-Dunlin-Task-Type", t.name)
	}
	if t.deadline > 0 {
		config.Header.Set("X-Dunlin-Deadline", t.deadline.String())
	}
	scenario, err := workload.Steady(t.name, workload.Type{Deadline: t.deadline}, rates, length)
	if err != nil {
		return nil, err
	}
	return loadgen.Run(ctx, scenario.Workload(), config)
}

// contend declares both tenants and sends their calls side by side. Typed calls have
// the task type of their tenant's name.
func contend(ctx context.Context, c *localcluster.Cluster, a, b contender, capacity float64, length time.Duration, function string, typed bool) (results [2]*loadgen.Result, err error) {
	if err := errors.Join(declare(ctx, c.Nodes[0], a.name, a.share), declare(ctx, c.Nodes[0], b.name, b.share)); err != nil {
		return results, err
	}
	var loads errgroup.Group
	for i, t := range []contender{a, b} {
		loads.Go(func() (err error) {
			results[i], err = offer(ctx, c, t, capacity, length, function, typed, uint64(i+1))
			return err
		})
	}
	return results, errors.Join(loads.Wait(), ctx.Err())
}

func (r *shareRun) play(ctx context.Context, c shareCase, v *verdicts) (err error) {
	clock := &slotClock{seconds: map[int]map[string]time.Duration{}}
	function := httptest.NewServer(clock)
	defer function.Close()
	cluster, err := startCluster(ctx, r.binary, times(shareNodes, localcluster.Settings{
		"slots": shareSlots, "policy": r.policy, "functions": []localcluster.Settings{{"name": "work", "url": function.URL}},
	})...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	for i := range c.idle {
		if err := declare(ctx, cluster.Nodes[0], fmt.Sprintf("idle%d/user", i), 100); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr, c.name, "...")
	clock.mu.Lock()
	clock.start = time.Now()
	clock.mu.Unlock()
	results, err := contend(ctx, cluster, c.a, c.b, shareCapacity, r.length, "work", false)
	if err != nil {
		return err
	}
	percent, deviation, used := clock.split(c.a.name, c.b.name, r.length)
	if onTime := 100 * float64(results[0].Run.OnTime); c.quiet {
		v.check(onTime >= 95, "%s: %.1f%% of the quiet tenant's calls on time; the target is 95%% (slots %.0f%% busy)", c.name, onTime, used)
	} else {
		v.check(math.Abs(percent-75) <= 5, "%s: %.1f%% of slot time for the share of 75%%, give or take %.1f each second (slots %.0f%% busy)", c.name, percent, deviation, used)
	}
	return nil
}
