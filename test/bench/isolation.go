package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

// The most that isolation may add, in milliseconds.
const maxIsolatedColdMS, maxIsolatedExecMS = 10, 3

const isolationApp = `app: cold
functions:
  - {name: cold, command: [%[1]q, sample, sleep], replicas: {min: 0, max: 1}, idle: 100ms}
  - {name: exec, command: [/bin/cat], mode: exec}
  - {name: warm, command: [%[1]q, sample, echo]}
`

// isolationBenchmark times the same calls in turn, at a node with isolation and one without.
func isolationBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	rounds := flags.Int("rounds", 31, "cold starts at each node, with calls of the other kinds after each")
	return func(ctx context.Context, binary string) (err error) {
		if *rounds < 1 {
			return errors.New("-rounds must be at least 1")
		}
		var sides [2]appsRun
		for i, isolation := range []string{"off", "auto"} {
			a := &sides[i]
			if a.cluster, err = localcluster.New(binary); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, a.cluster.Close()) }()
			if err := a.deployAlone(ctx, isolation); err != nil {
				return fmt.Errorf("with isolation %s: %w", isolation, err)
			}
		}
		for round := range *rounds + 1 {
			for i := range sides {
				if err := sides[i].timeCalls(ctx, round); err != nil {
					return err
				}
			}
		}
		var nodes []adminapi.Node
		if err := sides[1].client.Admin.Do(ctx, http.MethodGet, adminapi.NodesPath, nil, &nodes); err != nil {
			return err
		}
		fmt.Printf("user %d, %s\n", os.Geteuid(), nodes[0].Isolation)
		added := map[string]float64{}
		for _, name := range []string{"cold", "exec", "warm", "1 MiB"} {
			same := func(ms float64) float64 { return ms }
			off, on := median(sides[0].millis[name], same), median(sides[1].millis[name], same)
			added[name] = on - off
			fmt.Printf("%s call: %.2f ms without, %.2f ms with\n", name, off, on)
		}
		var v verdicts
		v.check(added["cold"] <= maxIsolatedColdMS, "%.1f ms added to a cold start; at most %d", added["cold"], maxIsolatedColdMS)
		v.check(added["exec"] <= maxIsolatedExecMS, "%.1f ms added to an exec call; at most %d", added["exec"], maxIsolatedExecMS)
		return v.err()
	}
}

func (a *appsRun) deployAlone(ctx context.Context, isolation string) error {
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	n, err := a.cluster.Add(localcluster.Settings{"isolation": isolation, "docker": "off"})
	if err != nil {
		return err
	}
	a.client.Admin, a.millis = n.Admin, map[string][]float64{}
	path := filepath.Join(a.cluster.Dir, "app.yaml")
	if err := errors.Join(a.cluster.Await(ctx), os.WriteFile(path, fmt.Appendf(nil, isolationApp, a.cluster.Binary), 0o644)); err != nil {
		return err
	}
	command, err := a.cluster.Spawn("deploy", []string{"DUNLIN_ADMIN_TOKEN=" + a.cluster.Token}, a.cluster.Binary, "deploy", path, "--node", n.URL)
	if err == nil && command.ExitCode() != 0 {
		err = errors.New(command.Log())
	}
	return err
}

// timeCalls does not count round 0.
func (a *appsRun) timeCalls(ctx context.Context, round int) error {
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	if err := a.awaitCold(ctx); err != nil {
		return err
	}
	for _, kind := range []struct {
		name, function string
		calls, size    int
	}{{"cold", "cold", 1, 0}, {"exec", "exec", 20, 0}, {"warm", "warm", 20, 0}, {"1 MiB", "warm", 5, 1 << 20}} {
		body := make([]byte, kind.size)
		for range kind.calls {
			began := time.Now()
			if _, _, err := exchange(ctx, http.MethodPost, a.functionURL(0, kind.function), nil, bytes.NewReader(body)); err != nil {
				return err
			}
			if round > 0 {
				a.millis[kind.name] = append(a.millis[kind.name], time.Since(began).Seconds()*1000)
			}
		}
	}
	return nil
}
