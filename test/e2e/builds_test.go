// These tests make builds of their own, which the race detector would not see.

//go:build !race

package e2e_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func buildWith(t *testing.T, flags string, env ...string) (program string) {
	t.Helper()
	program = filepath.Join(t.TempDir(), "dunlin")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "../../cmd/dunlin")
	build.Env = slices.Concat(os.Environ(), env, []string{"GOFLAGS=" + os.Getenv("GOFLAGS") + " " + flags})
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// It builds with the flags of `make build` and CI, and so shares their cache.
func TestDefaultBuildIsStatic(t *testing.T) {
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "arm": elf.EM_ARM} {
		t.Run(arch, func(t *testing.T) {
			file, err := elf.Open(buildWith(t, "-trimpath -tags=grpcnotrace", "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOARM=7"))
			must.Succeed(t, err)
			defer file.Close()
			equal(t, "machine", file.Machine, machine)
			dynamic := func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }
			equal(t, "needs a loader or libraries", slices.ContainsFunc(file.Progs, dynamic), false)
		})
	}
}

func TestNVMLBuildRunsWithOrWithoutADriver(t *testing.T) {
	if _, err := exec.LookPath("gcc"); err != nil || runtime.GOOS != "linux" {
		dockertest.Unavailable(t, "this test needs gcc on Linux")
	}
	c := newCluster(t)
	c.Binary = buildWith(t, "-tags=nvml", "CGO_ENABLED=1")
	n := c.add(nil)
	c.await()
	call(n, "work").ok(t)
	if _, err := os.Stat("/dev/nvidiactl"); err != nil {
		doctor, err := c.Spawn("doctor", nil, c.Binary, "doctor", "--config", n.Name+".yaml")
		must.Succeed(t, err)
		awaitLog(t, doctor, "NVIDIA driver")
	}
}
