package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// fake is a version 2 hierarchy of plain files, with the node in a service's cgroup.
type fake struct {
	system
	t        *testing.T
	top, own string
}

var self = strconv.Itoa(os.Getpid())

func newFake(t *testing.T) *fake {
	base := t.TempDir()
	f := &fake{t: t, top: filepath.Join(base, "cgroup"), own: filepath.Join(base, "cgroup", "dunlin.service")}
	f.system = system{proc: filepath.Join(base, "proc"), mkdir: f.makeGroup, rmdir: os.RemoveAll}
	f.put(filepath.Join(f.proc, self), "cgroup", "0::/dunlin.service\n",
		"mountinfo", fmt.Sprintf("35 24 0:30 / %s rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n", f.top))
	if err := os.Symlink(self, filepath.Join(f.proc, "self")); err != nil {
		t.Fatal(err)
	}
	f.put(f.top, "cgroup.controllers", "cpu memory pids")
	f.put(f.own, "cgroup.controllers", "cpu memory pids", "cgroup.subtree_control", "", "cgroup.type", "domain", "cgroup.procs", self)
	return f
}

// put writes files, given as pairs of name and content.
func (f *fake) put(dir string, files ...string) {
	err := os.MkdirAll(dir, 0o755)
	for pair := range slices.Chunk(files, 2) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, pair[0]), []byte(pair[1]), 0o644))
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fake) makeGroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	f.put(dir, "cgroup.procs", "", "cgroup.subtree_control", "", "cgroup.freeze", "0", "cgroup.events", "populated 0\nfrozen 1\n", "cpu.stat", "usage_usec 1500\nthrottled_usec 700\n",
		"cpu.max", "max 100000\n")
	if slices.Contains(words(filepath.Dir(dir), "cgroup.subtree_control"), "+memory") {
		f.put(dir, "memory.max", "max", "memory.swap.max", "max", "memory.current", "9000",
			"memory.stat", "active_file 1\ninactive_file 2000\n", "memory.events", "oom 5\noom_kill 2\n")
	}
	return nil
}

func content(dir, file string) string { return strings.Join(words(dir, file), " ") }

func TestDelegatedNodeMovesToALeafAndSetsLimits(t *testing.T) {
	f := newFake(t)
	tree := f.open("a")
	if tree.Version() != 2 || !tree.LimitsMemory() || !tree.Freezes() || len(tree.Gaps()) != 0 {
		t.Fatalf("got %+v", tree)
	}
	if got := content(filepath.Join(f.own, leafName), "cgroup.procs"); got != self {
		t.Errorf("the leaf holds %q", got)
	}
	g, err := tree.New("../odd name", 64<<20)
	if err != nil {
		t.Fatal(err)
	}
	dir := g.dirs[memory]
	if filepath.Dir(dir) != tree.Roots()[0] || content(dir, "memory.max") != "67108864" || content(dir, "memory.swap.max") != "0" {
		t.Errorf("%s has the limit %q and swap %q", dir, content(dir, "memory.max"), content(dir, "memory.swap.max"))
	}
	used, memoryErr := g.Memory()
	cpu, cpuErr := g.CPU()
	if err := errors.Join(memoryErr, cpuErr, g.Freeze()); err != nil || used != 7000 || cpu != 1500*time.Microsecond || g.OOMKills() != 2 {
		t.Errorf("measured %d, %v, %d kills, %v", used, cpu, g.OOMKills(), err)
	}
	if content(dir, "cgroup.freeze") != "1" || g.Thaw() != nil || content(dir, "cgroup.freeze") != "0" {
		t.Error("it did not freeze and thaw")
	}
	if err := tree.Close(); err != nil || exists(tree.Roots()[0], "") {
		t.Errorf("the tree remains: %v", err)
	}
}

func TestOnlyTheSameNodesLeftoversAreRemoved(t *testing.T) {
	f := newFake(t)
	old, other := f.open("a"), f.open("ab")
	f.put(filepath.Join(f.proc, self), "cgroup", "0::/dunlin.service/"+leafName+"\n")
	if tree := f.open("a"); filepath.Dir(tree.Roots()[0]) != f.own || exists(old.Roots()[0], "") || !exists(other.Roots()[0], "") {
		t.Errorf("left %v", children(map[string]string{"": f.own}))
	}
}

