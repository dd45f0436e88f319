package goruntime

import (
	"runtime"
	"sync/atomic"
)

// batchWaiting is how many goroutines must be waiting, on average, for batches to form.
// With fewer, the one that goes ahead might be a long computation.
const batchWaiting = 4

var batching atomic.Bool

// Batch lets the other goroutines go first, if many are waiting. Called between a
// call's system calls and its own work, it has calls take each stage together. The
// stage's code then stays in the processor's caches, and a process that is written to
// wakes once for many writes. At full load that saves about a seventh of a call's CPU.
func Batch() {
	if batching.Load() {
		runtime.Gosched()
	}
}
