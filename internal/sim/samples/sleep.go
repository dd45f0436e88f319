package samples

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	maxMillis = 3_600_000
	minSpeed  = 0.001
	maxSpeed  = 1000
)

// sleeper stands for work on a machine whose speed can be changed while it runs.
type sleeper struct{ speed atomic.Uint64 } // the bits of a float64

func newSleeper() *sleeper {
	s := new(sleeper)
	s.speed.Store(math.Float64bits(1))
	return s
}

func (s *sleeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	if r.Method == http.MethodPut && r.URL.Path == "/speed" {
		factor, err := number("factor", r.URL.Query().Get("factor"), minSpeed, maxSpeed)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.speed.Store(math.Float64bits(factor))
		w.WriteHeader(http.StatusNoContent)
		return
	}
	d, err := requestedTime(r, "ms")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	d = time.Duration(float64(d) / math.Float64frombits(s.speed.Load()))
	// The server notices a client leaving only once the body has been read.
	_, _ = io.Copy(io.Discard, r.Body)
	if left := d - time.Since(began); left <= 0 || backoff.Sleep(r.Context(), left) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = fmt.Fprintf(w, "slept %v\n", d)
	}
}

// requestedTime reads milliseconds from the query, which are zero if absent.
func requestedTime(r *http.Request, key string) (time.Duration, error) {
	text := r.URL.Query().Get(key)
	if text == "" {
		return 0, nil
	}
	ms, err := number(key, text, 0, maxMillis)
	return time.Duration(ms * float64(time.Millisecond)), err
}

func number(name, text string, low, high float64) (float64, error) {
	if v, err := strconv.ParseFloat(text, 64); err == nil && v >= low && v <= high {
		return v, nil
	}
	return 0, fmt.Errorf("%s must be a number from %g to %.0f, not %.40q", name, low, high, text)
}
