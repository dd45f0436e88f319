package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/cli/deploy"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

// The targets, in milliseconds.
const (
	maxDeployMS    = 2000
	maxAddedColdMS = 20
	maxPauseMS     = 100
)

const (
	appNodes     = 5
	shippedBytes = 1 << 20
	stateBytes   = 1 << 20
	// roundLimit ends a round that hangs.
	roundLimit = time.Minute
	// quiet lets the work of one step die down before the next is timed.
	quiet = 200 * time.Millisecond
)

// The rows of the report.
const (
	deployRow   = "deploy to first answer"
	bareRow     = "bare start to first answer"
	coldHereRow = "cold call, at its own node"
	coldAwayRow = "cold call, at another node"
	longestRow  = "longest call in a migration"
	heldRow     = "calls held, as the source reports"
)

// appsRun drives five nodes. Commands go to n0, functions run on n1 (and n2, to
// migrate), and calls from elsewhere enter at n3, so that nothing has a short cut.
type appsRun struct {
	rounds  int
	cluster *localcluster.Cluster
	client  deploy.Client
	millis  map[string][]float64
}

func appsBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	a := appsRun{millis: map[string][]float64{}}
	flags.IntVar(&a.rounds, "rounds", 11, "rounds of each measurement")
	return a.run
}

func (a *appsRun) run(ctx context.Context, binary string) (err error) {
	if a.rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	var each []localcluster.Settings
	for i := range appNodes {
		each = append(each, localcluster.Settings{"labels": localcluster.Settings{"place": i}, "docker": "off"})
	}
	if a.cluster, err = startCluster(ctx, binary, each...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.cluster.Close()) }()
	a.client.Admin = a.cluster.Nodes[0].Admin
	for _, step := range []struct {
		name    string
		measure func(context.Context, int) error
	}{{"deploy", a.deploy}, {"cold start", a.coldStart}, {"migration", a.migration}} {
		// Round 0 sets the step up and warms it, and is not counted.
		for round := range a.rounds + 1 {
			ctx, cancel := context.WithTimeout(ctx, roundLimit)
			err := step.measure(ctx, round)
			if cancel(); err != nil {
				return fmt.Errorf("%s, round %d: %w", step.name, round, err)
			}
		}
	}
	return a.report()
}

func (a *appsRun) record(row string, round int, took time.Duration) {
	if ms := took.Seconds() * 1000; round > 0 {
		a.millis[row] = append(a.millis[row], ms)
		fmt.Fprintf(os.Stderr, "round %d of %d: %s %.1f ms\n", round, a.rounds, row, ms)
	}
}

// deploy times the real command, with a new app and new files in each round.
func (a *appsRun) deploy(ctx context.Context, round int) error {
	name := fmt.Sprint("fresh", round)
	dir := filepath.Join(a.cluster.Dir, name)
	data := make([]byte, shippedBytes)
	_, _ = rand.Read(data) // It never fails.
	text := fmt.Sprintf(`{app: %s, functions: [{name: %[1]s, command: [./run, %q], files: ., constraints: {place: 1}}]}`, name, a.cluster.Binary)
	if err := errors.Join(
		os.Mkdir(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "app.yaml"), []byte(text), 0o644),
		os.WriteFile(filepath.Join(dir, "data"), data, 0o644),
		os.WriteFile(filepath.Join(dir, "run"), []byte("#!/bin/sh\nexec \"$1\" sample sleep\n"), 0o755),
	); err != nil {
		return err
	}
	time.Sleep(quiet)
	began := time.Now()
	command, err := a.cluster.Spawn(name, []string{"DUNLIN_ADMIN_TOKEN=" + a.cluster.Token}, a.cluster.Binary, "deploy", dir, "--node", a.client.Admin.URL)
	if err != nil {
		return err
	}
	if err := firstAnswer(ctx, a.functionURL(3, name), 2*time.Millisecond); err != nil {
		return fmt.Errorf("%w\n%s", err, command.Log())
	}
	a.record(deployRow, round, time.Since(began))
	if command.ExitCode() != 0 {
		return errors.New(command.Log())
	}
	var accepted adminapi.Accepted
	if err = a.client.Admin.Do(ctx, http.MethodDelete, adminapi.Named(adminapi.AppsPath, name), nil, &accepted); err == nil {
		_, err = a.client.Wait(ctx, accepted)
	}
	return err
}

// coldStart times one program started bare, and then woken by a call, in turn.
func (a *appsRun) coldStart(ctx context.Context, round int) error {
	if round == 0 {
		if _, err := install(ctx, a.cluster, "cold", "sleep", "replicas: {min: 0, max: 1}, idle: 100ms, constraints: {place: 1}"); err != nil {
			return err
		}
	}
	for _, entry := range []struct {
		row  string
		node int
	}{{coldHereRow, 1}, {coldAwayRow, 3}} {
		if err := a.awaitCold(ctx); err != nil {
			return err
		}
		if err := a.bareStart(ctx, round); err != nil {
			return err
		}
		time.Sleep(quiet)
		began := time.Now()
		if _, err := fetch(ctx, http.MethodGet, a.functionURL(entry.node, "cold")); err != nil {
			return err
		}
		a.record(entry.row, round, time.Since(began))
	}
	return nil
}

