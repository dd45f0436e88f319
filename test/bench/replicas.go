package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

//go:embed servers/service.py
var serviceProgram []byte

// The servers. A gunicorn has one worker, which takes one call at a time.
const (
	oneWorker = `command: [/usr/bin/python3, -m, gunicorn, -b, "127.0.0.1:$PORT", "service:app"]`
	threaded  = `command: [/usr/bin/python3, service.py]`
)

// The targets.
const (
	minSpeedup     = 1.7
	maxFrozenCalls = 8
	maxReplacement = 20 * time.Second
)

// replicasRun is one trial, on a cluster of its own.
type replicasRun struct {
	*verdicts
	cluster          *localcluster.Cluster
	length, saturate time.Duration
}

func replicasBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	r := replicasRun{verdicts: new(verdicts)}
	trials := map[string]struct {
		nodes int
		run   func(context.Context) error
	}{"cores": {1, r.cores}, "database": {1, r.database}, "frozen": {1, r.frozen}, "frozen-apart": {3, r.frozen}, "saturated": {1, r.saturated}}
	only := flags.String("only", strings.Join(slices.Sorted(maps.Keys(trials)), ","), "the trials to run")
	flags.DurationVar(&r.length, "duration", 8*time.Second, "how long throughput is measured")
	flags.DurationVar(&r.saturate, "saturate", 3*time.Minute, "how long the cores are saturated")
	return func(ctx context.Context, binary string) (err error) {
		for name := range strings.SplitSeq(*only, ",") {
			trial, known := trials[name]
			if !known {
				return fmt.Errorf("there is no trial named %q; see -help", name)
			}
			if r.cluster, err = startCluster(ctx, binary, times(trial.nodes, localcluster.Settings{"docker": "off"})...); err != nil {
				return err
			}
			limited, cancel := context.WithTimeout(ctx, r.saturate+2*roundLimit)
			err = trial.run(limited)
			cancel()
			if err = errors.Join(err, r.cluster.Close()); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return r.err()
	}
}

// deploy runs the real command for an app with one function of that name, and those keys.
func (r *replicasRun) deploy(name, keys string) error {
	return ship(r.cluster, name, fmt.Sprintf(`{app: %s, functions: [{name: %[1]s, files: ., %s}]}`, name, keys), "service.py", serviceProgram)
}

// function is zero if the node does not answer.
func (r *replicasRun) function(ctx context.Context, name string) (f adminapi.Function, failures int) {
	var app adminapi.App
	if r.cluster.Nodes[0].Admin.Do(ctx, http.MethodGet, adminapi.Named(adminapi.AppsPath, name), nil, &app) == nil {
		f = app.Functions[0]
	}
	for _, i := range f.Instances {
		failures += i.Failures
	}
	return f, failures
}

// callers count how their calls ended.
type callers struct {
	answered, failed atomic.Int64
	stop             func()
}

// call keeps that many calls going, or with a gap starts them at that pace, at each node in turn.
func (r *replicasRun) call(ctx context.Context, target string, count int, gap time.Duration) *callers {
	c, group := new(callers), new(sync.WaitGroup)
	calling, cancel := context.WithCancel(ctx)
	c.stop = func() { cancel(); group.Wait() }
	var turn atomic.Int64
	once := func() {
		if _, err := fetch(ctx, http.MethodGet, r.cluster.Nodes[int(turn.Add(1))%len(r.cluster.Nodes)].URL+"/function/"+target); err == nil {
			c.answered.Add(1)
		} else {
			c.failed.Add(1)
			backoff.Sleep(calling, 100*time.Millisecond)
		}
	}
	for range count {
		group.Go(func() {
			for backoff.Sleep(calling, gap) {
				if gap > 0 {
					group.Go(once)
				} else {
					once()
				}
			}
		})
	}
	return c
}

// cores compares a single-threaded function that may have four instances with one that may not.
func (r *replicasRun) cores(ctx context.Context) error {
	var rates [2]float64
	var last adminapi.Function
	for i, most := range []int{1, 4} {
		name := fmt.Sprint("most", most)
		if err := r.deploy(name, fmt.Sprintf("%s, replicas: {min: 1, max: %d}", oneWorker, most)); err != nil {
			return err
		}
		c, began := r.call(ctx, name+"?cpu=20", 16, 0), time.Now()
		for last.Ready = 0; last.Ready < min(most, 2) && time.Since(began) < roundLimit/2 && backoff.Sleep(ctx, quiet); {
			last, _ = r.function(ctx, name)
		}
		fmt.Printf("with at most %d instances, %d were ready after %.1f s\n", most, last.Ready, time.Since(began).Seconds())
		backoff.Sleep(ctx, time.Second)
		before := c.answered.Load()
		backoff.Sleep(ctx, r.length)
		rates[i] = float64(c.answered.Load()-before) / r.length.Seconds()
		last, _ = r.function(ctx, name)
		if c.stop(); c.failed.Load() > 0 {
			return fmt.Errorf("%d calls failed", c.failed.Load())
		}
	}
	r.check(rates[1] >= minSpeedup*rates[0], "%d instances serve %.1f calls a second and one serves %.1f, which is %.2f times; the target is %g",
		last.Ready, rates[1], rates[0], rates[1]/rates[0], minSpeedup)
	return nil
}

