package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	overloadNodes, overloadSlots = 3, 4
	overloadWork                 = 100 * time.Millisecond
	overloadDeadline             = 300 * time.Millisecond
	// maxGrowth is how much the nodes' memory may rise from the first half of the
	// heaviest run to the second.
	maxGrowth = 1.1
)

// overloadSteps are multiples of capacity. The last runs twice as long.
var overloadSteps = []float64{0.8, 1, 1.5, 2, 5, 10}

// overload raises the load on one cluster in steps.
func (r *scaleRun) overload(ctx context.Context, c *localcluster.Cluster) error {
	function := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(overloadWork) }))
	defer function.Close()
	targets, err := form(ctx, c, times(overloadNodes, worker(function.URL, localcluster.Settings{"slots": overloadSlots}))...)
	if err != nil {
		return err
	}
	config := loadgen.Config{Targets: targets, Function: "work", Header: http.Header{"X-Dunlin-Deadline": {overloadDeadline.String()}}}
	capacity := overloadSlots / overloadWork.Seconds()
	fmt.Printf("capacity is %.0f calls/s\n%5s %10s %10s %7s %7s %22s\n", capacity*overloadNodes, "load", "offered/s", "on time/s", "late", "failed", "MB a node, each half")
	var peak, onTime float64
	var memory [2]float64
	for i, load := range overloadSteps {
		length := r.length
		if i == len(overloadSteps)-1 {
			length *= 2
		}
		scenario, err := workload.Steady("overload", workload.Type{Deadline: overloadDeadline}, slices.Repeat([]float64{load * capacity}, overloadNodes), length)
		if err != nil {
			return err
		}
		var sampler sync.WaitGroup
		var memoryErr error
		sampler.Go(func() {
			for half := 0; half < 2 && memoryErr == nil; half++ {
				memory[half], memoryErr = highestMemory(ctx, c.Nodes, length/2)
			}
		})
		config.Seed = uint64(i)
		result, err := loadgen.Run(ctx, scenario.Workload(), config)
		if sampler.Wait(); err != nil || memoryErr != nil {
			return errors.Join(err, memoryErr)
		}
		offered := float64(result.Run.Offered) / length.Seconds()
		onTime = offered * float64(result.Run.OnTime)
		peak = max(peak, onTime)
		fmt.Printf("%4gx %10.0f %10.1f %6.1f%% %6.1f%% %15.1f %6.1f\n", load, offered, onTime, 100*result.Run.Late, 100*result.Run.Failed, memory[0], memory[1])
	}
	r.check(onTime > 0.9*peak, "at ten times capacity, on-time answers are %.1f%% of their peak; the target is above 90%%", 100*onTime/peak)
	r.check(memory[1] < maxGrowth*memory[0], "memory in the second half of that run is %.2f times that in the first; the target is below %.1f", memory[1]/memory[0], maxGrowth)
	return nil
}

// highestMemory watches for that long, and returns the highest mean resident size.
func highestMemory(ctx context.Context, nodes []*localcluster.Node, length time.Duration) (highest float64, err error) {
	for end := time.Now().Add(length); time.Now().Before(end) && ctx.Err() == nil; sleepUntil(ctx, time.Now().Add(200*time.Millisecond)) {
		use, err := totals(nodes)
		if err != nil {
			return 0, err
		}
		highest = max(highest, use.resident/float64(len(nodes)))
	}
	return highest, nil
}
