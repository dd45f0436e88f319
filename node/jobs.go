package node

import (
	"context"

	"github.com/dunlin-faas/dunlin/node/internal/jobs"
)

func (n *node) openJobs() error {
	service, err := jobs.Open(jobs.Options{
		Config: n.config, NodeID: n.dir.NodeID(), Apps: n.apps, Dispatcher: n.dispatcher, Metrics: n.metrics.Registerer(), Log: n.log,
	}, n.rpc.Registrar())
	if err != nil {
		return err
	}
	n.onStop(service.Close)
	n.onJoin(func() error {
		service.Start(n.cluster)
		n.admin.AddJobRoutes(service)
		return nil
	})
	n.draining = append(n.draining, func(ctx context.Context) {
		// Tasks can run again, so most of the time is left for instances and calls.
		ctx, cancel := context.WithTimeout(ctx, n.config.DrainTimeout/10)
		defer cancel()
		service.Drain(ctx)
	})
	return nil
}
