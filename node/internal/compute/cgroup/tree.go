// Package cgroup gives each process instance a control group, on version 1 or 2,
// for its memory limit, CPU quota, freezing, measurement and a complete kill.
//
// A node's groups live in one [Tree] below the node's own cgroup. Nothing else is
// changed, except that on version 2 a node that is alone in its cgroup moves to a
// leaf and enables the cpu, memory and pids controllers, as systemd's Delegate=yes expects. What
// the machine does not allow is a [Gap], never an error.
package cgroup

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/procfs"
)

// The controllers, by their names in version 1.
const (
	memory  = "memory"
	freezer = "freezer"
	cpuTime = "cpuacct"
	cpu     = "cpu"
	pids    = "pids"
)

// leafName is where the node sits on version 2, in which a cgroup cannot both
// hold processes and hand controllers to its children.
const leafName = "dunlin-node"

const (
	fixRights = "run the node as root, or on cgroup v2 as a systemd service with Delegate=yes"
	fixAlone  = "run the node as a systemd service with Delegate=yes, or under systemd-run --scope -p Delegate=yes"
	fixKernel = "add cgroup_enable=memory cgroup_memory=1 to the kernel's command line " +
		"(/boot/firmware/cmdline.txt on a Raspberry Pi) and reboot"
	fixBandwidth = "use a kernel built with CONFIG_CFS_BANDWIDTH, and without cgroup_disable=cpu"
	// systemd before 252 keeps the cpu controller from users' sessions.
	fixUserCPU = "; for a user's service, also set Delegate=cpu memory pids on user@.service"
)

// AnyProcesses is the What of a tree that cannot limit processes.
const AnyProcesses = "an instance can start any number of processes"

var consequences = map[string]string{
	memory:  "memory limits of processes are not enforced",
	freezer: "pausing uses SIGSTOP, which misses a process that leaves its group",
	cpuTime: "CPU time misses a process that leaves its group",
	cpu:     "CPU quotas of processes are not enforced",
	pids:    AnyProcesses,
}

// Gap is something that is not enforced, with its cause and its cure.
type Gap struct{ What, Why, Fix string }

func (g Gap) String() string { return g.What + ": " + g.Why + "; " + g.Fix }

// system is the part of the kernel that a test replaces.
type system struct {
	proc  string
	mkdir func(dir string) error
	rmdir func(dir string) error
}

var kernel = system{"/proc", func(dir string) error { return os.Mkdir(dir, 0o755) }, syscall.Rmdir}

// Tree holds one node's groups. It is safe for concurrent use.
type Tree struct {
	system
	version int
	roots   map[string]string // by controller; only those that work
	gaps    []Gap
	direct  bool // the kernel can start a process inside a group
	// unlimited is set if the cpu controller is there, but has no quotas.
	unlimited bool
	made      atomic.Uint64
}

// Open makes a tree, after killing and removing what an earlier one with this key
// left. No two live nodes may share a key, which must do as a file name. Call it
// before starting any process, since the node has to be alone to move to a leaf.
func Open(key string) *Tree {
	if runtime.GOOS != "linux" {
		return Without("only Linux has cgroups", "use Linux, or give the function as an image")
	}
	return kernel.open(key)
}

// Without returns a tree that enforces nothing, for the reason given.
func Without(why, fix string) *Tree {
	what := "memory limits and CPU quotas of processes are not enforced, and " + consequences[freezer]
	return &Tree{gaps: []Gap{{what, why, fix}}}
}

func (s system) open(key string) *Tree {
	own, unified, err := s.locate(0)
	if err != nil {
		return Without(err.Error(), "mount /proc and /sys/fs/cgroup")
	}
	t := &Tree{system: s, roots: map[string]string{}}
	// The random part keeps the clearing up after a dead node away from its successor.
	prefix := "dunlin-" + key + "."
	name := prefix + rand.Text()[:8]
	switch {
	case len(own) > 0:
		err = t.openV1(own, prefix, name)
	case unified != "":
		err = t.openV2(unified, prefix, name)
	default:
		return Without("no cgroup file system is mounted", "mount cgroup2 at /sys/fs/cgroup")
	}
	if err == nil {
		err = t.try()
	}
	if err != nil {
		_ = t.Close() // The first error is the one to act on.
		return Without(err.Error(), fixRights)
	}
	return t
}