func TestLimitThatDoesNotReadBackIsAnError(t *testing.T) {
	tree := newFake(t).open("a")
	g, err := tree.New("f", 0)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(g.dirs[memory], "memory.max")
	if err := errors.Join(os.Remove(file), os.Symlink(os.DevNull, file)); err != nil {
		t.Fatal(err)
	}
	if err := g.limitMemory(1 << 20); err == nil || g.MemoryLimit() != 0 {
		t.Errorf("the limit is %d, %v", g.MemoryLimit(), err)
	}
}

func TestGapsSayHowToFixThem(t *testing.T) {
	for _, c := range []struct {
		why, fix string
		freezes  bool
		arrange  func(*fake)
	}{
		{"controller is off", "cgroup_enable=memory", true, func(f *fake) {
			f.put(f.top, "cgroup.controllers", "cpu pids")
			f.put(f.own, "cgroup.controllers", "cpu pids")
		}},
		{"not delegated", "Delegate=yes", true, func(f *fake) { f.put(f.own, "cgroup.controllers", "cpu pids") }},
		{"shares the cgroup", "systemd-run", true, func(f *fake) { f.put(f.own, "cgroup.procs", "0\n"+self) }},
		{"permission denied", "as root", false, func(f *fake) { f.mkdir = func(string) error { return os.ErrPermission } }},
		{"no cgroup file system", "mount", false, func(f *fake) { f.put(filepath.Join(f.proc, self), "mountinfo", "") }},
	} {
		f := newFake(t)
		c.arrange(f)
		tree := f.open("a")
		gaps := slices.DeleteFunc(tree.Gaps(), func(g Gap) bool { return g.What == consequences[cpu] || g.What == consequences[pids] })
		if len(gaps) != 1 || !strings.Contains(gaps[0].What, "memory limits") || !strings.Contains(gaps[0].Why, c.why) || !strings.Contains(gaps[0].Fix, c.fix) {
			t.Errorf("%s: gaps are %q", c.why, gaps)
		}
		g, err := tree.New("f", 1<<20)
		if err != nil || tree.LimitsMemory() || tree.Freezes() != c.freezes || g.MemoryLimit() != 0 || exists(f.own, leafName) != tree.LimitsCPU() {
			t.Errorf("%s: got %+v, %v", c.why, tree, err)
		}
	}
}

func TestMissingCPUControllerIsAGapOfItsOwn(t *testing.T) {
	f := newFake(t)
	f.put(f.own, "cgroup.controllers", "memory pids")
	tree := f.open("a")
	g, err := tree.New("f", 0)
	check(t, err)
	if _, err := g.SetQuota(Quota{Cores: 1}); !errors.Is(err, ErrUnavailable) || !tree.LimitsMemory() {
		t.Errorf("setting a quota gave %v", err)
	}
	if gaps := tree.Gaps(); len(gaps) != 1 || !strings.Contains(gaps[0].Fix, "user@.service") {
		t.Errorf("the gaps are %q", gaps)
	}
}

func TestTheNodesOwnMemoryLimitIsTheLowestAboveIt(t *testing.T) {
	f := newFake(t)
	expect := func(wantLimit, wantSpare int64) {
		t.Helper()
		if limit, spare := f.ownMemory(); limit != wantLimit || spare != wantSpare {
			t.Errorf("the limit is %d with %d to spare, want %d with %d", limit, spare, wantLimit, wantSpare)
		}
	}
	f.put(f.own, "memory.max", "max", "memory.current", "500", "memory.stat", "active_file 100\ninactive_file 200\n")
	expect(math.MaxInt64, math.MaxInt64)
	f.put(f.own, "memory.max", "2000", "memory.high", "1000")
	expect(1000, 800)
	f.put(f.top, "cgroup.procs", "", "memory.max", "3000", "memory.current", "2900", "memory.stat", "active_file 0\ninactive_file 0\n")
	expect(1000, 100)
}
