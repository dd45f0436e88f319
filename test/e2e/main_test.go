// Package e2e_test runs the built binary as a user would: real node processes on
// loopback, in front of functions that the tests serve themselves. A function
// can therefore be held at a gate, and no test depends on how fast it runs.
package e2e_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const testVersion = "e2e"

// quickTests are what -short runs, unless -run names others.
const quickTests = "^Test(SourcesAreNoted|Gateway|EachActionIsTaken|DataDirectoryOfFormat.)$"

var (
	binary string
	// race says that the tests, and so the binary, run under the race detector.
	race bool
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "5") // The flag exists, and the command line still wins.
	flag.Parse()
	if testing.Short() && flag.Lookup("test.run").Value.String() == "" {
		_ = flag.Set("test.run", quickTests)
	}
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "dunlin-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "dunlin")
	if info, ok := debug.ReadBuildInfo(); ok {
		race = slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	}
	build := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false",
		"-ldflags", "-X main.version="+testVersion, "-o", binary, "../../cmd/dunlin")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the binary: %w\n%s", err, out)
	}
	// The detector otherwise sleeps for a second at each exit.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
		return err
	}
	m.Run()
	return nil
}

// TestSourcesAreNoted reads the product's files, so that `go test` drops its
// cached result when one changes. It cannot see what the build in TestMain reads.
func TestSourcesAreNoted(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{println .Dir}}{{end}}", "../../cmd/dunlin").Output()
	must.Succeed(t, err)
	dirs := lines(string(out))
	if len(dirs) == 0 {
		t.Fatal("go list names none of the binary's packages")
	}
	for _, dir := range dirs {
		_, err := os.ReadDir(dir)
		must.Succeed(t, err)
	}
}
