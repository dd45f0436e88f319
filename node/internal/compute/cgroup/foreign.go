package cgroup

import (
	"maps"
	"math"
	"path/filepath"
	"strings"
)

// Of returns the group that someone else has made for a process, to measure it. The
// group has no controllers unless its path holds name, since in another PID namespace
// the number may be a stranger's.
func Of(pid int, name string) *Group {
	g := kernel.groupOf(pid)
	maps.DeleteFunc(g.dirs, func(_, dir string) bool { return !strings.Contains(dir, name) })
	return g
}

func (s system) groupOf(pid int) *Group {
	dirs, unified, _ := s.locate(pid) // What cannot be found has no controllers.
	if len(dirs) > 0 || unified == "" {
		return &Group{tree: &Tree{version: 1}, dirs: dirs}
	}
	return &Group{tree: &Tree{version: 2}, dirs: map[string]string{memory: unified, cpuTime: unified, cpu: unified}}
}

// OwnMemory returns the lowest limit on the node's own cgroup and those above it, and
// the least that any of them has to spare. Both are math.MaxInt64 if there is no limit.
func OwnMemory() (limit, spare int64) { return kernel.ownMemory() }

func (s system) ownMemory() (limit, spare int64) {
	limit, spare = math.MaxInt64, math.MaxInt64
	g := s.groupOf(0)
	for dir := g.dirs[memory]; dir != "" && exists(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
		g.dirs[memory] = dir
		// Above memory.high a group crawls. The last figure covers parents that a container hides.
		for _, at := range [][2]string{{"memory.max"}, {"memory.high"}, {"memory.limit_in_bytes"}, {"memory.stat", "hierarchical_memory_limit"}} {
			if most, err := number(dir, at[0], at[1]); err == nil && most < noLimit {
				// The limit holds even if these cannot be read. All of the file cache would make way.
				used, _ := g.Memory()
				cache, _ := number(dir, "memory.stat", map[int]string{1: "total_active_file", 2: "active_file"}[g.tree.version])
				limit, spare = min(limit, most), min(spare, max(most-used+cache, 0))
			}
		}
	}
	return limit, spare
}

// noLimit is below what version 1 shows for none, which depends on the page size.
const noLimit = 1 << 62
