package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	// A workload that the tuned HAProxy serves this well must have that share on time for each function.
	servable = 99.0
	// On the others Dunlin may be this many points behind, and must be ahead on their mean.
	mostBehind = 1.0
)

type workRun struct {
	binary, files, balancers string
	length                   time.Duration
	seed                     uint64
	cgroups                  string
}

func workBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var r workRun
	flags.DurationVar(&r.length, "duration", 20*time.Second, "length of each run")
	flags.Uint64Var(&r.seed, "seed", 1, "seed of the calls")
	flags.StringVar(&r.files, "workloads", "*", "pattern of the files in test/workloads, such as one-box or untuned/*")
	flags.StringVar(&r.balancers, "balancers", "dunlin,haproxy,tuned", "those to play, separated by commas")
	flags.StringVar(&r.cgroups, "cgroups", "auto", "the nodes' cgroups setting")
	return r.run
}

func (r *workRun) run(ctx context.Context, binary string) error {
	r.binary = binary
	paths, err := filepath.Glob(filepath.Join("test", "workloads", r.files+".json"))
	if len(paths) == 0 {
		return cmp.Or(err, fmt.Errorf("no file in test/workloads matches %s", r.files))
	}
	var v verdicts
	var leads []float64
	var checks []func()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORKLOAD\tBALANCER\tON TIME\tBY FUNCTION")
	for _, path := range paths {
		name, runs := strings.TrimSuffix(filepath.Base(path), ".json"), map[string]shares{}
		for balancer := range strings.SplitSeq(r.balancers, ",") {
			got, err := r.play(ctx, path, balancer)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", name, balancer, err)
			}
			runs[balancer] = got
			fmt.Fprintf(os.Stderr, "%s, %s: %.1f%% on time; %s\n", name, balancer, got.all, got.each)
			fmt.Fprintf(table, "%s\t%s\t%.1f\t%s\n", name, balancer, got.all, got.each)
		}
		own, played := runs["dunlin"]
		if tuned, compared := runs["tuned"]; played && compared && tuned.worst >= servable {
			checks = append(checks, func() {
				v.check(own.worst >= servable, "%s: the worst function has %.1f%% on time; the target is %g%%", name, own.worst, servable)
			})
		} else if played && compared {
			leads, checks = append(leads, own.all-tuned.all), append(checks, func() {
				v.check(own.all-tuned.all >= -mostBehind, "%s: %+.1f points from the tuned HAProxy; the target is %+g", name, own.all-tuned.all, -mostBehind)
			})
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Println()
	for _, check := range checks {
		check()
	}
	if len(leads) > 1 {
		lead, _ := meanAndDeviation(leads)
		v.check(lead > 0, "the overloaded workloads: %+.1f points from the tuned HAProxy on their mean; the target is above 0", lead)
	}
	if r.files == "*" {
		if err := r.besideHungCalls(ctx, &v); err != nil {
			return fmt.Errorf("hung calls: %w", err)
		}
	}
	return v.err()
}

// shares are percentages of calls on time.
type shares struct {
	all, worst float64
	each       string
}

func sharesOf(w *workload.Workload, run report.Run) shares {
	s := shares{all: 100 * float64(run.OnTime), worst: 100}
	for i, t := range run.Types {
		if t.Offered > 0 {
			s.worst = math.Min(s.worst, 100*float64(t.OnTime))
			s.each += fmt.Sprintf("%s %.1f (%.1f late)  ", w.Types[i].Name, 100*t.OnTime, 100*t.Late)
		}
	}
	return s
}

func (r *workRun) play(ctx context.Context, path, balancer string) (_ shares, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return shares{}, err
	}
	services, err := workload.ParseServices(text)
	if err != nil {
		return shares{}, err
	}
	cluster, err := localcluster.New(r.binary)
	if err != nil {
		return shares{}, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	var targets []string
	switch balancer {
	case "dunlin":
		targets, err = r.startNodes(ctx, cluster, services)
	case "haproxy", "tuned":
		targets, err = startCentral(ctx, cluster, services, balancer == "tuned")
	default:
		err = errors.New("the balancers are dunlin, haproxy and tuned")
	}
	if err != nil {
		return shares{}, err
	}
	w := services.Workload(path, r.length)
	result, err := loadgen.Run(ctx, w, loadgen.Config{Targets: targets, Target: services.Target, Seed: r.seed, Timeout: 15 * time.Second})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return shares{}, err
	}
	return sharesOf(w, result.Run), nil
}

