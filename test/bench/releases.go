package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

//go:embed servers/release.py
var releaseServer []byte

// The targets.
const (
	maxSpoilt      = 0.05
	maxIdleRelease = 5 * time.Second
)

const (
	releaseNodes = 3
	// clientPatience is how long a caller waits for an answer.
	clientPatience = 10 * time.Second

	pythonServer   = `command: [python3, release.py]`
	gunicornServer = `command: [gunicorn, -b, "127.0.0.1:$PORT", "release:app"]`
	execScript     = `mode: exec, command: [sh, -c, 'test -z "$FAULT" || { echo no such file >&2; exit 1; }; echo $VERSION']`
)

// brokenReleases each have a function, its fault, and what the deploy must show of its output.
var brokenReleases = []struct{ name, function, fault, shows string }{
	{"listens, then dies", pythonServer, "dies", "cannot reach the database"},
	{"gunicorn with a bad import", gunicornServer, "import", "no_such_module"},
	{"answers 500", pythonServer, "500", "no such table"},
	{"exec script that fails", execScript, "exit", "no such file"},
	{"hangs", pythonServer, "hangs", "waiting for a lock"},
}

// releasesRun deploys with the real command and default settings, to a replica on each node.
type releasesRun struct {
	good, rate int
	parts      string
	cluster    *localcluster.Cluster
	deploys    atomic.Int64
	verdicts
}

func releasesBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	r := new(releasesRun)
	flags.IntVar(&r.good, "good", 50, "good releases in a row")
	flags.IntVar(&r.rate, "rate", 100, "calls a second to each function")
	flags.StringVar(&r.parts, "parts", "idle,broken,good", "the releases to make")
	return r.run
}

func (r *releasesRun) run(ctx context.Context, binary string) (err error) {
	if r.good < 1 || r.rate < 1 || r.rate > 10_000 {
		return errors.New("-good must be at least 1, and -rate from 1 to 10,000")
	}
	var steps []func(context.Context) error
	for part := range strings.SplitSeq(r.parts, ",") {
		step := map[string]func(context.Context) error{"idle": r.idle, "broken": r.broken, "good": r.sound}[part]
		if step == nil {
			return fmt.Errorf("-parts has %q; use idle, broken or good", part)
		}
		steps = append(steps, step)
	}
	if r.cluster, err = localcluster.New(binary); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	for range releaseNodes {
		if _, err := r.cluster.Add(localcluster.Settings{"docker": "off"}); err != nil {
			return err
		}
	}
	forming, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	if err := r.cluster.Await(forming); err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return r.err()
}

// deploy returns an error with the command's output if that fails.
func (r *releasesRun) deploy(app, function, version, fault string) error {
	text := fmt.Sprintf(`{app: %s, functions: [{name: %[1]s, %s, files: ., replicas: %d, env: {VERSION: %q, FAULT: %q}}]}`, app, function, releaseNodes, version, fault)
	return ship(r.cluster, fmt.Sprint("deploy", r.deploys.Add(1)), text, "release.py", releaseServer)
}

// loaded counts the calls that begin during work, at a steady pace and at each node in turn.
// The errors that a function always has are counted apart.
func (r *releasesRun) loaded(ctx context.Context, function string, work func()) (calls, failed, usual int64) {
	var group sync.WaitGroup
	var mu sync.Mutex
	done, ticker := make(chan struct{}), time.NewTicker(time.Second/time.Duration(r.rate))
	defer ticker.Stop()
	go func() {
		defer close(done)
		work()
	}()
	for ; ; calls++ {
		select {
		case <-done:
			group.Wait()
			return calls, failed, usual
		case <-ticker.C:
		}
		url := r.cluster.Nodes[calls%releaseNodes].URL + "/function/" + function
		group.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, clientPatience)
			defer cancel()
			body, err := fetch(ctx, "GET", url)
			mu.Lock()
			defer mu.Unlock()
			if body == "as usual" {
				usual++
			} else if err != nil {
				failed++
			}
		})
	}
}

func (r *releasesRun) idle(context.Context) error {
	if err := r.deploy("idle", pythonServer, "old", ""); err != nil {
		return err
	}
	began := time.Now()
	err := r.deploy("idle", pythonServer, "new", "")
	r.check(time.Since(began) < maxIdleRelease, "a good release of an idle app takes %.1f s; the target is under %s", time.Since(began).Seconds(), maxIdleRelease)
	return err
}

func (r *releasesRun) broken(ctx context.Context) error {
	for i, b := range brokenReleases {
		app := fmt.Sprint("broken", i)
		if err := r.deploy(app, b.function, "old", ""); err != nil {
			return err
		}
		if err := firstAnswer(ctx, r.cluster.Nodes[0].URL+"/function/"+app, quiet); err != nil {
			return err
		}
		var failure error
		var took time.Duration
		calls, failed, _ := r.loaded(ctx, app, func() {
			began := time.Now()
			failure = r.deploy(app, b.function, "new", b.fault)
			took = time.Since(began)
		})
		serves := true
		for call := range 30 {
			body, err := fetch(ctx, "GET", r.cluster.Nodes[call%releaseNodes].URL+"/function/"+app)
			serves = serves && err == nil && body == "old"
		}
		explained := strings.HasPrefix(fmt.Sprint(failure), "exit status 1:") && strings.Contains(failure.Error(), b.shows)
		if !explained {
			fmt.Fprintln(os.Stderr, failure)
		}
		r.check(explained && serves && float64(failed) < maxSpoilt*float64(calls),
			"%s: %d of %d calls failed (%.1f%%) in %.1f s; exit 1 with its stderr: %t; the old revision serves: %t",
			b.name, failed, calls, 100*float64(failed)/float64(max(calls, 1)), took.Seconds(), explained, serves)
	}
	return nil
}

// sound makes the good releases of two apps side by side.
func (r *releasesRun) sound(ctx context.Context) error {
	var group errgroup.Group
	var printing sync.Mutex
	for app, fault := range map[string]string{"sound": "", "flaky": "flaky"} {
		group.Go(func() error {
			if err := r.deploy(app, pythonServer, "first", fault); err != nil {
				return err
			}
			var seconds []float64
			refused := 0
			calls, failed, usual := r.loaded(ctx, app, func() {
				for version := 0; version < r.good && ctx.Err() == nil; version++ {
					began := time.Now()
					if err := r.deploy(app, pythonServer, fmt.Sprint(version), fault); err != nil {
						fmt.Fprintln(os.Stderr, err)
						refused++
					}
					seconds = append(seconds, time.Since(began).Seconds())
				}
			})
			if ctx.Err() != nil {
				return ctx.Err()
			}
			printing.Lock()
			defer printing.Unlock()
			r.check(failed == 0 && refused == 0, "%d good releases of a %s function: %d taken back; of %d calls %d failed, and %d got its usual 500; median %.1f s, longest %.1f s",
				r.good, app, refused, calls, failed, usual, median(seconds, func(s float64) float64 { return s }), slices.Max(seconds))
			return nil
		})
	}
	return group.Wait()
}
