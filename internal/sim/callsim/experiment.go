package callsim

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// Case is a workload, and the one on which baselines are tuned for it.
type Case struct {
	Workload *workload.Workload
	// Pilot may be shorter, or the same. Without one, nothing is tuned.
	Pilot *workload.Workload
}

// Entrant is a setting to compare. With a Plugin, the plug-in decides and the
// setting supplies the rest of each node.
type Entrant struct {
	Setting
	Plugin Connector
}

// Experiment runs every entrant on every case with every seed.
type Experiment struct {
	Cases    []Case
	Entrants []Entrant
	Seeds    []uint64
	// State, Export and MeasureCPU are as in Config.
	State      []byte
	Export     bool
	MeasureCPU bool
	// Progress, if set, is told the fraction done, from any goroutine.
	Progress func(fraction float64)

	played, total atomic.Int64
}

// Run returns the report, and with Export the last run's learned state.
func (e *Experiment) Run(ctx context.Context) (*report.Report, []byte, error) {
	type pairing struct {
		Case
		Entrant
		grid []Setting
	}
	var pairings []pairing
	for _, c := range e.Cases {
		for _, entrant := range e.Entrants {
			p := pairing{Case: c, Entrant: entrant}
			if c.Pilot != nil && entrant.Plugin == nil {
				var err error
				if p.grid, err = entrant.grid(); err != nil {
					return nil, nil, err
				}
			}
			if len(p.grid) > 1 {
				e.total.Add(int64(len(p.grid)) * int64(c.Pilot.Duration))
			}
			e.total.Add(int64(len(e.Seeds)) * int64(c.Workload.Duration))
			pairings = append(pairings, p)
		}
	}

	var out report.Report
	var runs []Config
	for _, p := range pairings {
		out.Note(p.Workload.Notes...)
		if len(p.grid) > 1 {
			best, err := e.tune(ctx, p.Pilot, p.grid)
			if err != nil {
				return nil, nil, err
			}
			out.Note(fmt.Sprintf("%s: the best of %d settings was %s", p.Workload.Name, len(p.grid), best.Label))
			p.Queue, p.Options = best.Queue, best.Options
		}
		for _, seed := range e.Seeds {
			runs = append(runs, Config{
				Workload: p.Workload, Setting: p.Setting, Seed: seed,
				State: e.State, Export: e.Export, Plugin: p.Plugin, MeasureCPU: e.MeasureCPU,
			})
		}
	}
	results, err := e.runAll(ctx, runs)
	if err != nil {
		return nil, nil, err
	}
	var last []byte
	for i, run := range runs {
		out.Add(run.Workload.Name, run.Setting.Label, run.Seed, results[i].Run)
		last = results[i].State
	}
	return &out, last, nil
}

func (e *Experiment) tune(ctx context.Context, pilot *workload.Workload, grid []Setting) (Setting, error) {
	runs := make([]Config, len(grid))
	for i, s := range grid {
		runs[i] = Config{Workload: pilot, Setting: s, Seed: e.Seeds[0]}
	}
	results, err := e.runAll(ctx, runs)
	if err != nil {
		return Setting{}, err
	}
	best := 0
	for i := range results {
		if results[i].OnTime > results[best].OnTime {
			best = i
		}
	}
	return grid[best], nil
}

func (e *Experiment) runAll(ctx context.Context, runs []Config) ([]Result, error) {
	results := make([]Result, len(runs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, run := range runs {
		// A plug-in keeps one state for each node ID, which runs must not share at
		// once. CPU time is truer without a neighbour.
		if run.Plugin != nil || run.MeasureCPU {
			group.SetLimit(1)
		}
	}
	for i, run := range runs {
		run.Progress = e.advance
		group.Go(func() (err error) {
			if results[i], err = Run(ctx, run); err != nil {
				return fmt.Errorf("%s on %s: %w", run.Setting.Label, run.Workload.Name, err)
			}
			return nil
		})
	}
	return results, group.Wait()
}

func (e *Experiment) advance(played time.Duration) {
	if done := e.played.Add(int64(played)); e.Progress != nil {
		e.Progress(float64(done) / float64(e.total.Load()))
	}
}
