// Package telemetry tells the outside world about single calls: as spans sent
// over OTLP, and as lines of an access log. Both go through bounded queues, which
// drop and count what they have no room for, so a call never waits for either.
//
// Of a request it takes the method, the path, the client's address and the trace
// context. No query, body or other header is ever read.
package telemetry

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

const (
	// flushTimeout is how long a node that stops waits for each queue to empty.
	flushTimeout = 3 * time.Second
	// These bound a client's text, in bytes.
	maxPath, maxWord = 1024, 128
)

// What a request is to this node.
const (
	kindCall      = "call"
	kindForwarded = "forwarded"
	kindAsync     = "async"
	kindDelivery  = "delivery"
)

// Options are what a Service needs.
type Options struct {
	Settings         config.TelemetrySettings
	NodeName, NodeID string
	TrustedProxies   []netip.Prefix
	Metrics          prometheus.Registerer
	Log              *zap.Logger
}

// Service tracks one node's calls.
type Service struct {
	name    string
	proxies []netip.Prefix
	// Either is nil if it is off.
	tracer *tracer
	access *accessLog
}

// Open starts what the settings ask for. It does not wait for the collector.
func Open(o Options) (s *Service, err error) {
	// A full disk or a dead collector fails every write; once a minute is enough to hear of it.
	o.Log = o.Log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Minute, 1, 0)
	}))
	s = &Service{name: o.NodeName, proxies: o.TrustedProxies}
	if o.Settings.AccessLog != "" {
		if s.access, err = openAccessLog(o); err != nil {
			return nil, fmt.Errorf("access_log: %w", err)
		}
	}
	if o.Settings.OTLPEndpoint != "" {
		if s.tracer, err = newTracer(o); err != nil {
			s.Close()
			return nil, fmt.Errorf("otlp_endpoint: %w", err)
		}
	}
	return s, nil
}

// Close writes what is queued, if that can be done soon.
func (s *Service) Close() {
	if s.access != nil {
		s.access.close()
	}
	if s.tracer != nil {
		s.tracer.close()
	}
}

// tally counts what became of a queue's items.
type tally struct{ written, dropped, failed prometheus.Counter }

func newTally(metrics prometheus.Registerer, name, help string) tally {
	all := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{Namespace: "dunlin", Name: name, Help: help}, []string{"result"})
	return tally{all.WithLabelValues("written"), all.WithLabelValues("dropped"), all.WithLabelValues("failed")}
}

// track is one request on its way.
type track struct {
	service *Service
	request *http.Request
	kind    string
	start   time.Time
	// spans is nil without a tracer.
	spans *spans
}

// Track is a [dispatch.Tracker].
func (s *Service) Track(r *http.Request, fromPeer bool) dispatch.Track {
	if fromPeer {
		return s.begin(r, kindForwarded)
	}
	return s.begin(r, kindCall)
}

func (s *Service) begin(r *http.Request, kind string) *track {
	o := &track{service: s, request: r, kind: kind, start: time.Now()}
	if s.tracer != nil {
		o.spans = s.tracer.begin(r.Header, kind)
	}
	return o
}

func (o *track) Enter(phase dispatch.Phase, next *proxy.Request) {
	if o.spans != nil {
		o.spans.enter(phase, next.SetHeader)
	}
}

func (o *track) Leave(result string, failed bool, peer string) {
	if o.spans != nil {
		o.spans.leave(result, failed, peer)
	}
}

func (o *track) End(r dispatch.Record) {
	access := o.service.access
	if access == nil && !o.spans.root.IsRecording() {
		return
	}
	l := &line{
		Time: o.start.UTC(), Node: o.service.name, Kind: o.kind, CallID: clip(r.ID, maxWord),
		Method: clip(o.request.Method, maxWord), Path: clip(o.request.URL.EscapedPath(), maxPath),
		Function: r.Function, Type: r.Type, Tenant: r.Tenant, Status: r.Status, Error: clip(r.Error, maxWord),
		Outcome: r.Outcome, Action: r.Action, From: r.From, RanOn: r.RanOn,
		DurationMS: adminapi.MS(time.Since(o.start)), DeadlineMS: adminapi.MS(r.Deadline),
	}
	if r.Background && o.kind == kindCall {
		l.Kind = kindDelivery
	}
	if client, _ := proxy.ClientAddr(o.request, o.service.proxies); o.kind != kindForwarded && client.IsValid() {
		l.Client = client.String()
	}
	if o.spans != nil {
		l.TraceID = o.spans.root.SpanContext().TraceID().String()
		o.spans.end(l)
	}
	if access != nil {
		access.add(l)
	}
}

// clip returns a short copy of a client's text, with anything but printable ASCII
// replaced. As a copy it does not keep the whole request alive in a queue.
func clip(text string, limit int) string {
	return strings.Clone(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), limit)]))
}