// locate finds the folders of a process's cgroups, on either version. 0 is the node.
func (s system) locate(pid int) (v1 map[string]string, v2 string, err error) {
	fs, err := procfs.NewFS(s.proc)
	if err != nil {
		return nil, "", err
	}
	self, err := fs.Self()
	if err != nil {
		return nil, "", err
	}
	process, err := fs.Proc(cmp.Or(pid, self.PID))
	if err != nil {
		return nil, "", err
	}
	memberships, groupsErr := process.Cgroups()
	mounts, mountsErr := self.MountInfo()
	if err := errors.Join(groupsErr, mountsErr); err != nil {
		return nil, "", err
	}
	v1 = map[string]string{}
	for _, mount := range mounts {
		for _, member := range memberships {
			// In a container a mount may show only a part of the hierarchy.
			below, err := filepath.Rel(mount.Root, member.Path)
			if err != nil || !filepath.IsLocal(below) {
				continue
			}
			dir := filepath.Join(mount.MountPoint, below)
			if mount.FSType == "cgroup2" && member.HierarchyID == 0 {
				v2 = dir
			}
			for _, c := range member.Controllers {
				if _, mounted := mount.SuperOptions[c]; mounted && mount.FSType == "cgroup" && consequences[c] != "" {
					v1[c] = dir
				}
			}
		}
	}
	return v1, v2, nil
}

func (t *Tree) lack(controller, why, fix string) {
	t.gaps = append(t.gaps, Gap{consequences[controller], why, fix})
}

func (t *Tree) openV1(own map[string]string, prefix, name string) error {
	t.version = 1
	t.removeLeftovers(own, prefix)
	var refused error
	for _, c := range []string{memory, freezer, cpuTime, cpu, pids} {
		root := filepath.Join(own[c], name)
		if own[c] == "" && c == memory {
			t.lack(c, "the kernel's memory controller is off", fixKernel)
		} else if own[c] == "" {
			t.lack(c, "the "+c+" controller is not mounted", "mount it under /sys/fs/cgroup")
		} else if err := t.mkdir(root); err != nil && !errors.Is(err, os.ErrExist) { // Controllers may share a mount.
			refused = fmt.Errorf("the node may not make cgroups: %w", err)
			t.lack(c, refused.Error(), fixRights)
		} else {
			t.roots[c] = root
		}
	}
	if len(t.roots) == 0 {
		return refused
	}
	return nil
}

func (t *Tree) openV2(own, prefix, name string) error {
	t.version = 2
	if filepath.Base(own) == leafName {
		own = filepath.Dir(own)
	}
	t.removeLeftovers(map[string]string{freezer: own}, prefix)
	delegated := map[string]Gap{cpu: t.delegate(own, cpu), memory: t.delegate(own, memory), pids: t.delegate(own, pids)}
	root := filepath.Join(own, name)
	if err := t.mkdir(root); err != nil {
		return fmt.Errorf("the node may not make cgroups: %w", err)
	}
	// Freezing and CPU time need no controller on version 2.
	t.roots[cpuTime] = root
	if exists(root, "cgroup.freeze") {
		t.roots[freezer] = root
	} else {
		t.lack(freezer, "this kernel cannot freeze a cgroup", "use Linux 5.2 or later")
	}
	for _, c := range []string{cpu, pids, memory} {
		if gap := delegated[c]; gap.Why != "" {
			t.lack(c, gap.Why, gap.Fix)
		} else if err := write(root, "cgroup.subtree_control", "+"+c); err != nil {
			t.lack(c, err.Error(), fixAlone)
		} else {
			t.roots[c] = root
		}
	}
	return nil
}

