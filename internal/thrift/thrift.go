// Package thrift fits the Go runtime to a proxy that shares a small machine with the
// functions: little memory, and one core for as long as more would not help. It changes the
// whole process, so only a command may start it.
package thrift

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/periodic"
)

var cores = runtime.GOMAXPROCS(0)

// Cores is how many the process could use when it started. Unlike runtime.NumCPU it
// heeds a container's quota, and unlike runtime.GOMAXPROCS it stays the same after Start.
func Cores() int { return cores }

const interval = 100 * time.Millisecond

// Start adjusts the runtime until stop is called. It leaves alone what GOGC or
// GOMAXPROCS has set.
func Start() (stop func()) {
	var steps []func()
	if os.Getenv("GOGC") == "" {
		steps = append(steps, heapStep())
	}
	if os.Getenv("GOMAXPROCS") == "" && cores > 1 {
		steps = append(steps, threadsStep())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() {
		periodic.Run(ctx, interval, func() {
			for _, step := range steps {
				step()
			}
		})
	})
	return func() { cancel(); loop.Wait() }
}

// headroom is the garbage that may gather between collections. Go's default, as much as
// is live, would collect a small heap many times a second, and double a large one.
const headroom = 12 << 20

// gcPercent gives about that headroom, within limits, to a program with so much live
// memory. Its steps are coarse, since each change stops the world.
func gcPercent(live uint64) int {
	const step, least, most = 25, 50, 300
	return int(min(max(100*headroom/max(1, live)/step*step, least), most))
}

func heapStep() func() {
	roots := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	current := 0
	return func() {
		metrics.Read(roots)
		if percent := gcPercent(roots[0].Value.Uint64() + roots[1].Value.Uint64()); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
