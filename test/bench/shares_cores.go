package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

// coresCase has two tenants compete for the cores of one node that has no slots. Each
// calls a function for that much CPU time.
type coresCase struct {
	name      string
	functions [2]string
	cpu       [2]time.Duration
}

var coresCases = []coresCase{
	{"cores, one function", [2]string{"one", "one"}, [2]time.Duration{30 * time.Millisecond, 30 * time.Millisecond}},
	{"cores, a function each", [2]string{"one", "two"}, [2]time.Duration{50 * time.Millisecond, 20 * time.Millisecond}},
}

func (r *shareRun) playCores(ctx context.Context, c coresCase, v *verdicts) (err error) {
	cluster, err := localcluster.New(r.binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	command := []string{cluster.Binary, "sample", "service"}
	node, err := cluster.Add(localcluster.Settings{
		"policy": r.policy, "functions": []localcluster.Settings{{"name": "one", "command": command}, {"name": "two", "command": command}},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(cluster.Await(ctx), declare(ctx, node, "a", 30), declare(ctx, node, "b", 10)); err != nil {
		return err
	}
	var used [2]float64
	var loads errgroup.Group
	for i, name := range []string{"a", "b"} {
		loads.Go(func() error {
			t, capacity := contender{name: name, load: [shareNodes]float64{1.2}, deadline: 400 * time.Millisecond}, float64(runtime.NumCPU())/c.cpu[i].Seconds()
			result, err := offer(ctx, cluster, t, capacity, r.length, fmt.Sprint(c.functions[i], "?cpu=", c.cpu[i].Milliseconds()), false, uint64(i+1))
			if err == nil {
				used[i] = float64(result.Run.OnTime+result.Run.Late) * float64(result.Run.Offered) * c.cpu[i].Seconds()
			}
			return err
		})
	}
	if err := errors.Join(loads.Wait(), ctx.Err()); err != nil {
		return err
	}
	percent := 100 * used[0] / (used[0] + used[1])
	v.check(math.Abs(percent-75) <= 5, "%s: %.1f%% of the CPU time for the share of 75%% (cores %.0f%% busy)",
		c.name, percent, 100*(used[0]+used[1])/r.length.Seconds()/float64(runtime.NumCPU()))
	return nil
}
