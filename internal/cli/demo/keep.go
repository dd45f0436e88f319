package demo

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// The load on a kept cluster is the demo's own, with this share of its calls for each of two tenants.
var background = map[string]float64{"shop/web": 0.35, "shop/mobile": 0.15}

// backgroundRound is the length of one run of the load, which then starts again.
const backgroundRound = 5 * time.Minute

// keep invites the user to the cluster, and gives it something to do until ctx ends.
func keep(ctx context.Context, c Config, cluster *localcluster.Cluster, services *workload.Services) error {
	var where adminapi.Dashboard
	first := cluster.Nodes[0]
	if err := first.Admin.Do(context.WithoutCancel(ctx), http.MethodGet, adminapi.DashboardPath, nil, &where); err != nil {
		return err
	}
	link, err := where.Link(first.URL, cluster.Token)
	if err != nil {
		return err
	}
	if err := printInvitation(c.Out, cluster, link); err != nil {
		return err
	}
	var loads errgroup.Group
	for i, tenant := range slices.Sorted(maps.Keys(background)) {
		loads.Go(func() (err error) {
			light, load := services.Scaled(background[tenant]).Workload(tenant, backgroundRound), calls(cluster, services)
			load.Header = http.Header{"X-Dunlin-Tenant": {tenant}}
			for load.Seed = c.Seed + uint64(i); err == nil && ctx.Err() == nil; load.Seed += uint64(len(background)) {
				_, err = loadgen.Run(ctx, light, load)
			}
			return err
		})
	}
	// The cluster is the user's to break, and stays up without the load.
	if err := loads.Wait(); err != nil && ctx.Err() == nil {
		fmt.Fprintln(c.Progress, "the light load has stopped:", err)
	}
	<-ctx.Done()
	return nil
}

// calls sends the services' calls to every node.
func calls(cluster *localcluster.Cluster, services *workload.Services) loadgen.Config {
	load := loadgen.Config{Target: services.Target}
	for _, n := range cluster.Nodes {
		load.Targets = append(load.Targets, n.URL)
	}
	return load
}
