package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

const (
	// minAcceptRate is the target, in calls a second.
	minAcceptRate = 2000
	// tmpfsMagic is the type of a Linux file system in memory.
	tmpfsMagic = 0x01021994
)

type asyncRun struct {
	rounds, calls, clients, size int
	dir                          string
}

// asyncRound is one burst of calls at a fresh node, which delivers them meanwhile.
type asyncRound struct {
	accepted, finished, plainSyncs float64 // a second
	p50Millis, p99Millis           float64
	perCommit, cpuMicros, peakMB   float64
}

func asyncBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var a asyncRun
	flags.IntVar(&a.rounds, "rounds", 5, "rounds, each with a fresh node")
	flags.IntVar(&a.calls, "calls", 30_000, "calls in a round")
	flags.IntVar(&a.clients, "clients", 64, "clients, each with one call open")
	flags.IntVar(&a.size, "size", 1024, "bytes in a body")
	flags.StringVar(&a.dir, "dir", "/var/tmp", "a folder on the disk to measure")
	return a.run
}

func (a *asyncRun) run(ctx context.Context, binary string) error {
	if a.rounds < 1 || a.clients < 1 || a.calls < a.clients || a.size < 0 {
		return errors.New("-rounds and -clients must be at least 1, -calls at least -clients, and -size at least 0")
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(a.dir, &disk); err != nil {
		return fmt.Errorf("-dir: %w", err)
	} else if disk.Type == tmpfsMagic {
		return fmt.Errorf("%s is in memory, where syncing is free; give -dir a folder on a disk", a.dir)
	}
	var rounds []asyncRound
	for i := range a.rounds {
		r, err := a.round(ctx, binary)
		if err != nil {
			return err
		}
		rounds = append(rounds, r)
		fmt.Fprintf(os.Stderr, "round %d of %d: %.0f accepted a second\n", i+1, a.rounds, r.accepted)
	}
	fmt.Printf("\nMedians of %d rounds of %d calls, %d clients, %d-byte bodies, syncing on\n", a.rounds, a.calls, a.clients, a.size)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(name string, value func(asyncRound) float64) float64 {
		m := median(rounds, value)
		fmt.Fprintf(out, "%s\t%.1f\n", name, m)
		return m
	}
	accepted := row("accepted a second", func(r asyncRound) float64 { return r.accepted })
	row("accepted and finished a second", func(r asyncRound) float64 { return r.finished })
	row("p50 ms to the 202", func(r asyncRound) float64 { return r.p50Millis })
	row("p99 ms to the 202", func(r asyncRound) float64 { return r.p99Millis })
	row("calls and results in a commit", func(r asyncRound) float64 { return r.perCommit })
	row("the node's CPU µs a call, with delivery", func(r asyncRound) float64 { return r.cpuMicros })
	row("the node's peak MB", func(r asyncRound) float64 { return r.peakMB })
	row("plain appends a second, each synced", func(r asyncRound) float64 { return r.plainSyncs })
	if err := out.Flush(); err != nil {
		return err
	}
	var v verdicts
	v.check(accepted >= minAcceptRate, "%.0f calls accepted a second, and all delivered; the target is at least %d", accepted, minAcceptRate)
	return v.err()
}

func (a *asyncRun) round(ctx context.Context, binary string) (r asyncRound, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp(a.dir, "dunlin-bench-")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	body := bytes.Repeat([]byte("x"), a.size)
	if r.plainSyncs, err = plainSyncs(filepath.Join(dir, "plain"), body); err != nil {
		return r, err
	}
	var delivered sync.Map
	function := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
		if n, _ := io.Copy(io.Discard, call.Body); n == int64(a.size) {
			delivered.Store(call.Header.Get("X-Call-Id"), true)
		}
		fmt.Fprint(w, "done")
	}))
	defer function.Close()
	cluster, err := startCluster(ctx, binary, localcluster.Settings{
		"data_dir": filepath.Join(dir, "node"), "slots": 64, "cgroups": "off", "docker": "off", "async_max_calls": 2 * a.calls,
		"functions": []localcluster.Settings{{"name": "work", "url": function.URL}},
	})
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	node := cluster.Nodes[0]

	start := time.Now()
	ids, waits, err := a.submit(ctx, node.URL+"/async-function/work", body)
	if err != nil {
		return r, err
	}
	r.accepted = float64(a.calls) / time.Since(start).Seconds()
	slices.Sort(waits)
	r.p50Millis, r.p99Millis = waits[a.calls/2].Seconds()*1000, waits[a.calls*99/100].Seconds()*1000
	for left := 1.0; left > 0; time.Sleep(20 * time.Millisecond) {
		m, err := node.Metrics(ctx)
		if err != nil {
			return r, err
		}
		left, r.perCommit = m["dunlin_async_unfinished_calls"], 2*float64(a.calls)/m["dunlin_async_commits_total"]
		r.finished = float64(a.calls) / time.Since(start).Seconds()
	}
	for _, id := range ids {
		if _, ok := delivered.Load(id); !ok {
			return r, fmt.Errorf("call %s was accepted but not delivered", id)
		}
	}
	cpu, err := cpuTime(node.PID())
	if err != nil {
		return r, err
	}
	r.cpuMicros = float64(cpu.Microseconds()) / float64(a.calls)
	r.peakMB, err = peakMemory(node.PID())
	return r, err
}

// submit returns each call's ID, and how long its 202 took.
func (a *asyncRun) submit(ctx context.Context, url string, body []byte) (ids []string, waits []time.Duration, err error) {
	ids, waits = make([]string, a.calls), make([]time.Duration, a.calls)
	group, ctx := errgroup.WithContext(ctx)
	for first := range a.clients {
		group.Go(func() error {
			for i := first; i < a.calls; i += a.clients {
				sent := time.Now()
				reply, _, err := exchange(ctx, http.MethodPost, url, nil, bytes.NewReader(body))
				if reply.StatusCode != http.StatusAccepted {
					return errors.Join(fmt.Errorf("a call got status %d", reply.StatusCode), err)
				}
				ids[i], waits[i] = reply.Header.Get("X-Call-Id"), time.Since(sent)
			}
			return nil
		})
	}
	return ids, waits, group.Wait()
}

// plainSyncs is the most calls a second that this disk could take one at a time.
func plainSyncs(path string, body []byte) (perSecond float64, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	start, count := time.Now(), 0.0
	for ; time.Since(start) < 500*time.Millisecond; count++ {
		if _, err := file.Write(body); err != nil {
			return 0, err
		}
		if err := file.Sync(); err != nil {
			return 0, err
		}
	}
	return count / time.Since(start).Seconds(), nil
}
