package goruntime

import (
	"runtime"
	"sync"
)

// With several threads, Go wakes an idle one whenever a goroutine becomes runnable. For
// calls that come one at a time, that adds half to their CPU time and a quarter to their
// latency. On a small machine with no core to spare it adds a tenth, and serves no more
// calls. So a process runs Go code on one thread unless more would help, and then on
// Go's default number.
const (
	// It is busy at this much of a core, or this many goroutines waiting on average.
	busyCores, busyWaiting = 0.85, 1.0
	// More threads are no use if it could get under fewCores with them. But under
	// starvedCores it needs them, to get its part from other programs.
	fewCores, starvedCores = 1.6, 0.5
	// It changes its mind after so many intervals in a row.
	widenAfter, narrowAfter = 2, 10
)

func (u usage) strain() float64 { return max(u.cores/busyCores, u.waiting/busyWaiting) }

// calm is well short of busy, so that a steady load does not swing between the two.
func (u usage) calm() bool { return u.strain() < 0.5 }

// crowded can hold only on a small machine: however busy that is, a node's weight
// may get it half of the cores.
func (u usage) crowded(machine int) bool {
	return u.cores >= starvedCores && max(u.cores+u.idle, float64(machine)/2) < fewCores
}

// width decides between one thread and many. It starts with many.
type width struct {
	machine int // its cores
	narrow  bool
	// doubts counts the latest intervals in which the other width would have been better.
	doubts int
}

// observe reports whether the width has changed.
func (w *width) observe(u usage) bool {
	wrong, patience := u.calm() || u.crowded(w.machine), narrowAfter
	if w.narrow {
		wrong, patience = u.strain() >= 1 && !u.crowded(w.machine), widenAfter
	}
	if w.doubts++; !wrong {
		w.doubts = 0
	}
	if w.doubts < patience {
		return false
	}
	w.narrow, w.doubts = !w.narrow, 0
	return true
}

// threads is the width of this process.
var threads = struct {
	sync.Mutex
	width
}{width: width{machine: cores}}

func adjustThreads(u usage) {
	threads.Lock()
	defer threads.Unlock()
	switch changed := threads.observe(u); {
	case changed && threads.narrow:
		runtime.GOMAXPROCS(1)
	case changed:
		runtime.SetDefaultGOMAXPROCS()
	}
}

// Widen gives the process all its threads for the next second at least. Call it before
// work that would keep a lone thread from everything else, such as starting a program:
// Go cannot take a thread back until the child has begun to run.
func Widen() {
	threads.Lock()
	defer threads.Unlock()
	if threads.narrow {
		runtime.SetDefaultGOMAXPROCS()
	}
	threads.narrow, threads.doubts = false, 0
}
