package samples

import (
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
	d, err := requestedTime(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = io.Copy(io.Discard, r.Body) // The server notices a client leaving only after that.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var sum [sha256.Size]byte
	for began := threadTime(); threadTime()-began < d; {
		if r.Context().Err() != nil {
			return
		}
		for range 500 {
			sum = sha256.Sum256(sum[:])
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintf(w, "burned %v\n", d)
}

func threadTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		return time.Duration(time.Now().UnixNano())
	}
	return time.Duration(t.Nano())
}
