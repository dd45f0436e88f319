package demo

import (
	"context"
	"maps"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// start fills the cluster with the workload's nodes, and waits until they are
// ready for the first call.
func start(ctx context.Context, cluster *localcluster.Cluster, services *workload.Services, e entrant) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	settings := localcluster.Settings{"drain_timeout": "1s", "ui": "127.0.0.1:0"}
	maps.Copy(settings, e.settings)
	if e.overGRPC {
		address, err := localcluster.FreeAddress()
		if err != nil {
			return err
		}
		if _, err := cluster.SpawnLearner(address); err != nil {
			return err
		}
		settings["learner"] = address
	}
	for i := range services.Nodes {
		functions := []localcluster.Settings{{"name": "echo", "command": []string{cluster.Binary, "sample", "echo"}}}
		for _, f := range services.Functions {
			command := append([]string{cluster.Binary, "sample", "service"}, services.Flags(f, i)...)
			functions = append(functions, localcluster.Settings{"name": f.Name, "command": command, "sla": f.SLA().String()})
		}
		settings["functions"] = functions
		n, err := cluster.Add(settings)
		if err == nil && i == 0 {
			// The others join this one, and would otherwise wait for a retry.
			err = cluster.Await(ctx, n)
		}
		if err != nil {
			return err
		}
	}
	if err := cluster.Await(ctx); err != nil || !e.overGRPC {
		return err
	}
	for _, n := range cluster.Nodes {
		if err := n.AwaitLearner(ctx); err != nil {
			return err
		}
	}
	return nil
}
