package samples

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// burn computes for ?ms= of CPU time, however long a quota makes that take.
func burn(w http.ResponseWriter, r *http.Request) {
	d, err := requestedTime(r, "ms")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body) // The server notices a client leaving only after that.
	if !compute(r.Context(), d) {
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintf(w, "burned %v\n", d)
}

// compute reports whether it used that much CPU time before ctx ended. It yields each
// millisecond, so that calls share the cores evenly, as threads would.
func compute(ctx context.Context, d time.Duration) bool {
	var sum [sha256.Size]byte
	for d > 0 && ctx.Err() == nil {
		runtime.LockOSThread()
		began := threadTime()
		for threadTime()-began < min(d, time.Millisecond) {
			for range 100 {
				sum = sha256.Sum256(sum[:])
			}
		}
		d -= threadTime() - began
		runtime.UnlockOSThread()
		runtime.Gosched()
	}
	return d <= 0
}

func threadTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		return time.Duration(time.Now().UnixNano())
	}
	return time.Duration(t.Nano())
}
