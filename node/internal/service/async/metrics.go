package async

import (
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
		writeFailures: counter("write_failures_total", "Changes to stored calls that the disk refused."),
		refused:       counters("refused_total", "Async calls refused with 503, by what was full.", "reason", "store", "disk", "memory"),
		deliveries:    counters("deliveries_total", "Deliveries, by what came of them.", "result", "done", "failed", "dead", "turned_away"),
		callbacks:     counters("callbacks_total", "Tries at posting a result.", "result", "sent", "retried", "failed"),
		latency: add.NewHistogram(prometheus.HistogramOpts{
			Name: "duration_seconds", Help: "Time from acceptance until a call is done.", Buckets: prometheus.ExponentialBuckets(0.01, 4, 12),
		}),
	}
	add.NewCounterFunc(prometheus.CounterOpts{Name: "commits_total", Help: "Synced commits to the store."},
		func() float64 { return float64(s.store.commits.Load()) })
	gauge := func(name, help string, read func() float64) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			s.mu.Lock()
			defer s.mu.Unlock()
			return read()
		})
	}
	gauge("unfinished_calls", "Async calls that are queued or running.", func() float64 { return float64(s.queued) })
	gauge("active_deliveries", "Deliveries under way.", func() float64 { return float64(s.deliveries.active.total.calls) })
	gauge("dead_letters", "Dead letters in the store.", func() float64 { return float64(s.deadLetters) })
	gauge("pending_callbacks", "Calls that are done, and whose results are still to be posted.", func() float64 { return float64(s.owed.total.calls) })
	gauge("store_bytes", "What counts against async_max_store.", func() float64 { return float64(s.held.total.bytes) })
	gauge("result_bytes", "What counts against async_max_results.", func() float64 { return float64(s.kept.total.bytes) })
	gauge("delay_seconds", "How long the most overdue delivery has been due.", func() (longest float64) {
		for _, l := range s.deliveries.waiting {
			longest = max(longest, time.Since(l.first().due).Seconds())
		}
		return longest
	})
}
