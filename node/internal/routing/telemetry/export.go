package telemetry

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
)

const (
	exportInterval = time.Second
	// exportTimeout includes the retries.
	exportTimeout = 10 * time.Second
	maxBatch      = 512
)

// tracer makes spans and sends them to the collector. It sets none of
// OpenTelemetry's globals, so libraries add no spans of their own.
type tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

func newTracer(o Options) (*tracer, error) {
	ctx := context.Background()
	client, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(o.Settings.OTLPEndpoint), otlptracehttp.WithRetry(otlptracehttp.RetryConfig{
		Enabled: true, InitialInterval: exportTimeout / 20, MaxInterval: exportTimeout / 4, MaxElapsedTime: exportTimeout,
	}))
	if err != nil {
		return nil, err
	}
	// OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES come last, and so win.
	self, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "dunlin"), attribute.String("service.version", buildinfo.Version),
		attribute.String("service.instance.id", o.NodeID), attribute.String("dunlin.node", o.NodeName),
	), resource.WithFromEnv())
	if err != nil {
		o.Log.Warn("a part of OTEL_RESOURCE_ATTRIBUTES is ignored", zap.Error(err))
	}
	size := o.Settings.TelemetryQueue
	e := &exporter{SpanExporter: client, log: o.Log, tally: newTally(o.Metrics, "trace_spans_total", "Sampled spans, by what became of them.")}
	e.room.Store(int64(size))
	batches := sdk.NewBatchSpanProcessor(e,
		sdk.WithMaxQueueSize(size), sdk.WithMaxExportBatchSize(min(maxBatch, size/2)), sdk.WithBatchTimeout(exportInterval), sdk.WithExportTimeout(exportTimeout))
	provider := sdk.NewTracerProvider(
		sdk.WithResource(self), sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(o.Settings.TraceSample))), sdk.WithSpanProcessor(queue{batches, e}))
	return &tracer{provider, provider.Tracer("github.com/dunlin-faas/dunlin")}, nil
}

func (t *tracer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	_ = t.provider.Shutdown(ctx) // The exporter has logged why the collector got no more.
}

// queue drops spans before the SDK would, which does not say how many it has.
type queue struct {
	sdk.SpanProcessor
	exporter *exporter
}

func (q queue) OnEnd(span sdk.ReadOnlySpan) {
	if q.exporter.room.Add(-1) < 0 {
		q.exporter.room.Add(1)
		q.exporter.dropped.Inc()
		return
	}
	q.SpanProcessor.OnEnd(span)
}

// exporter keeps failures from the SDK, which would print them past the node's log.
type exporter struct {
	sdk.SpanExporter
	tally
	log *zap.Logger
	// room is how many more spans may be queued or on their way.
	room atomic.Int64
}

func (e *exporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	count := e.written
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		count = e.failed
		e.log.Warn("cannot export spans; check that otlp_endpoint is the collector's HTTP port, usually 4318", zap.Error(err))
	}
	e.room.Add(int64(len(spans)))
	count.Add(float64(len(spans)))
	return nil
}
