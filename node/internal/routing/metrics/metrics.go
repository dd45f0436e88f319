// Package metrics owns a node's Prometheus metrics. Labels hold only declared
// task types, the names of live functions and fixed words, so their number is
// bounded. Series are looked up once, not for each call.
package metrics

import (
	"net/http"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Outcome is how a call ended at its entry node.
type Outcome uint8

// The outcomes. A success without a deadline is OnTime.
const (
	OnTime Outcome = iota
	Late
	Rejected
	Failed
	Abandoned
	outcomes
)

func (o Outcome) String() string {
	return [outcomes]string{"on_time", "late", "rejected", "failed", "abandoned"}[o]
}

const maxScrapes = 32

// Set is one node's metrics.
type Set struct {
	// Fallbacks is labelled by why the plug-in's choice was not used.
	Fallbacks *prometheus.CounterVec
	// Rejections is labelled by scheduler.Reason.
	Rejections *prometheus.CounterVec
	// Probes is labelled answered or failed.
	Probes *prometheus.CounterVec
	// Shadow is labelled agreed, differed or unanswered.
	Shadow *prometheus.CounterVec
	// Accepted and Refused count calls from peers.
	Accepted, Refused prometheus.Counter

	registry  *prometheus.Registry
	calls     *prometheus.CounterVec
	invalid   *prometheus.CounterVec
	latency   *prometheus.HistogramVec
	decisions [2][scheduler.Forward + 1]prometheus.Counter
	forwards  [scheduler.Broken + 1]prometheus.Counter
}

// New returns the metrics, with those of the process and the Go runtime.
func New() *Set {
	s := &Set{registry: prometheus.NewRegistry()}
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.calls = s.counter("calls_total", "Calls that entered at this node, by how they ended.", "function", "type", "outcome")
	s.latency = promauto.With(s.registry).NewHistogramVec(prometheus.HistogramOpts{
		Namespace: "dunlin", Name: "call_duration_seconds", Help: "Time from arrival to the end of a successful answer.",
		Buckets: append([]float64{0.001, 0.0025}, append(prometheus.DefBuckets, 30)...),
	}, []string{"function", "type"})
	s.invalid = s.counter("invalid_calls_total", "Calls refused before routing, for their function, key or headers.", "error")
	s.Fallbacks = s.counter("learner_fallbacks_total", "Decisions that the node's own policy made in the plug-in's place.", "reason")
	s.Rejections = s.counter("rejections_total", "Calls turned away at their entry node.", "reason")
	s.Probes = s.counter("probes_total", "Probes sent to peers.", "result")
	s.Shadow = s.counter("shadow_calls_total", "Calls on which the shadow policy was scored.", "result")

	offers := s.counter("peer_calls_total", "Calls that peers forwarded to this node.", "result")
	s.Accepted, s.Refused = offers.WithLabelValues("accepted"), offers.WithLabelValues("refused")
	decisions := s.counter("decisions_total", "Routing decisions, by the action taken and who chose it.", "action", "source")
	for i, source := range []string{"policy", "plugin"} {
		for action := range s.decisions[i] {
			s.decisions[i][action] = decisions.WithLabelValues(scheduler.Action(action).String(), source)
		}
	}
	forwards := s.counter("forwards_total", "Calls sent to peers, by what came of the try.", "result")
	for r := scheduler.Started; r <= scheduler.Broken; r++ {
		s.forwards[r] = forwards.WithLabelValues(r.String())
	}
	// A series that first appears at 1 has no rate.
	startAtZero(s.Fallbacks, "late", "down", "invalid")
	startAtZero(s.Probes, "answered", "failed")
	startAtZero(s.Shadow, "agreed", "differed", "unanswered")
	startAtZero(s.invalid, httperr.UnknownFunction, httperr.BadHeader, httperr.Unauthorized, httperr.Forbidden, httperr.Paused)
	for reason := scheduler.ByPolicy; reason <= scheduler.NoInstance; reason++ {
		startAtZero(s.Rejections, reason.String())
	}
	promauto.With(s.registry).NewGauge(prometheus.GaugeOpts{
		Namespace: "dunlin", Name: "build_info", Help: "Always 1; the labels name the build.",
		ConstLabels: prometheus.Labels{"version": buildinfo.Version, "goversion": runtime.Version()},
	}).Set(1)
	return s
}

func startAtZero(counters *prometheus.CounterVec, values ...string) {
	for _, value := range values {
		counters.WithLabelValues(value)
	}
}

// Invalid counts a call that was never routed, by the slug of its error.
func (s *Set) Invalid(slug string) { s.invalid.WithLabelValues(slug).Inc() }

func (s *Set) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(s.registry).NewCounterVec(prometheus.CounterOpts{Namespace: "dunlin", Name: name, Help: help}, labels)
}

// Gauge adds a metric that is read at each scrape.
func (s *Set) Gauge(name, help string, read func() float64) {
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{Namespace: "dunlin", Name: name, Help: help}, read)
}

// Handler serves the metrics. It needs no credentials, so only so many scrapes
// may run at once. One broken series does not hide the others.
func (s *Set) Handler() http.Handler {
	return promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError, Registry: s.registry})
}

// Decided counts a decision.
func (s *Set) Decided(action scheduler.Action, byPlugin bool) {
	source := 0
	if byPlugin {
		source = 1
	}
	s.decisions[source][action].Inc()
}

// Forwarded counts a try at a peer.
func (s *Set) Forwarded(r scheduler.Result) { s.forwards[r].Inc() }

// Calls is the series of one function and task type.
type Calls struct {
	function, taskType string
	outcomes           [outcomes]prometheus.Counter
	latency            prometheus.Observer
}

// Calls returns the series, creating them if need be.
func (s *Set) Calls(function, taskType string) *Calls {
	c := &Calls{function: function, taskType: taskType, latency: s.latency.WithLabelValues(function, taskType)}
	for o := range outcomes {
		c.outcomes[o] = s.calls.WithLabelValues(function, taskType, o.String())
	}
	return c
}

// Ended counts a call.
func (c *Calls) Ended(o Outcome, seconds float64) {
	if c.outcomes[o].Inc(); o == OnTime || o == Late {
		c.latency.Observe(seconds)
	}
}

// Forget drops the series, if any, without looking at those of other functions.
func (s *Set) Forget(c *Calls) {
	if c == nil {
		return
	}
	for o := range outcomes {
		s.calls.DeleteLabelValues(c.function, c.taskType, o.String())
	}
	s.latency.DeleteLabelValues(c.function, c.taskType)
}

// Registerer takes the metrics that other packages own.
func (s *Set) Registerer() prometheus.Registerer { return s.registry }
