package process

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// clockTick is the unit of the times in /proc, on every architecture that Go has.
	clockTick = 10 * time.Millisecond
	// scanEvery spaces out the searches of all of /proc. They find only what lost its
	// parent before it was first seen.
	scanEvery = 2 * time.Second
)

// family follows, through /proc, the processes that a first one has led to: its
// process group and its descendants. It stands in for a cgroup. Off Linux it is empty.
type family struct {
	mu      sync.Mutex
	first   int // zero once it has been waited for
	group   int // zero once the ID may belong to someone else
	scanned time.Time
	seen    map[int]procfs.ProcStat
	// departed is the CPU time of those that ended with no member to wait for them,
	// and cpu the highest total so far.
	departed, cpu time.Duration
}

// cpuOf includes the children that the process has waited for.
func cpuOf(s procfs.ProcStat) time.Duration {
	return (time.Duration(s.UTime+s.STime) + time.Duration(s.CUTime+s.CSTime)) * clockTick
}

// survey returns the members that are alive, and the CPU time of all there have been.
// With scan it makes sure of those that have lost their parent.
func (f *family) survey(scan bool) (alive []procfs.ProcStat, cpu time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := map[int]procfs.ProcStat{}
	// A parent is read before its children, or one that it waits for could count twice.
	var visit func(pid int, since uint64)
	visit = func(pid int, since uint64) {
		if _, known := found[pid]; known {
			return
		}
		stat, err := statOf(pid)
		if err != nil || since != 0 && stat.Starttime != since {
			return
		}
		found[pid] = stat
		for _, child := range childrenOf(pid) {
			visit(child, 0)
		}
	}
	if f.first != 0 {
		visit(f.first, 0)
	}
	for _, pid := range slices.Sorted(maps.Keys(f.seen)) {
		visit(pid, f.seen[pid].Starttime)
	}
	if f.group != 0 && (scan || time.Since(f.scanned) > scanEvery) {
		f.scanned = time.Now()
		procs, _ := procfs.AllProcs() // There are none to find without /proc.
		for _, proc := range procs {
			// Asking for the group is far cheaper than reading every process's file.
			if group, err := syscall.Getpgid(proc.PID); err == nil && group == f.group {
				visit(proc.PID, 0)
			}
		}
	}
	for pid, old := range f.seen {
		if _, waitedFor := f.seen[old.PPID]; !waitedFor && found[pid].Starttime != old.Starttime {
			f.departed += cpuOf(old)
		}
	}
	f.seen, cpu = found, f.departed
	for _, stat := range found {
		// A zombie with threads left is one whose first thread has ended.
		if cpu += cpuOf(stat); stat.State != "Z" || stat.NumThreads > 1 {
			alive = append(alive, stat)
		}
	}
	f.cpu = max(f.cpu, cpu)
	return alive, f.cpu
}

// firstEnded takes the CPU time that waiting for the first process gave.
func (f *family) firstEnded(cpu time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old, ok := f.seen[f.first]; ok {
		cpu -= cpuOf(old) // The next survey adds that.
	}
	f.first, f.departed = 0, f.departed+cpu
}

// signalGroup reports whether the process group had anyone in it, zombies included.
func (f *family) signalGroup(sig syscall.Signal) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.group != 0 && syscall.Kill(-f.group, sig) == nil
}

// disband follows the kill of the group, and returns the family's CPU time.
func (f *family) disband() time.Duration {
	f.mu.Lock()
	f.group = 0
	f.mu.Unlock()
	alive, cpu := f.survey(false)
	for _, stat := range alive {
		_ = syscall.Kill(stat.PID, syscall.SIGKILL) // It fails only for one that has gone.
	}
	return cpu
}

func statOf(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// childrenOf finds none on a kernel built without CONFIG_PROC_CHILDREN.
func childrenOf(pid int) (children []int) {
	dir := filepath.Join("/proc", strconv.Itoa(pid), "task")
	threads, _ := os.ReadDir(dir) // One that has gone has no children.
	for _, thread := range threads {
		list, _ := os.ReadFile(filepath.Join(dir, thread.Name(), "children"))
		for word := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}
