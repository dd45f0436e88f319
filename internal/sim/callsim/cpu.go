package callsim

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// measureCPU starts counting the calling goroutine's CPU time, apart from that
// of runs beside it. It first collects the garbage of the set-up.
func measureCPU() (stop func() time.Duration) {
	runtime.GC()
	runtime.LockOSThread()
	start := threadCPU()
	return func() time.Duration {
		defer runtime.UnlockOSThread()
		return threadCPU() - start
	}
}

// threadCPU is 0 where the clock is missing, which leaves CPU out of the report.
func threadCPU() time.Duration {
	var t unix.Timespec
	if unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) != nil {
		return 0
	}
	return time.Duration(t.Nano())
}
