package async

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// meters have only fixed words as labels. The dispatcher counts by function.
type meters struct {
	accepted, duplicates, evicted, writeFailures prometheus.Counter
	refused, deliveries, callbacks               *prometheus.CounterVec
	latency                                      prometheus.Histogram
}

func (s *Service) addMetrics() {
	add := promauto.With(prometheus.WrapRegistererWithPrefix("dunlin_async_", s.Metrics))
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		all := add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			all.WithLabelValues(value)
		}
		return all
	}
	s.metrics = meters{
		accepted:      counter("accepted_total", "Async calls stored here."),
		duplicates:    counter("duplicates_total", "Async calls that were stored already."),
		evicted:       counter("evicted_total", "Results removed early for lack of room."),
		writeFailures: counter("write_failures_total", "Changes to stored calls that the store refused."),
		refused:       counters("refused_total", "Async calls refused with 503, by what was full or missing.", "reason", "store", "results", "disk", "memory", "majority"),
		deliveries:    counters("deliveries_total", "Deliveries, by what came of them.", "result", "done", "failed", "dead", "turned_away"),
		callbacks:     counters("callbacks_total", "Tries at posting a result.", "result", "sent", "retried", "failed"),
		latency: add.NewHistogram(prometheus.HistogramOpts{
			Name: "duration_seconds", Help: "Time from acceptance until a call is done.", Buckets: prometheus.ExponentialBuckets(0.01, 4, 12),
		}),
	}
	add.NewCounterFunc(prometheus.CounterOpts{Name: "commits_total", Help: "Synced commits to this node's copies in the store."},
		func() float64 { return float64(s.Store.Commits()) })
	// gauge combines what it reads of each queue that the node holds.
	gauge := func(name, help string, combine func(a, b float64) float64, read func(*queue) float64) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (all float64) {
			for _, q := range s.holding("") {
				q.mu.Lock()
				all = combine(all, read(q))
				q.mu.Unlock()
			}
			return all
		})
	}
	sum := func(a, b float64) float64 { return a + b }
	gauge("unfinished_calls", "Async calls that are queued or running.", sum, func(q *queue) float64 { return float64(q.queued) })
	gauge("active_deliveries", "Deliveries under way.", sum, func(q *queue) float64 { return float64(q.deliveries.active.total.calls) })
	gauge("dead_letters", "Dead letters in the store.", sum, func(q *queue) float64 { return float64(q.deadLetters) })
	gauge("pending_callbacks", "Calls that are done, and whose results are still to be posted.", sum,
		func(q *queue) float64 { return float64(q.owed.total.calls) })
	gauge("store_bytes", "What counts against async_max_store.", sum, func(q *queue) float64 { return float64(q.held.total.bytes) })
	gauge("result_bytes", "What counts against async_max_results.", sum,
		func(q *queue) float64 { return float64(q.kept.total.bytes + q.posted.total.bytes) })
	gauge("delay_seconds", "How long the most overdue delivery has been due.", math.Max, func(q *queue) (longest float64) {
		for _, l := range q.deliveries.waiting {
			longest = max(longest, time.Since(l.first().due).Seconds())
		}
		return longest
	})
}
