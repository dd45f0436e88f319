package node

import (
	"context"
	"io"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/api/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/compute/cpuquota"
	"github.com/dunlin-faas/dunlin/node/internal/service/jobs"
	"github.com/dunlin-faas/dunlin/node/internal/service/tenants"
)

// Each open method wires one service in: it makes it, says what is to happen when the
// node has joined and when it drains, and how to stop it. Those that need more than
// that have a file of their own.

func (n *node) openShares() error {
	service, err := tenants.Open(tenants.Options{
		Config: n.config, Dir: n.dir, Dispatcher: n.dispatcher, Apps: n.apps, Log: n.log,
	}, n.rpc.Registrar())
	if err != nil {
		return err
	}
	n.onStop(service.Close)
	n.onJoin(func() error {
		service.Start(n.cluster)
		n.admin.AddTenants(service)
		return n.metrics.Registerer().Register(service)
	})
	return nil
}

// openCores starts the core controller.
func (n *node) openCores() error {
	controller := cpuquota.Start(n.config, n.apps.Host(), n.dispatcher, n.log)
	n.onStop(controller.Close)
	n.onJoin(func() error {
		n.admin.AddCores(controller.Report)
		return nil
	})
	return n.metrics.Registerer().Register(controller)
}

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

func (n *node) openOpenFaaS() error {
	service, err := openfaas.Open(n.apps, n.metrics.CallCounts, n.rpc.Registrar())
	if err != nil {
		return err
	}
	n.gateway.openfaas = service
	n.onJoin(func() error {
		service.AddRoutes(n.admin)
		service.Start()
		n.onStop(service.Close)
		return nil
	})
	return nil
}

// openBackup draws on each service of the rpc port that keeps a database.
func (n *node) openBackup() error {
	n.onJoin(func() error {
		var stores []datadir.Store
		for _, service := range n.rpc.Services() {
			if store, ok := service.(datadir.Store); ok {
				stores = append(stores, store)
			}
		}
		n.admin.AddBackup(func(w io.Writer) error { return n.dir.Backup(w, stores...) })
		return nil
	})
	return nil
}