// database has two functions wait for a server. It works on one call at a time for the
// first, and on any number for the second.
func (r *replicasRun) database(ctx context.Context) error {
	for name, size := range map[string]int{"shared": 1, "ample": 100} {
		database := httptest.NewServer(pooled(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(40 * time.Millisecond) }), size))
		defer database.Close()
		if err := r.deploy(name, oneWorker+", replicas: {min: 1, max: 4}"); err != nil {
			return err
		}
		c, sum, samples := r.call(ctx, name+"?ask="+database.URL, 16, 0), 0, 0
		var f adminapi.Function
		for began := time.Now(); time.Since(began) < 25*time.Second && backoff.Sleep(ctx, quiet); sum, samples = sum+f.Ready, samples+1 {
			f, _ = r.function(ctx, name)
		}
		c.stop()
		r.check(f.Ready == min(size, 4) && c.failed.Load() == 0, "behind a database that takes %d at once, it ends with %d instances, had %.2f on average, and failed %d calls",
			size, f.Ready, float64(sum)/float64(samples), c.failed.Load())
	}
	return nil
}

// frozen stops one instance of three under 50 calls a second.
func (r *replicasRun) frozen(ctx context.Context) error {
	if err := r.deploy("three", threaded+", replicas: 3"); err != nil {
		return err
	}
	c := r.call(ctx, "three?cpu=2", 1, 20*time.Millisecond)
	defer c.stop()
	backoff.Sleep(ctx, 3*time.Second)
	pid, err := descendant(r.cluster.Nodes[0].PID(), "service.py")
	if err != nil {
		return err
	}
	began := time.Now()
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	for whole := false; !whole && time.Since(began) < roundLimit && backoff.Sleep(ctx, quiet); {
		f, failures := r.function(ctx, "three")
		whole = f.Ready == 3 && failures > 0
	}
	took := time.Since(began)
	c.stop()
	r.check(c.failed.Load() <= maxFrozenCalls && took < maxReplacement, "with three instances in a cluster of %d, a frozen one costs %d of %d calls and is replaced in %.1f s; the targets are %d and %v",
		len(r.cluster.Nodes), c.failed.Load(), c.failed.Load()+c.answered.Load(), took.Seconds(), maxFrozenCalls, maxReplacement)
	return nil
}

// descendant returns a process below the given one whose last argument is that, and
// that has none such below itself.
func descendant(parent int, argument string) (int, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	for _, p := range all {
		if stat, err := p.Stat(); err != nil || stat.PPID != parent {
			continue
		}
		if pid, err := descendant(p.PID, argument); err == nil {
			return pid, nil
		}
		if args, _ := p.CmdLine(); len(args) > 0 && args[len(args)-1] == argument { // One that has ended has none.
			return p.PID, nil
		}
	}
	return 0, fmt.Errorf("process %d runs no %s", parent, argument)
}

// saturated gives eight functions far more to compute than the cores can. Half of them have
// the default timeout, and half one so short that nearly every call is cut off.
func (r *replicasRun) saturated(ctx context.Context) error {
	functions := map[string]string{}
	for name, keys := range map[string]string{
		"one-worker": oneWorker, "one-worker-probed": oneWorker + ", ready_path: /", "threads": threaded, "threads-probed": threaded + ", ready_path: /",
	} {
		functions[name], functions[name+"-brief"] = keys, keys+", timeout: 2s"
	}
	for name, keys := range functions {
		if err := r.deploy(name, keys+", replicas: 2"); err != nil {
			return err
		}
	}
	all := map[string]*callers{}
	calling, cancel := context.WithCancel(ctx)
	for name := range functions {
		all[name] = r.call(calling, name+"?cpu=300", 8, 0)
		defer all[name].stop()
	}
	defer cancel()
	backoff.Sleep(ctx, r.saturate)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f, restarts := r.function(ctx, name)
		r.check(len(f.Instances) == 2 && restarts == 0, "in %v of saturated cores, %s answered %d calls, failed %d, and was restarted %d times",
			r.saturate, name, all[name].answered.Load(), all[name].failed.Load(), restarts)
		for _, i := range f.Instances {
			if i.Failure != "" {
				fmt.Println("       ", i.Failure)
			}
		}
	}
	return ctx.Err()
}
