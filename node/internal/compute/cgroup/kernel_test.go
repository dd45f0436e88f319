package cgroup

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openKernel(t *testing.T) *Tree {
	tree := Open(rand.Text())
	t.Cleanup(func() { check(t, tree.Close()) })
	if !tree.LimitsCPU() || !tree.LimitsMemory() {
		dockertest.Unavailable(t, fmt.Sprint("this test needs cgroups: ", tree.Gaps()))
	}
	t.Logf("cgroup v%d", tree.Version())
	return tree
}

func TestKernelThrottlesToTheQuota(t *testing.T) {
	g, err := openKernel(t).New("spin", 64<<20)
	check(t, err)
	want := Quota{0.05, 40 * time.Millisecond}
	if got, err := g.SetQuota(want); err != nil || got != want || g.MemoryLimit() != 64<<20 {
		t.Fatalf("the quota is %v and the memory limit %d: %v", got, g.MemoryLimit(), err)
	}
	began := time.Now()
	spin := exec.Command(shell, "-c", "while :; do :; done")
	spin.SysProcAttr = new(syscall.SysProcAttr)
	check(t, g.Start(spin, spin.Start))
	defer func() {
		check(t, g.Kill())
		_ = spin.Wait()
	}()
	if !within(time.Minute, func() bool { return g.Throttled() > 500*time.Millisecond }) {
		t.Fatal("it was not throttled")
	}
	used, err := g.CPU()
	check(t, err)
	// The kernel notices an overrun only at a tick, and makes up for it later.
	if most := time.Since(began)/20 + 100*time.Millisecond; used <= 0 || used > most {
		t.Errorf("it used %v in %v", used, time.Since(began))
	}
	check(t, g.Freeze())
	check(t, g.Thaw())
	if got, err := g.SetQuota(Quota{}); err != nil || got != (Quota{}) {
		t.Errorf("after lifting it, the quota is %v: %v", got, err)
	}
}

func TestKernelQuotaIsClampedToTheParents(t *testing.T) {
	tree := openKernel(t)
	_, err := tree.group(tree.roots, "").SetQuota(Quota{Cores: 0.3})
	check(t, err)
	g, err := tree.New("greedy", 0)
	check(t, err)
	for _, period := range []time.Duration{100 * time.Millisecond, 10 * time.Millisecond, time.Second} {
		if got, err := g.SetQuota(Quota{2, period}); err != nil || got != (Quota{0.3, period}) {
			t.Errorf("with a period of %v the quota is %v: %v", period, got, err)
		}
	}
	if got, err := g.SetQuota(Quota{0.001, 100 * time.Millisecond}); err != nil || got.Cores != 0.01 || tree.Cores() != 0.3 {
		t.Errorf("the least quota is %v, of %v cores: %v", got, tree.Cores(), err)
	}
}
