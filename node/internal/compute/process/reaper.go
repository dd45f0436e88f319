package process

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// reaperScript tracks "+ ID" and "- ID" lines for process groups, "c PATH" for
// folders of cgroups and "d PATH" for folders of files. Its input ends when the
// node does, however that happens, and it then clears away what is listed. It
// thaws each cgroup because on version 1 a frozen process outlives SIGKILL.
const reaperScript = `trap '' HUP INT QUIT TERM
live=' '
while IFS= read -r line; do
	id=${line#? }
	case $line in
	+*) live="$live$id " ;;
	-*) case $live in *" $id "*) live="${live%% $id *} ${live#* $id }" ;; esac ;;
	*) set -- "$@" "$line" ;;
	esac
done
for id in $live; do kill -9 "-$id"; done
for line; do case $line in d*) rm -rf "${line#? }" ;; esac; done
clear() {
	for group in "$1"/*/; do [ -d "$group" ] && clear "${group%/}"; done
	while read -r id; do [ "$id" -gt 0 ] && kill -9 "$id"; done <"$1/cgroup.procs"
	[ -e "$1/freezer.state" ] && echo THAWED >"$1/freezer.state"
	rmdir "$1"
}
round=0
while [ $((round += 1)) -le 100 ]; do
	left=
	for line; do case $line in c*) [ ! -d "${line#? }" ] || clear "${line#? }" || left=1 ;; esac; done
	[ "$left" ] || break
	sleep 0.05
done`

// groupReaper is a shell that outlives the node just long enough to kill its
// functions. The kernel's parent-death signal would reach no grandchild.
type groupReaper struct {
	mu     sync.Mutex
	users  int
	live   map[int]struct{}
	estate map[string]struct{} // the "c" and "d" lines
	shell  *exec.Cmd           // nil while none runs
	pipe   *os.File
}

// reaper serves the whole node, and runs while it has anything to watch over.
var reaper = groupReaper{live: map[int]struct{}{}, estate: map[string]struct{}{}}

// ClearAtDeath arranges that, should the node die, the cgroups under cgroupRoots are
// killed and removed, and folders deleted. The paths must be absolute and never be
// used again, not even after cancel.
func ClearAtDeath(cgroupRoots, folders []string) (cancel func(), err error) {
	var lines []string
	for kind, paths := range map[string][]string{"c ": cgroupRoots, "d ": folders} {
		for _, path := range paths {
			if !filepath.IsAbs(path) || strings.Contains(path, "\n") {
				return nil, fmt.Errorf("the path %q must be absolute and on one line", path)
			}
			lines = append(lines, kind+path)
		}
	}
	if err := reaper.acquire(); err != nil {
		return nil, err
	}
	cancel = func() {
		reaper.mu.Lock()
		for _, line := range lines {
			delete(reaper.estate, line)
		}
		reaper.mu.Unlock()
		reaper.release()
	}
	for _, line := range lines {
		reaper.mu.Lock()
		reaper.estate[line] = struct{}{}
		err := reaper.tell(line)
		reaper.mu.Unlock()
		if err != nil {
			cancel()
			return nil, err
		}
	}
	return cancel, nil
}

func (r *groupReaper) acquire() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shell == nil {
		if err := r.start(); err != nil {
			return fmt.Errorf("starting /bin/sh, which ends functions if the node dies: %w", err)
		}
	}
	r.users++
	return nil
}

func (r *groupReaper) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.users--; r.users == 0 {
		r.stop()
	}
}

func (r *groupReaper) start() error {
	in, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	defer in.Close()
	shell := exec.Command("/bin/sh", "-c", reaperScript, "dunlin-reaper")
	shell.Stdin, shell.Dir, shell.Env = in, "/", []string{"PATH=" + defaultPath}
	// A group of its own keeps it from sharing a signal sent to the node's.
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := shell.Start(); err != nil {
		_ = pipe.Close()
		return err
	}
	r.shell, r.pipe = shell, pipe
	lines := slices.Collect(maps.Keys(r.estate))
	for group := range r.live {
		lines = append(lines, fmt.Sprint("+ ", group))
	}
	for _, line := range lines {
		if err := r.send(line); err != nil {
			r.stop()
			return err
		}
	}
	return nil
}

// stop kills the shell before closing its input, so that it kills nothing.
func (r *groupReaper) stop() {
	if r.shell == nil {
		return
	}
	_ = r.shell.Process.Kill()
	_ = r.shell.Wait()
	_ = r.pipe.Close()
	r.shell = nil
}

func (r *groupReaper) send(line string) error {
	_ = r.pipe.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := r.pipe.WriteString(line + "\n")
	return err
}

// set records whether a group is alive.
func (r *groupReaper) set(group int, alive bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	change := "- "
	delete(r.live, group)
	if alive {
		change, r.live[group] = "+ ", struct{}{}
	}
	return r.tell(fmt.Sprint(change, group))
}

// tell passes on a recorded change, replacing a shell that has died or hung.
func (r *groupReaper) tell(line string) error {
	if r.shell != nil && r.send(line) == nil {
		return nil
	}
	r.stop()
	return r.start()
}