// delegate enables a controller below own, or says why it cannot.
func (t *Tree) delegate(own, controller string) Gap {
	fixDelegation, fixOff := fixAlone, fixKernel
	switch controller {
	case cpu:
		fixDelegation, fixOff = fixAlone+fixUserCPU, fixBandwidth
	case pids:
		fixOff = "use a kernel built with CONFIG_CGROUP_PIDS"
	}
	if !slices.Contains(words(own, "cgroup.controllers"), controller) {
		// The mount's top lists every controller that the kernel has.
		top := own
		for exists(filepath.Dir(top), "cgroup.controllers") {
			top = filepath.Dir(top)
		}
		if slices.Contains(words(top, "cgroup.controllers"), controller) {
			return Gap{Why: "the " + controller + " controller is not delegated to " + own, Fix: fixDelegation}
		}
		return Gap{Why: "the kernel's " + controller + " controller is off", Fix: fixOff}
	}
	if slices.Contains(words(own, "cgroup.subtree_control"), controller) {
		return Gap{}
	}
	var err error
	// Only the root, which has no type, may hold processes as well.
	if procs := words(own, "cgroup.procs"); len(procs) > 0 && exists(own, "cgroup.type") {
		self := strconv.Itoa(os.Getpid())
		if !slices.Equal(procs, []string{self}) {
			return Gap{Why: "the node shares the cgroup " + own + " with other processes", Fix: fixAlone}
		}
		leaf := filepath.Join(own, leafName)
		if err = t.mkdir(leaf); err == nil || errors.Is(err, os.ErrExist) {
			err = write(leaf, "cgroup.procs", self)
		}
	}
	if err == nil {
		err = write(own, "cgroup.subtree_control", "+"+controller)
	}
	if err != nil {
		return Gap{Why: "the " + controller + " controller cannot be enabled: " + err.Error(), Fix: fixAlone}
	}
	return Gap{}
}

// try starts a process in a group, since nothing less shows that it is allowed.
func (t *Tree) try() error {
	g, err := t.New("trial", 0)
	if err != nil {
		return err
	}
	defer g.Remove() //nolint:errcheck // Close removes what this cannot.
	if dir := g.dirs[memory]; dir != "" && t.version == 2 && !exists(dir, "memory.swap.max") && t.hasSwap() {
		t.gaps = append(t.gaps, Gap{"a process can swap past its memory limit", "the kernel does not account for swap",
			"add swapaccount=1 to the kernel's command line, or turn swap off"})
	}
	if dir := g.dirs[cpu]; dir != "" && !exists(dir, t.quotaFile()) {
		t.unlimited = true
		t.lack(cpu, "the kernel has no CPU bandwidth control", fixBandwidth)
	}
	run := func() error {
		cmd := exec.Command(shell, "-c", ":")
		cmd.Env, cmd.SysProcAttr = []string{}, new(syscall.SysProcAttr)
		if err := g.Start(cmd, cmd.Start); err != nil {
			return err
		}
		return cmd.Wait()
	}
	// Starting inside takes Linux 5.7, and a seccomp filter that lets clone3 pass.
	if t.direct = t.version == 2; t.direct && run() == nil {
		return nil
	}
	t.direct = false
	if err := run(); err != nil {
		return fmt.Errorf("a process cannot join a cgroup: %w", err)
	}
	return nil
}

func (t *Tree) hasSwap() bool {
	return slices.Contains(words(t.proc, "swaps"), "partition") || slices.Contains(words(t.proc, "swaps"), "file")
}

func (t *Tree) removeLeftovers(own map[string]string, prefix string) {
	for _, name := range children(own) {
		if strings.HasPrefix(name, prefix) {
			_ = t.group(own, name).Remove() // What will not go does no harm, and the next start tries again.
		}
	}
}

// Version is 1 or 2, or 0 if there are no cgroups to use.
func (t *Tree) Version() int { return t.version }

// LimitsMemory reports whether memory limits are enforced.
func (t *Tree) LimitsMemory() bool { return t.roots[memory] != "" }

// LimitsCPU reports whether CPU quotas are enforced.
func (t *Tree) LimitsCPU() bool { return t.roots[cpu] != "" && !t.unlimited }

// Freezes reports whether groups can be frozen.
func (t *Tree) Freezes() bool { return t.roots[freezer] != "" }

// Gaps lists what is not enforced.
func (t *Tree) Gaps() []Gap { return slices.Clone(t.gaps) }

// Roots returns the folders that hold the groups.
func (t *Tree) Roots() []string { return distinct(t.roots) }

// Close kills and removes every group.
func (t *Tree) Close() error { return t.group(t.roots, "").Remove() }
