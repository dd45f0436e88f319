package demo

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/loadgen"
	"github.com/dunlin-faas/dunlin/internal/localcluster"
	"github.com/dunlin-faas/dunlin/internal/samples"
	"github.com/dunlin-faas/dunlin/internal/workload"
)

// background is the load on a kept cluster: a tenant for each of the scenario's task
// types. It fills about a third of the slots, but is skewed enough to be forwarded.
// The first node, which the user is invited to call, is the quietest.
var background = []struct {
	tenant, function string
	rates            []float64
}{
	{"gallery/web", "thumbnail?ms=200", []float64{0.5, 1, 10, 1, 5, 1}},
	{"avatars/web", "thumbnail?ms=80", []float64{0.5, 2, 10, 1, 4, 6}},
}

// backgroundRound is the length of one run of the load, which then starts again.
const backgroundRound = 5 * time.Minute

// keep invites the user to the cluster, and gives it something to do until ctx ends.
func keep(ctx context.Context, c Config, cluster *localcluster.Cluster, w *workload.Workload) error {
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
	for i, b := range background {
		loads.Go(func() error {
			light, err := loadgen.Settings{Rates: b.rates, Duration: backgroundRound, TaskType: w.Types[i].Name}.Workload(len(cluster.Nodes))
			load := thumbnails(cluster, b.function)
			load.Header = http.Header{"X-Dunlin-Tenant": {b.tenant}}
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

// thumbnails sends a picture to the function at every node.
func thumbnails(cluster *localcluster.Cluster, function string) loadgen.Config {
	load := loadgen.Config{Function: function, Payloads: []loadgen.Payload{{ContentType: "image/jpeg", Body: samples.JPEG()}}}
	for _, n := range cluster.Nodes {
		load.Targets = append(load.Targets, n.URL)
	}
	return load
}
