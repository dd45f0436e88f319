package node

import "github.com/dunlin-faas/dunlin/node/internal/openfaas"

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
