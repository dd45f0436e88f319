package node

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/dunlin-faas/dunlin/internal/sys/logqueue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/routing/telemetry"
)

// openTelemetry adds gRPC health and the count of dropped lines, and traces and the access log if
// they are asked for.
func (n *node) openTelemetry() error {
	status := health.NewServer()
	status.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(n.rpc.Registrar(), status)
	n.onJoin(func() error {
		status.Resume()
		return nil
	})
	// It goes first, since the other steps of a drain may take their time.
	n.draining = slices.Insert(n.draining, 0, func(context.Context) { status.Shutdown() })

	for reason, count := range map[string]func() uint64{"unread": logqueue.Dropped, "rate": process.DroppedLines} {
		n.metrics.Registerer().MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Namespace: "dunlin", Name: "log_lines_dropped_total", ConstLabels: prometheus.Labels{"reason": reason},
			Help: "Lines left out of the node's log, since it was not read or a function printed too fast.",
		}, func() float64 { return float64(count()) }))
	}

	if n.config.OTLPEndpoint == "" && n.config.AccessLog == "" {
		return nil
	}
	service, err := telemetry.Open(telemetry.Options{
		Settings: n.config.TelemetrySettings, NodeName: n.config.Name, NodeID: n.dir.NodeID(), Metrics: n.metrics.Registerer(), Log: n.log,
		TrustedProxies: n.config.TrustedProxies,
	})
	if err != nil {
		return err
	}
	n.onStop(service.Close)
	n.dispatcher.SetTracker(service.Track)
	n.gateway.async = service.Async(n.gateway.async, n.dispatcher.Callers.Tenant)
	return nil
}
