package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// These are the targets.
const minCountRate, maxOutage = 1000, 20 * time.Second

type stateRun struct {
	rounds, losses, clients int
	length                  time.Duration
	dir                     string
	cluster                 *localcluster.Cluster
}

func stateBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var s stateRun
	flags.IntVar(&s.rounds, "rounds", 3, "rounds of load on each counter")
	flags.DurationVar(&s.length, "length", 3*time.Second, "length of a round")
	flags.IntVar(&s.clients, "clients", 64, "clients, each with one call open")
	flags.IntVar(&s.losses, "losses", 2, "times that the counter's node is killed, and as many that it is frozen")
	flags.StringVar(&s.dir, "dir", "/var/tmp", "a folder on the disk to measure")
	return s.run
}

func (s *stateRun) run(ctx context.Context, binary string) (err error) {
	if s.rounds < 1 || s.clients < 1 || s.length <= 0 || s.losses < 0 {
		return errors.New("-rounds, -clients and -length must be above 0, and -losses at least 0")
	}
	if err := checkDisk(s.dir); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(s.dir, "dunlin-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var nodes []localcluster.Settings
	for i := range 3 {
		nodes = append(nodes, localcluster.Settings{"data_dir": filepath.Join(dir, fmt.Sprint(i)), "cgroups": "off", "docker": "off"})
	}
	if s.cluster, err = startCluster(ctx, binary, nodes...); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.cluster.Close()) }()

	counters := [][2]string{{"stateless", "replicas: 1"}, {"stateful", "stateful: true"}, {"checkpoint", "stateful: true, checkpoint: 10s"}}
	rates := map[string][]float64{}
	for round := range s.rounds {
		for _, c := range counters {
			if round == 0 {
				if _, err := install(ctx, s.cluster, c[0], "counter", c[1]); err != nil {
					return err
				}
			}
			rate, err := s.load(ctx, c[0])
			if err != nil {
				return err
			}
			rates[c[0]] = append(rates[c[0]], rate)
		}
	}
	middle := func(name string) float64 { return median(rates[name], func(rate float64) float64 { return rate }) }
	fmt.Printf("Calls a second from %d clients at three nodes; medians of %d rounds of %s\n", s.clients, s.rounds, s.length)
	for _, c := range counters {
		fmt.Printf("%-12s %6.0f  %.2f of stateless\n", c[0], middle(c[0]), middle(c[0])/middle("stateless"))
	}
	var v verdicts
	v.check(middle("stateful") >= minCountRate, "a stateful counter serves %.0f calls a second; the target is at least %d", middle("stateful"), minCountRate)
	for range s.losses {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
			outage, err := s.lose(ctx, signal)
			if err != nil {
				return err
			}
			v.check(outage <= maxOutage, "it answers %.1fs after its node is %s; the target is at most %s", outage.Seconds(), signal, maxOutage)
		}
	}
	return v.err()
}

func (s *stateRun) peek(ctx context.Context, n *localcluster.Node, name string) (int64, error) {
	text, err := fetch(ctx, http.MethodGet, n.URL+"/function/"+name+"?peek")
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

// load returns the calls a second. Each must succeed, and be counted once.
func (s *stateRun) load(ctx context.Context, name string) (float64, error) {
	before, err := s.peek(ctx, s.cluster.Nodes[0], name)
	if err != nil {
		return 0, err
	}
	var calls atomic.Int64
	var clients errgroup.Group
	began := time.Now()
	for i := range s.clients {
		url := s.cluster.Nodes[i%len(s.cluster.Nodes)].URL + "/function/" + name
		clients.Go(func() (err error) {
			for ; err == nil && time.Since(began) < s.length; calls.Add(1) {
				_, err = fetch(ctx, http.MethodPost, url)
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return 0, err
	}
	rate := float64(calls.Load()) / time.Since(began).Seconds()
	after, err := s.peek(ctx, s.cluster.Nodes[0], name)
	if err == nil && after-before != calls.Load() {
		err = fmt.Errorf("%s counted %d of %d calls", name, after-before, calls.Load())
	}
	return rate, err
}

// lose signals the counter's node, and returns how long it is until another has the same count.
func (s *stateRun) lose(ctx context.Context, signal syscall.Signal) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	poll := backoff.Policy{Min: 50 * time.Millisecond, Max: 50 * time.Millisecond}
	var home *localcluster.Node
	var before int64
	err := poll.Poll(ctx, func() bool {
		var app adminapi.App
		var store adminapi.Store
		first := s.cluster.Nodes[0]
		err := errors.Join(first.Admin.Do(ctx, http.MethodGet, adminapi.Named(adminapi.AppsPath, "stateful"), nil, &app), first.Admin.Do(ctx, http.MethodGet, adminapi.StorePath, nil, &store))
		if err != nil || !app.Settled || slices.ContainsFunc(store.Groups, func(g adminapi.StoreGroup) bool { return g.State != adminapi.StoreRedundant }) {
			return false
		}
		home = s.cluster.Nodes[slices.IndexFunc(s.cluster.Nodes, func(n *localcluster.Node) bool { return n.Name == app.Functions[0].Instances[0].Node })]
		before, err = s.peek(ctx, first, "stateful")
		return err == nil
	})
	if err != nil {
		return 0, fmt.Errorf("the cluster did not settle: %w", err)
	}
	other, began := s.cluster.Nodes[(slices.Index(s.cluster.Nodes, home)+1)%len(s.cluster.Nodes)], time.Now()
	home.Signal(signal)
	var after int64
	err = poll.Poll(ctx, func() bool {
		try, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		after, err = s.peek(try, other, "stateful")
		return err == nil
	})
	outage := time.Since(began)
	if home.Kill(); err == nil && after != before {
		err = fmt.Errorf("the count was %d, and is now %d", before, after)
	}
	return outage, errors.Join(err, home.Start(), s.cluster.Await(ctx))
}
