package telemetry

import (
	"context"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

const parentHeader, stateHeader = "Traceparent", "Tracestate"

// spans are those of one request: its own, and that of the phase it is in.
type spans struct {
	tracer      trace.Tracer
	ctx         context.Context
	root, phase trace.Span
	// strayState is set if a tracestate came without a usable traceparent.
	strayState bool
}

func (t *tracer) begin(h http.Header, kind string) *spans {
	ctx := context.Background()
	if len(h[parentHeader]) == 1 {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(h))
	}
	s := &spans{tracer: t.tracer, strayState: len(h[stateHeader]) > 0 && !trace.SpanContextFromContext(ctx).IsValid()}
	s.ctx, s.root = t.tracer.Start(ctx, kind, trace.WithSpanKind(trace.SpanKindServer))
	return s
}

// pass makes the span the parent of the next hop. A tracestate goes on as it came.
func (s *spans) pass(span trace.Span, set func(name, value string)) {
	c := span.SpanContext()
	set(parentHeader, "00-"+c.TraceID().String()+"-"+c.SpanID().String()+"-"+c.TraceFlags().String())
	if s.strayState {
		set(stateHeader, "")
	}
}

func (s *spans) enter(phase dispatch.Phase, set func(name, value string)) {
	kind, span := trace.SpanKindInternal, s.root
	if phase == dispatch.PhaseForward || phase == dispatch.PhaseRun {
		kind = trace.SpanKindClient
	}
	if s.root.IsRecording() {
		_, s.phase = s.tracer.Start(s.ctx, string(phase), trace.WithSpanKind(kind))
		span = s.phase
	}
	// A call that is not sampled passes that on, or the next hop would draw again.
	if kind == trace.SpanKindClient {
		s.pass(span, set)
	}
}

func (s *spans) leave(result string, failed bool, peer string) {
	if s.phase == nil {
		return
	}
	s.phase.SetAttributes(attribute.String("dunlin.result", result))
	if peer != "" {
		s.phase.SetAttributes(attribute.String("dunlin.peer", peer))
	}
	if failed {
		s.phase.SetStatus(codes.Error, "")
	}
	s.phase.End()
	s.phase = nil
}

func (s *spans) end(l *line) {
	if !s.root.IsRecording() {
		return
	}
	// Only a function that exists gets into the name, which back ends index.
	s.root.SetName(strings.TrimSpace(l.Kind + " " + l.Function))
	attributes := []attribute.KeyValue{attribute.Int("http.response.status_code", l.Status)}
	for _, a := range [...]struct{ key, value string }{
		{"http.request.method", l.Method}, {"url.path", l.Path}, {"client.address", l.Client}, {"error.type", l.Error},
		{"faas.name", l.Function}, {"faas.invocation_id", l.CallID}, {"dunlin.type", l.Type}, {"dunlin.tenant", l.Tenant},
		{"dunlin.outcome", l.Outcome}, {"dunlin.action", l.Action}, {"dunlin.from", l.From}, {"dunlin.ran_on", l.RanOn},
	} {
		if a.value != "" {
			attributes = append(attributes, attribute.String(a.key, a.value))
		}
	}
	if l.DeadlineMS > 0 {
		attributes = append(attributes, attribute.Float64("dunlin.deadline_ms", l.DeadlineMS))
	}
	s.root.SetAttributes(attributes...)
	// A peer's refusal is a normal part of routing.
	if l.Outcome == "failed" || l.Status >= http.StatusInternalServerError && (l.Kind != kindForwarded || l.Outcome != "refused") {
		s.root.SetStatus(codes.Error, l.Error)
	}
	s.root.End()
}
