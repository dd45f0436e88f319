package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dunlin-faas/dunlin/internal/localcluster"
)

// maxCPURatio is the target for Dunlin's CPU per call over HAProxy's.
const maxCPURatio = 2.2

const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 4096; }
http {
  access_log off;
  keepalive_requests 100000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server { listen LISTEN; location / { return 200 "BODY"; } }
}
`

// wrkScript prints the totals in a form that is easy to read back. nginx answers
// only 200, and a balancer's own errors are 400 or more, which wrk counts.
const wrkScript = `function done(summary, latency)
  local e = summary.errors
  io.write(string.format("totals %d %d %d %d %d\n", summary.requests, summary.duration,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end
`

// round is one run of wrk against one balancer.
type round struct{ cpuMicros, perSecond, p50Millis, p99Millis float64 }

type balancer struct {
	name, url string
	pid       int
	rounds    []round
}

type proxyRun struct {
	rounds, connections int
	length              time.Duration
	wrk, script         string
}

func proxyBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var p proxyRun
	flags.IntVar(&p.rounds, "rounds", 7, "rounds for each balancer, taken in turn")
	flags.IntVar(&p.connections, "connections", 64, "connections that wrk keeps open")
	flags.DurationVar(&p.length, "duration", 4*time.Second, "length of a round, in whole seconds")
	return p.run
}

func (p *proxyRun) run(ctx context.Context, binary string) (err error) {
	if p.rounds < 1 || p.connections < 1 || p.length < time.Second {
		return errors.New("-rounds and -connections must be at least 1, and -duration at least 1s")
	}
	if p.wrk, err = tool("wrk", "wrk"); err != nil {
		return err
	}
	cluster, err := localcluster.New(binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	p.script = filepath.Join(cluster.Dir, "totals.lua")
	if err := os.WriteFile(p.script, []byte(wrkScript), 0o600); err != nil {
		return err
	}
	balancers, err := startBalancers(ctx, cluster)
	if err != nil {
		return err
	}
	for i := range p.rounds + 1 {
		for _, b := range balancers {
			length := p.length
			if i == 0 {
				length = time.Second // to warm up
			}
			r, err := p.measure(ctx, b, length)
			if err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
			if i > 0 {
				b.rounds = append(b.rounds, r)
				fmt.Fprintf(os.Stderr, "round %d of %d: %s %.1f µs a call\n", i, p.rounds, b.name, r.cpuMicros)
			}
		}
	}
	return p.report(balancers)
}

// startBalancers returns HAProxy and then Dunlin, in front of one nginx.
func startBalancers(ctx context.Context, cluster *localcluster.Cluster) ([]*balancer, error) {
	config := strings.Replace(nginxConfig, "BODY", strings.Repeat("x", 100), 1)
	nginx, err := startServer(ctx, cluster, "nginx", "nginx-light", config, "-p", cluster.Dir, "-e", "stderr", "-c")
	if err != nil {
		return nil, err
	}
	haproxy, err := startHAProxy(ctx, cluster, "  option forwardfor\n  balance leastconn\n  server nginx "+nginx.address+" maxconn 128\n")
	if err != nil {
		return nil, err
	}
	// The SLA gives every call a deadline, so that `learn` does all its work.
	node, err := cluster.Add(localcluster.Settings{
		"slots": 128, "policy": "learn",
		"functions": []localcluster.Settings{{"name": "work", "url": "http://" + nginx.address, "sla": "1s"}},
	})
	if err != nil {
		return nil, err
	}
	return []*balancer{
		{name: "HAProxy", url: "http://" + haproxy.address + "/function/work", pid: haproxy.PID()},
		{name: "Dunlin", url: node.URL + "/function/work", pid: node.PID()},
	}, cluster.Await(ctx)
}

func (p *proxyRun) measure(ctx context.Context, b *balancer, length time.Duration) (round, error) {
	before, err := cpuTime(b.pid)
	if err != nil {
		return round{}, err
	}
	output, err := exec.CommandContext(ctx, p.wrk, "-t1", fmt.Sprintf("-c%d", p.connections),
		fmt.Sprintf("-d%ds", length/time.Second), "-s", p.script, b.url).CombinedOutput()
	if err != nil {
		return round{}, fmt.Errorf("wrk: %w: %s", err, output)
	}
	after, err := cpuTime(b.pid)
	if err != nil {
		return round{}, err
	}
	var calls, micros, faults, p50, p99 float64
	_, totals, _ := strings.Cut(string(output), "totals ")
	if _, err := fmt.Sscan(totals, &calls, &micros, &faults, &p50, &p99); err != nil {
		return round{}, fmt.Errorf("cannot read wrk's totals: %w: %s", err, output)
	}
	if faults > 0 || calls == 0 {
		return round{}, fmt.Errorf("%.0f of %.0f calls did not get a 200:\n%s", faults, calls, output)
	}
	return round{float64((after - before).Microseconds()) / calls, calls / micros * 1e6, p50 / 1000, p99 / 1000}, nil
}

func (p *proxyRun) report(balancers []*balancer) error {
	fmt.Printf("\nMedians of %d rounds of %s, %d connections, a 100-byte reply\n", p.rounds, p.length, p.connections)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(out, "\tCPU µs/call\tcalls/s\tp50 ms\tp99 ms\tpeak MB\t")
	var cpu []float64
	for _, b := range balancers {
		memory, err := peakMemory(b.pid)
		if err != nil {
			return err
		}
		cpu = append(cpu, median(b.rounds, func(r round) float64 { return r.cpuMicros }))
		fmt.Fprintf(out, "%s\t%.1f\t%.0f\t%.2f\t%.2f\t%.0f\t\n", b.name, cpu[len(cpu)-1],
			median(b.rounds, func(r round) float64 { return r.perSecond }),
			median(b.rounds, func(r round) float64 { return r.p50Millis }),
			median(b.rounds, func(r round) float64 { return r.p99Millis }), memory)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	var v verdicts
	v.check(cpu[1] <= maxCPURatio*cpu[0], "Dunlin takes %.2f times HAProxy's CPU per call; the target is at most %.1f", cpu[1]/cpu[0], maxCPURatio)
	return v.err()
}
