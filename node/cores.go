package node

import "github.com/dunlin-faas/dunlin/node/internal/quota"

// openCores starts the core controller.
func (n *node) openCores() error {
	controller := quota.Start(n.config, n.apps.Host(), n.dispatcher, n.log)
	n.onStop(controller.Close)
	n.onJoin(func() error {
		n.admin.AddCores(controller.Report)
		return nil
	})
	return n.metrics.Registerer().Register(controller)
}
