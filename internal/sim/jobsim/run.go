package jobsim

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// Comparison is the runs of one trace under one or more schedulers.
type Comparison struct {
	Results []*Result
	// Notes are remarks that a reader of the figures needs.
	Notes     []string
	nodeNames []string
}

// Run plays the trace on the topology under each scheduler. progress, which may be nil, is told the fraction done.
func (s *Settings) Run(ctx context.Context, trace, topology string, progress func(float64)) (*Comparison, error) {
	entrants, err := s.resolve()
	if err != nil {
		return nil, err
	}
	jobs, err := readTrace(trace, s.penalty)
	if err != nil {
		return nil, err
	}
	c, cfg := &Comparison{}, s.model
	if c.nodeNames, cfg.Nodes, err = readTopology(topology, s.node, s.meganode); err != nil {
		return nil, err
	}
	cfg.Run, cfg.Stop = inParallel, func() bool { return ctx.Err() != nil }
	for i, e := range entrants {
		cfg.Scheduler, cfg.Pushback = e.scheduler, e.pushback
		if progress != nil {
			cfg.Progress = func(done float64) { progress((float64(i) + done) / float64(len(entrants))) }
		}
		record, err := jobmodel.Simulate(cfg, jobs)
		if errors.Is(err, jobmodel.ErrStopped) {
			return nil, fmt.Errorf("%s was interrupted: %w", e.name, context.Cause(ctx))
		} else if err != nil {
			return nil, fmt.Errorf("%s under %s: %w", trace, e.name, err)
		}
		c.Results = append(c.Results, newResult(e.name, record, cfg.Nodes))
		c.noteTree(record.Tree)
	}
	c.noteIdleSettings(&cfg, entrants, jobs)
	return c, nil
}

func inParallel(n int, work func(i int)) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { work(i); return nil })
	}
	_ = group.Wait() // no work fails
}

func (c *Comparison) noteTree(tree *jobmodel.Tree) {
	if tree == nil {
		return
	}
	c.Notes = append(c.Notes, fmt.Sprintf("SYMBEX shows the best of its leaves (%d), whose total job times run from %d to %d ms.",
		len(tree.Totals), slices.Min(tree.Totals), slices.Max(tree.Totals)))
	if tree.Stalled > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("Leaves that stalled, and so have no total: %d.", tree.Stalled))
	}
	if tree.Capped {
		c.Notes = append(c.Notes, "SYMBEX hit its cap, so a better leaf may exist; raise --symbex-max-leaves.")
	}
}

// noteIdleSettings points out what the user asked for to no effect.
func (c *Comparison) noteIdleSettings(cfg *jobmodel.Config, entrants []entrant, jobs []jobmodel.Job) {
	elastic := slices.ContainsFunc(entrants, func(e entrant) bool { return e.scheduler >= jobmodel.Greedy })
	modelled := slices.ContainsFunc(jobs, func(job jobmodel.Job) bool {
		return slices.ContainsFunc(job.Classes, func(c jobmodel.Class) bool { return c.Penalty.Model != jobmodel.NoModel })
	})
	if elastic && !modelled {
		c.Notes = append(c.Notes, "No task has a penalty model, so none can be elastic; try --penalty STEP --ib 1.5.")
	}
	if cfg.FillGaps && !cfg.Reservations {
		c.Notes = append(c.Notes, "Gap filling does nothing without --reservations.")
	}
}
