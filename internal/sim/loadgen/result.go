package loadgen

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	maxCauses   = 256
	shownCauses = 5
	maxLag      = time.Hour
	// saturatedLag is well above the millisecond by which timers are late anyway.
	saturatedLag = 10 * time.Millisecond
)

// Result is what a run measured, of the gateways and of the generator itself.
type Result struct {
	Run report.Run
	// Interrupted says that the context ended; calls then in flight are left out.
	Interrupted bool
	// Dropped counts calls that were not sent because of MaxInFlight.
	Dropped int64
	// LagP50, LagP99 and LagMax are how long after their planned times calls were sent.
	LagP50, LagP99, LagMax time.Duration
	// Causes lists why calls were rejected or failed, the commonest first.
	Causes []Cause
	// Notes say all this, and what else may mislead, in words for a report.
	Notes []string
}

// Cause is a reason for which calls did not succeed.
type Cause struct {
	Text  string
	Calls int64
}

type tally struct {
	mu        sync.Mutex
	recorder  *report.Recorder
	lagMicros *hdrhistogram.Histogram
	causes    map[string]int64
	dropped   int64
}

func newTally(w *workload.Workload) *tally {
	var names []string
	for _, t := range w.Types {
		names = append(names, cmp.Or(t.Name, "default"))
	}
	return &tally{
		recorder:  report.NewRecorder(names, w.Duration),
		lagMicros: hdrhistogram.New(1, maxLag.Microseconds(), 2),
		causes:    map[string]int64{},
	}
}

func (t *tally) add(a workload.Arrival, ans answer, lag, latency time.Duration) {
	c := report.Call{At: a.At, Type: a.Type, Latency: latency, Action: ans.action}
	switch {
	case ans.status == http.StatusServiceUnavailable:
		c.Status = report.Rejected
	case ans.status/100 != 2:
		c.Status = report.Failed
	case a.Deadline > 0 && latency > a.Deadline:
		c.Status = report.Late
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recorder.Record(c)
	// Only a value out of range is an error, and the clamp rules that out.
	_ = t.lagMicros.RecordValue(min(max(lag, 0), maxLag).Microseconds())
	if cause := ans.cause; cause != "" {
		if t.causes[cause] == 0 && len(t.causes) >= maxCauses {
			cause = "other causes"
		}
		t.causes[cause]++
	}
}

func (t *tally) drop(a workload.Arrival) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recorder.Record(report.Call{At: a.At, Type: a.Type, Status: report.Failed})
	t.dropped++
}

// result must be called after the last call has ended.
func (t *tally) result(interrupted bool) *Result {
	lag := func(percentile float64) time.Duration {
		return time.Duration(t.lagMicros.ValueAtPercentile(percentile)) * time.Microsecond
	}
	r := &Result{Run: t.recorder.Run(), Interrupted: interrupted, Dropped: t.dropped, LagP50: lag(50), LagP99: lag(99), LagMax: lag(100)}
	for _, text := range slices.Sorted(maps.Keys(t.causes)) {
		r.Causes = append(r.Causes, Cause{text, t.causes[text]})
	}
	slices.SortStableFunc(r.Causes, func(a, b Cause) int { return cmp.Compare(b.Calls, a.Calls) })
	r.Notes = r.notes()
	return r
}

func (r *Result) notes() []string {
	var notes []string
	if r.Interrupted {
		notes = append(notes, "interrupted: the figures cover only the calls that had ended")
	}
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	lag := fmt.Sprintf("send lag, included in latency: p50 %.1f ms, p99 %.1f ms, max %.1f ms", ms(r.LagP50), ms(r.LagP99), ms(r.LagMax))
	if r.LagP99 > saturatedLag {
		lag += "; the generator fell behind, so lower the rate or give it more CPU"
	}
	notes = append(notes, lag)
	if r.Dropped > 0 {
		notes = append(notes, fmt.Sprintf("%d calls count as failed without being sent, as too many were unanswered; raise --max-in-flight or lower the rate", r.Dropped))
	}
	for _, c := range r.Causes[:min(len(r.Causes), shownCauses)] {
		notes = append(notes, fmt.Sprintf("%d × %s", c.Calls, c.Text))
	}
	return notes
}