func (a *appsRun) awaitCold(ctx context.Context) error {
	for {
		var app adminapi.App
		if err := a.client.Admin.Do(ctx, http.MethodGet, adminapi.Named(adminapi.AppsPath, "cold"), nil, &app); err != nil {
			return fmt.Errorf("waiting for the function to go cold: %w", err)
		}
		time.Sleep(quiet)
		if instances := app.Functions[0].Instances; len(instances) == 1 && instances[0].State == "cold" {
			return nil
		}
	}
}

func (a *appsRun) bareStart(ctx context.Context, round int) error {
	address, err := localcluster.FreeAddress()
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(address)
	began := time.Now()
	process, err := a.cluster.Spawn("bare", []string{"PORT=" + port}, a.cluster.Binary, "sample", "sleep")
	if err != nil {
		return err
	}
	defer process.Kill()
	if err := firstAnswer(ctx, "http://"+address, 200*time.Microsecond); err != nil {
		return err
	}
	a.record(bareRow, round, time.Since(began))
	return nil
}

// migration moves a counter between n1 and n2 while a client at n3 counts.
func (a *appsRun) migration(ctx context.Context, round int) error {
	url := a.functionURL(3, "counter")
	move := func(to int) (done adminapi.Migrated, err error) {
		err = a.client.Admin.Do(ctx, http.MethodPost, adminapi.MigratePath, adminapi.Migration{Function: "counter", To: a.cluster.Nodes[to].Name}, &done)
		return done, err
	}
	if round == 0 {
		app, err := install(ctx, a.cluster, "counter", "counter", "stateful: true")
		if err == nil && app.Functions[0].Instances[0].Node != a.cluster.Nodes[1].Name {
			_, err = move(1)
		}
		if err == nil {
			err = firstAnswer(ctx, url, quiet)
		}
		if err == nil {
			_, err = fetch(ctx, http.MethodPut, fmt.Sprint(url, "/ballast?bytes=", stateBytes))
		}
		if err != nil {
			return err
		}
	}
	stop, counted := make(chan struct{}), make(chan error)
	var longest time.Duration
	go func() {
		var err error
		longest, err = count(ctx, url, stop)
		counted <- err
	}()
	time.Sleep(quiet)
	done, err := move(2 - round%2)
	time.Sleep(quiet)
	close(stop)
	if err := errors.Join(err, <-counted); err != nil {
		return err
	}
	if done.StateBytes < stateBytes {
		return fmt.Errorf("only %d bytes of state moved", done.StateBytes)
	}
	a.record(longestRow, round, longest)
	a.record(heldRow, round, time.Duration(done.PauseMS*float64(time.Millisecond)))
	return nil
}

// count calls a counter back to back until stop closes, and returns the longest
// call. A failed call, or an increment that is lost or doubled, is an error.
func count(ctx context.Context, url string, stop <-chan struct{}) (longest time.Duration, err error) {
	for last := 0; ; {
		select {
		case <-stop:
			return longest, nil
		default:
		}
		began := time.Now()
		text, err := fetch(ctx, http.MethodPost, url)
		if err != nil {
			return 0, err
		}
		longest = max(longest, time.Since(began))
		n, err := strconv.Atoi(text)
		if err != nil || last > 0 && n != last+1 {
			return 0, fmt.Errorf("the counter answered %q after %d", text, last)
		}
		last = n
	}
}

func (a *appsRun) functionURL(node int, function string) string {
	return a.cluster.Nodes[node].URL + "/function/" + function
}

func firstAnswer(ctx context.Context, url string, pause time.Duration) error {
	for {
		if _, err := fetch(ctx, http.MethodGet, url); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(pause)
	}
}

func (a *appsRun) report() error {
	middle := func(row string) float64 { return median(a.millis[row], func(ms float64) float64 { return ms }) }
	fmt.Printf("\n%d rounds on %d nodes, with 1 MiB of files and 1 MiB of state\n", a.rounds, appNodes)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(out, "\tmedian ms\tleast\tmost\t")
	for _, row := range []string{deployRow, bareRow, coldHereRow, coldAwayRow, longestRow, heldRow} {
		fmt.Fprintf(out, "%s\t%.1f\t%.1f\t%.1f\t\n", row, middle(row), slices.Min(a.millis[row]), slices.Max(a.millis[row]))
	}
	if err := out.Flush(); err != nil {
		return err
	}
	var v verdicts
	under := func(what string, ms, limit float64) {
		v.check(ms < limit, "%s %.1f ms; the target is under %.0f", what, ms, limit)
	}
	under("deploy to first answer takes", middle(deployRow), maxDeployMS)
	under("at the function's node, Dunlin adds to a cold start", middle(coldHereRow)-middle(bareRow), maxAddedColdMS)
	under("from another node, Dunlin adds to a cold start", middle(coldAwayRow)-middle(bareRow), maxAddedColdMS)
	under("the longest call in a migration takes", middle(longestRow), maxPauseMS)
	return v.err()
}
