//go:build linux && !race

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

// commandVariable makes the test binary act as the command.
const commandVariable = "CHAOS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(commandVariable) != "" {
		main()
		return
	}
	m.Run()
}

func suite(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	must.HaveTime(t)
	if err := unavailable(); err != nil {
		dockertest.Unavailable(t, err.Error())
	}
	// `go test` cannot see what the suite's build reads, and would keep a stale result.
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{println .Dir}}{{end}}", module+"/cmd/dunlin", "./function").Output()
	for dir := range strings.Lines(string(out)) {
		if dir = strings.TrimSpace(dir); dir != "" && err == nil {
			_, err = os.ReadDir(dir)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), commandVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func TestClusterSurvivesEachFault(t *testing.T) {
	cmd := suite(t, "-shared")
	if _, err := exec.LookPath("dockerd"); err != nil {
		dockertest.Unavailable(t, "this test needs dockerd")
	}
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range faults {
		if !strings.Contains(string(out), "1 "+f.kind) {
			t.Errorf("the run had no %s", f.kind)
		}
	}
}

func TestWipedDataFailsTheRunAndItsRecord(t *testing.T) {
	dir := t.TempDir()
	for _, args := range [][]string{
		{"-plant", "wipe", "-faults", "clocks", "-docker=false", "-out", dir},
		{"-check", filepath.Join(dir, "history.json")},
	} {
		out, err := suite(t, args...).CombinedOutput()
		for _, rule := range []string{history.WriteKept, history.AsyncKept} {
			if err == nil || !strings.Contains(string(out), rule+": ") {
				t.Fatalf("%v must fail by the rule %q; got %v:\n%s", args, rule, err, out)
			}
		}
	}
}

func TestInterruptLeavesNothing(t *testing.T) {
	// The functions' user could not enter a t.TempDir.
	dir, err := os.MkdirTemp("", "interrupt") //nolint:usetesting // See above.
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	cmd := suite(t, "-faults", "hung-function,freeze", "-docker=false")
	cmd.Env = append(cmd.Env, "TMPDIR="+dir)
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(pipe); lines.Scan() && !strings.Contains(lines.Text(), "calls: "); {
		t.Log(lines.Text())
	}
	stopped := false
	running := func() (trees []string) {
		files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, file := range files {
			if args, _ := os.ReadFile(file); strings.Contains(string(args), dir) {
				groups, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "cgroup"))
				trees = append(trees, append(treeName.FindStringSubmatch(string(groups)), "", "")[1])
				status, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "status"))
				stopped = stopped || strings.Contains(string(status), "T (stopped)")
			}
		}
		return trees
	}
	var trees []string
	must.Eventually(t, "the second fault has stopped a process", func() bool {
		trees = running()
		return stopped
	})
	if err := cmd.Process.Signal(os.Interrupt); err != nil || len(trees) == 0 {
		t.Fatalf("the run is not under way: %v", err)
	}
	if cmd.Wait() == nil {
		t.Error("an interrupted run passed")
	}
	if left := running(); len(left) > 0 {
		t.Errorf("%d processes are left", len(left))
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("files are left: %v", left)
	}
	for _, tree := range trees {
		if left := under(cgroups(), tree); len(left) > 0 {
			t.Errorf("cgroups are left: %v", left)
		}
	}
}
