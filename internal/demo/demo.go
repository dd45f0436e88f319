// Package demo owns `dunlin demo`: it plays the same skewed calls against real
// node processes once for each policy, and prints how many were on time. Each
// policy gets a new cluster, so none profits from what another has learned.
package demo

import (
	"context"
	_ "embed" // for the scenario
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dunlin-faas/dunlin/internal/loadgen"
	"github.com/dunlin-faas/dunlin/internal/localcluster"
	"github.com/dunlin-faas/dunlin/internal/progress"
	"github.com/dunlin-faas/dunlin/internal/workload"
)

// Config is what the user may choose.
type Config struct {
	// Binary is the dunlin executable, which also holds the functions.
	Binary string
	// Duration is the length of each policy's load; zero is the scenario's own.
	Duration time.Duration
	Seed     uint64
	// Keep leaves the last cluster up, under a light load, until the context ends.
	Keep bool
	// JSON has Out get the table as JSON, and Progress the rest.
	JSON bool
	// Out gets the results, and Progress what only tells of the wait.
	Out, Progress io.Writer
}

//go:embed scenario.json
var scenario []byte

const startTimeout = time.Minute

// entrant is one row of the table.
type entrant struct {
	label    string
	settings localcluster.Settings
	overGRPC bool
}

// The baselines would do far worse with the default queue, in which calls wait
// past their deadline. `dunlin sim requests scenario.json` shows what suits them.
var entrants = []entrant{
	{label: "local", settings: localcluster.Settings{"policy": "local", "queue": 1}},
	{label: "power-of-n", settings: localcluster.Settings{
		"policy": "power-of-n", "queue": 1, "policy_options": map[string]int{"probes": 2, "headroom": 1},
	}},
	{label: "learn"},
	{label: "learn over gRPC", overGRPC: true},
}

const settingsNote = `Each policy got the same calls on a new cluster, so learn began from cold, with its defaults.
The baselines are tuned for this load: queue=1, and for power-of-n probes=2 headroom=1.`

// errInterrupted means that the context ended before the table was complete.
var errInterrupted = errors.New("interrupted; the demo's processes and files are gone")

// Run plays the demo. Whenever it returns, its processes and files are gone.
func Run(ctx context.Context, c Config) (err error) {
	w, err := loadWorkload(c.Duration)
	if err != nil {
		return err
	}
	results, printResults := c.Out, printTable
	if c.JSON {
		c.Out, printResults = c.Progress, printJSON
	}
	if err := introduce(c.Out, w, c.Seed); err != nil {
		return err
	}
	var cluster *localcluster.Cluster
	defer func() {
		if cluster != nil {
			err = errors.Join(err, cluster.Close())
		}
	}()
	var rows []row
	for i, e := range entrants {
		if cluster != nil {
			if err := cluster.Close(); err != nil {
				return err
			}
		}
		if cluster, err = localcluster.New(c.Binary); err != nil {
			return err
		}
		label := fmt.Sprintf("[%d/%d] %s", i+1, len(entrants), e.label)
		r, err := play(ctx, c, cluster, w, e, label)
		if ctx.Err() != nil {
			return errInterrupted
		}
		if err != nil {
			return fmt.Errorf("%s: %w", e.label, err)
		}
		fmt.Fprintf(c.Progress, "%s: %s on time\n", label, percent(r.Run.OnTime))
		rows = append(rows, r)
	}
	if err := printResults(results, rows); err != nil || !c.Keep {
		return err
	}
	return keep(ctx, c, cluster, w)
}

func loadWorkload(duration time.Duration) (*workload.Workload, error) {
	dir, err := os.MkdirTemp("", "dunlin-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "scenario.json")
	if err := os.WriteFile(path, scenario, 0o600); err != nil {
		return nil, err
	}
	return loadgen.Settings{Scenario: path, Duration: duration}.Workload(0)
}

func play(ctx context.Context, c Config, cluster *localcluster.Cluster, w *workload.Workload, e entrant, label string) (row, error) {
	line := progress.New(c.Progress, label)
	defer line.Done()
	if err := start(ctx, cluster, w, e); err != nil {
		return row{}, err
	}
	load := thumbnails(cluster, "thumbnail")
	load.SendWork, load.Seed, load.Progress = true, c.Seed, line.Update
	result, err := loadgen.Run(ctx, w, load)
	if err != nil {
		return row{}, err
	}
	r := row{entrant: e, Result: result}
	for _, n := range cluster.Nodes {
		m, err := n.Metrics(ctx)
		if err != nil {
			return row{}, fmt.Errorf("%w\n%s", err, n.Log())
		}
		r.decisions += m.Sum("dunlin_decisions_total")
		r.byPlugin += m.Sum("dunlin_decisions_total", `source="plugin"`)
	}
	return r, nil
}
