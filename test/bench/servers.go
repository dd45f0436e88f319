package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
)

// tool finds a program, also in /usr/sbin, which a user's PATH often lacks.
func tool(name, debianPackage string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing; on Debian, apt-get install %s", name, debianPackage)
}

// server is a program that listens on one loopback address.
type server struct {
	*localcluster.Process
	address string
}

// startServer writes the configuration, with LISTEN replaced by a free address and PORT
// by its port, runs the program with the file's path as its last argument, and waits for it.
func startServer(ctx context.Context, c *localcluster.Cluster, name, debianPackage, config string, args ...string) (s server, err error) {
	program, err := tool(name, debianPackage)
	if err != nil {
		return s, err
	}
	if s.address, err = localcluster.FreeAddress(); err != nil {
		return s, err
	}
	path := filepath.Join(c.Dir, name+".conf")
	_, port, _ := net.SplitHostPort(s.address)
	if err := os.WriteFile(path, []byte(strings.NewReplacer("LISTEN", s.address, ":PORT", ":"+port).Replace(config)), 0o600); err != nil {
		return s, err
	}
	if s.Process, err = c.Spawn(name, nil, program, append(args, path)...); err != nil {
		return s, err
	}
	return s, s.await(ctx)
}

func (s server) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.address); err == nil {
			return conn.Close()
		}
		select {
		case <-s.Done():
			return fmt.Errorf("the server for %s stopped:\n%s", s.address, s.Log())
		case <-ctx.Done():
			return fmt.Errorf("nothing listens on %s: %w", s.address, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// startHAProxy runs one frontend before the given backend lines, with any further global ones.
func startHAProxy(ctx context.Context, c *localcluster.Cluster, lines string, global ...string) (server, error) {
	return startServer(ctx, c, "haproxy", "haproxy", `global
  maxconn 4096
  `+strings.Join(global, "\n  ")+`
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen functions
  bind LISTEN
  http-reuse always
`+lines, "-db", "-f")
}

// cpuTime is the processes' user and system time so far.
func cpuTime(pids ...int) (total time.Duration, err error) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		stat, err := process.Stat()
		if err != nil {
			return 0, err
		}
		total += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return total, nil
}

func processStatus(pid int) (procfs.ProcStatus, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}

// residentMemory is a process's resident size, and the private part of it, in MB.
func residentMemory(pid int) (all, own float64, err error) {
	status, err := processStatus(pid)
	return float64(status.VmRSS) / 1e6, float64(status.RssAnon) / 1e6, err
}

// peakMemory is the highest resident size that any of the processes has had, in MB.
func peakMemory(pids ...int) (peak float64, err error) {
	for _, pid := range pids {
		status, err := processStatus(pid)
		if err != nil {
			return 0, err
		}
		peak = max(peak, float64(status.VmHWM)/1e6)
	}
	return peak, nil
}
