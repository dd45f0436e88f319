// Package demo owns `dunlin demo`: it plays the same skewed mix of ordinary calls against real
// node processes once for each policy, and prints how many were on time. Each
// policy gets a new cluster, so none profits from what another has learned.
package demo

import (
	"cmp"
	"context"
	_ "embed" // for the workload
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/sys/progress"
)

// Config is what the user may choose.
type Config struct {
	// Binary is the dunlin executable, which also holds the functions.
	Binary string
	// Duration is the length of each policy's load; zero is the usual one.
	Duration time.Duration
	Seed     uint64
	// Keep leaves the last cluster up, under a light load, until the context ends.
	Keep bool
	// JSON has Out get the table as JSON, and Progress the rest.
	JSON bool
	// Out gets the results, and Progress what only tells of the wait.
	Out, Progress io.Writer
}

//go:embed workload.json
var mix []byte

const startTimeout, usualDuration = time.Minute, 8 * time.Second

// entrant is one row of the table.
type entrant struct {
	label    string
	settings localcluster.Settings
	overGRPC bool
}

// The baselines would do far worse with the default queue, in which calls wait
// past their deadline.
var entrants = []entrant{
	{label: "local", settings: localcluster.Settings{"policy": "local", "queue": 1}},
	{label: "power-of-n", settings: localcluster.Settings{
		"policy": "power-of-n", "queue": 1, "policy_options": map[string]int{"probes": 2, "headroom": 1},
	}},
	{label: "learn"},
	{label: "learn over gRPC", overGRPC: true},
}

const settingsNote = `Each policy got the same calls on a new cluster, so all began from cold, and had to find each function's limit.
learn has its defaults. The baselines are tuned for this load: queue=1, and for power-of-n probes=2 headroom=1.`

// errInterrupted means that the context ended before the table was complete.
var errInterrupted = errors.New("interrupted; the demo's processes and files are gone")

// Run plays the demo. Whenever it returns, its processes and files are gone.
func Run(ctx context.Context, c Config) (err error) {
	services, err := workload.ParseServices(mix)
	if err != nil {
		return err
	}
	w := services.Workload("demo", cmp.Or(c.Duration, usualDuration))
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
		r, err := play(ctx, c, cluster, services, w, e, label)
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
	return keep(ctx, c, cluster, services)
}

func play(ctx context.Context, c Config, cluster *localcluster.Cluster, services *workload.Services, w *workload.Workload, e entrant, label string) (row, error) {
	line := progress.New(c.Progress, label)
	defer line.Done()
	if err := start(ctx, cluster, services, e); err != nil {
		return row{}, err
	}
	load := calls(cluster, services)
	load.Seed, load.Progress = c.Seed, line.Update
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
