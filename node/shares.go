package node

import "github.com/dunlin-faas/dunlin/node/internal/tenants"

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
