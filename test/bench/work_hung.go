package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	hungCalls = 60
	// mostAdded is what they may add to another function's calls, in milliseconds.
	mostAdded = 50
)

// besideHungCalls measures one function's calls before and while another has hung
// calls and stalled uploads.
func (r *workRun) besideHungCalls(ctx context.Context, v *verdicts) (err error) {
	cluster, err := localcluster.New(r.binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	services := &workload.Services{Nodes: 1, Functions: []workload.Service{
		{Name: "other", Rates: []float64{40}, DeadlineMS: 500, NoSLA: true, CPUMS: 10, WaitMS: []float64{5}}, {Name: "stuck", NoSLA: true},
	}}
	targets, err := r.startNodes(ctx, cluster, services)
	if err != nil {
		return err
	}
	var tails [2]float64
	for i := range tails {
		for n := range i * 2 * hungCalls {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(targets[0], "http://"))
			if err != nil {
				return err
			}
			defer conn.Close()
			request := "GET /function/stuck?wait=600000 HTTP/1.1\r\nHost: bench\r\n\r\n"
			if n%2 == 1 {
				request = "POST /function/stuck HTTP/1.1\r\nHost: bench\r\nContent-Length: 1000000\r\n\r\n" + strings.Repeat("x", 100_000)
			}
			if _, err := fmt.Fprint(conn, request); err != nil {
				return err
			}
		}
		result, err := loadgen.Run(ctx, services.Workload("hung", 5*time.Second), loadgen.Config{Targets: targets, Target: services.Target, Seed: r.seed})
		if err != nil {
			return err
		} else if result.Run.OnTime < 1 {
			return fmt.Errorf("only %.1f%% of the other function's calls were on time", 100*result.Run.OnTime)
		}
		tails[i] = float64(result.Run.P99)
	}
	v.check(tails[1]-tails[0] < mostAdded, "beside %d hung calls and as many stalled uploads, another function's p99 goes from %.1f to %.1f ms; the target is under %d more",
		hungCalls, tails[0], tails[1], mostAdded)
	return nil
}
