package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// favoured is two cgroups with the highest CPU weight, so that other work on the
// machine takes only what the benchmark leaves: one for this process, and one for a
// node, which on cgroup v2 must be alone.
type favoured struct {
	// launcher stands in for the binary, and starts a node in its cgroup.
	launcher         string
	home, load, node string
}

const launcherScript = `#!/bin/sh
dir=$(dirname "$0")
if [ "$1" = node ]; then
	group=$dir/group
	[ -d "$group/dunlin-node" ] && group=$group/dunlin-node
	echo 0 >"$group/cgroup.procs" || exit
fi
exec '%s' "$@"
`

func favour(binary string) (*favoured, error) {
	top, file, weight, controller := "/sys/fs/cgroup/cpu", "cpu.shares", "262144", "cpu"
	if _, err := os.Stat(filepath.Join(top, file)); err != nil {
		top, file, weight, controller = "/sys/fs/cgroup", "cpu.weight", "10000", ""
	}
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	memberships, err := self.Cgroups()
	binary, absErr := filepath.Abs(binary)
	if err = errors.Join(err, absErr); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "dunlin-bench-")
	if err != nil {
		return nil, err
	}
	name := filepath.Join(top, filepath.Base(dir))
	f := &favoured{launcher: filepath.Join(dir, "launch"), home: top, load: name + "-load", node: name + "-node"}
	for _, m := range memberships {
		if slices.Contains(m.Controllers, controller) || controller == "" && m.HierarchyID == 0 {
			f.home = filepath.Join(top, m.Path)
		}
	}
	for _, group := range []string{f.load, f.node} {
		err = errors.Join(err, os.Mkdir(group, 0o755), os.WriteFile(filepath.Join(group, file), []byte(weight), 0o644))
	}
	err = errors.Join(err, os.Symlink(f.node, filepath.Join(dir, "group")),
		os.WriteFile(f.launcher, fmt.Appendf(nil, launcherScript, strings.ReplaceAll(binary, "'", `'\''`)), 0o755), joinCgroup(f.load))
	if err != nil {
		_ = f.close() // The first error is the one to act on.
		return nil, errors.New(strings.Split(err.Error(), "\n")[0])
	}
	return f, nil
}

func joinCgroup(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0o644)
}

func (f *favoured) close() error {
	err := errors.Join(joinCgroup(f.home), os.RemoveAll(filepath.Dir(f.launcher)))
	for _, dir := range []string{f.load, filepath.Join(f.node, "dunlin-node"), f.node} {
		gone := syscall.Rmdir(dir)
		for tries := 0; errors.Is(gone, syscall.EBUSY) && tries < 100; tries++ {
			time.Sleep(50 * time.Millisecond)
			gone = syscall.Rmdir(dir)
		}
		if gone != nil && !errors.Is(gone, os.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("removing %s: %w", dir, gone))
		}
	}
	return err
}
