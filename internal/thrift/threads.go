package thrift

import (
	"math"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"
)

// With several threads, Go wakes an idle one whenever a goroutine becomes runnable. For
// calls that come one at a time, that adds half to their CPU time and a quarter to their
// latency, and the thread finds nothing to do. So a process runs Go code on one thread
// while it is calm, and on Go's default number as soon as it is not.
const (
	// It widens at this much of a core, or this many goroutines waiting on average.
	busyCores, busyWaiting = 0.85, 1.0
	// It narrows after calmFor intervals under half of both.
	calmFor = 20
	// trackedEvery is the share of waits that the runtime's histogram counts.
	trackedEvery = 8
)

// width decides between one thread and many. It starts with many.
type width struct{ calm int }

func (w *width) narrow() bool { return w.calm >= calmFor }

// observe takes the averages of one interval.
func (w *width) observe(cores, waiting float64) {
	switch strain := max(cores/busyCores, waiting/busyWaiting); {
	case strain >= 1, strain >= 0.5 && !w.narrow():
		w.calm = 0
	case !w.narrow():
		w.calm++
	}
}

func threadsStep() func() {
	var w width
	waits := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	read := func() (at time.Time, cpu, waited float64) {
		metrics.Read(waits)
		return time.Now(), cpuSeconds(), trackedEvery * leastSum(waits[0].Value.Float64Histogram())
	}
	lastAt, lastCPU, lastWaited := read()
	return func() {
		at, cpu, waited := read()
		elapsed, was := at.Sub(lastAt).Seconds(), w.narrow()
		w.observe((cpu-lastCPU)/elapsed, (waited-lastWaited)/elapsed)
		lastAt, lastCPU, lastWaited = at, cpu, waited
		switch {
		case w.narrow() && !was:
			runtime.GOMAXPROCS(1)
		case was && !w.narrow():
			runtime.SetDefaultGOMAXPROCS()
		}
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// leastSum adds up a histogram's values, each as the lower bound of its bucket.
func leastSum(h *metrics.Float64Histogram) (sum float64) {
	for i, count := range h.Counts {
		if bound := h.Buckets[i]; !math.IsInf(bound, 0) {
			sum += float64(count) * bound
		}
	}
	return sum
}