// serviceCommand runs a function on $PORT.
func serviceCommand(c *localcluster.Cluster, s *workload.Services, f workload.Service, node int) ([]string, error) {
	dir, err := filepath.Abs(filepath.Join("test", "bench", "servers"))
	switch f.Server {
	case "":
		return append([]string{c.Binary, "sample", "service"}, s.Flags(f, node)...), nil
	case "gunicorn":
		workers := strconv.Itoa(max(1, workload.OnNode(f.Workers, node)))
		return []string{"/usr/bin/python3", "-B", "-m", "gunicorn", "--chdir", dir, "--workers", workers, "--bind", "127.0.0.1:$PORT", "service:app"}, err
	case "python":
		return []string{"/usr/bin/python3", filepath.Join(dir, "service.py")}, err
	case "node":
		return []string{"node", filepath.Join(dir, "service.js")}, err
	}
	return nil, fmt.Errorf("%s: the servers are gunicorn, python and node", f.Name)
}

// startNodes tells each node its functions' commands and SLAs, and nothing else.
func (r *workRun) startNodes(ctx context.Context, c *localcluster.Cluster, s *workload.Services) (targets []string, err error) {
	var each []localcluster.Settings
	for i := range s.Nodes {
		var functions []localcluster.Settings
		for _, f := range s.Functions {
			command, err := serviceCommand(c, s, f, i)
			if err != nil {
				return nil, err
			}
			functions = append(functions, localcluster.Settings{"name": f.Name, "command": command, "sla": f.SLA().String()})
		}
		each = append(each, localcluster.Settings{"functions": functions, "cgroups": r.cgroups})
	}
	defer settle()
	return form(ctx, c, each...)
}

// settle lets servers that listen before their workers are up finish starting.
func settle() { time.Sleep(2 * time.Second) }

// startCentral runs one HAProxy before all the instances. Tuned, it has each function's
// true limits and its best queue timeout.
func startCentral(ctx context.Context, c *localcluster.Cluster, s *workload.Services, tuned bool) ([]string, error) {
	var backends strings.Builder
	addresses := map[[2]int]string{}
	for i, f := range s.Functions {
		fmt.Fprintf(&backends, "backend %s\n  balance leastconn\n  http-reuse always\n  option abortonclose\n", f.Name)
		if tuned && f.TunedQueueMS > 0 {
			fmt.Fprintf(&backends, "  timeout queue %dms\n", f.TunedQueueMS)
		}
		for node := range s.Nodes {
			address, err := localcluster.FreeAddress()
			if err != nil {
				return nil, err
			}
			addresses[[2]int{i, node}] = address
			fmt.Fprintf(&backends, "  server n%d %s", node, address)
			if limit := cmp.Or(workload.OnNode(f.TunedMaxConn, node), workload.OnNode(f.Workers, node)); tuned && limit > 0 {
				fmt.Fprintf(&backends, " maxconn %d weight %d", limit, min(limit, 256))
			}
			backends.WriteString("\n")
		}
	}
	haproxy, err := startHAProxy(ctx, c, "  use_backend %[path,field(3,/)]\n"+backends.String())
	if err != nil {
		return nil, err
	}
	for where, address := range addresses {
		f := s.Functions[where[0]]
		command, err := serviceCommand(c, s, f, where[1])
		if err != nil {
			return nil, err
		}
		_, port, _ := net.SplitHostPort(address)
		for i := range command {
			command[i] = strings.ReplaceAll(command[i], "$PORT", port)
		}
		env := []string{"PORT=" + port, "DUNLIN_GATEWAY_URL=http://" + haproxy.address}
		process, err := c.Spawn(f.Name+port, env, command[0], command[1:]...)
		if err == nil {
			err = server{process, address}.await(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	settle()
	return []string{"http://" + haproxy.address}, nil
}
