//go:build linux

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// process is one in a host's network namespace.
type process struct {
	pid  int
	user uint32
	args string
}

// processes lists all that were started on the host, wherever they have gone since.
func (h *host) processes() (list []process) {
	namespace, err := os.Stat(h.namespace)
	if err != nil {
		return nil
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is sound.
	for _, dir := range dirs {
		if own, err := os.Stat(dir + "/ns/net"); err != nil || !os.SameFile(own, namespace) {
			continue
		}
		info, statErr := os.Stat(dir)
		args, readErr := os.ReadFile(dir + "/cmdline")
		if statErr == nil && readErr == nil { // Otherwise it has just ended.
			pid, _ := strconv.Atoi(filepath.Base(dir))
			list = append(list, process{pid, info.Sys().(*syscall.Stat_t).Uid, strings.ReplaceAll(string(args), "\x00", " ")})
		}
	}
	return list
}

func (p process) read(name string) string {
	text, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(p.pid), name)) // One that has ended has nothing.
	return string(text)
}

var treeName = regexp.MustCompile(`/(dunlin-[0-9a-f]+\.)[^/]+/[^/]+\n`)

// functionProcesses also learns from them what the node calls its cgroups.
func (h *host) functionProcesses() (list []process) {
	for _, p := range h.processes() {
		if p.user != functionUser {
			continue
		}
		list = append(list, p)
		if h.cgroupPrefix != "" {
			continue
		}
		if match := treeName.FindStringSubmatch(p.read("cgroup")); match != nil {
			h.cgroupPrefix = match[1]
		}
	}
	return list
}

// cgroups lists every cgroup of the machine, parents first.
func cgroups() (dirs []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() { // Others' cgroups come and go.
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// under returns those of the cgroups that are in a tree whose name has the prefix.
func under(dirs []string, prefix string) (own []string) {
	for _, dir := range dirs {
		if prefix != "" && strings.Contains(dir, "/"+prefix) {
			own = append(own, dir)
		}
	}
	return own
}

// countCgroups counts the node's groups, once for all hierarchies, and any tree
// but the one that it should have.
func (h *host) countCgroups(dirs []string) int {
	names := map[string]bool{}
	for _, dir := range under(dirs, h.cgroupPrefix) {
		_, name, _ := strings.Cut(dir, "/"+h.cgroupPrefix)
		names[name] = true
	}
	return max(0, len(names)-1)
}

// inbound counts the open connections to the node's rpc port, 7947 or 0x1F0B.
// Peers keep a pool of those, and each has a goroutine.
func (h *host) inbound() (count int) {
	const established = "01"
	for line := range strings.Lines(process{pid: h.PID()}.read("net/tcp")) {
		if fields := strings.Fields(line); len(fields) > 3 && strings.HasSuffix(fields[1], ":1F0B") && fields[3] == established {
			count++
		}
	}
	return count
}
