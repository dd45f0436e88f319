package process

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// reaperScript tracks "+ ID" and "- ID" lines. Its input ends when the node
// does, however that happens, and it then kills the groups still listed.
const reaperScript = `trap '' HUP INT QUIT TERM
live=' '
while read -r change id; do
	case $change$live in
	+*) live="$live$id " ;;
	*" $id "*) live="${live%% $id *} ${live#* $id }" ;;
	esac
done
for id in $live; do kill -9 "-$id"; done`

// groupReaper is a shell that outlives the node just long enough to kill its
// functions. The kernel's parent-death signal would reach no grandchild.
type groupReaper struct {
	mu    sync.Mutex
	users int
	live  map[int]struct{}
	shell *exec.Cmd // nil while none runs
	pipe  *os.File
}

// reaper serves the whole node, and runs while any Service or Exec is open.
var reaper = groupReaper{live: map[int]struct{}{}}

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
	for group := range r.live {
		if err := r.send('+', group); err != nil {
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

func (r *groupReaper) send(change byte, group int) error {
	_ = r.pipe.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := fmt.Fprintf(r.pipe, "%c %d\n", change, group)
	return err
}

// set records whether a group is alive, replacing a shell that has died or hung.
func (r *groupReaper) set(group int, alive bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	change := byte('-')
	delete(r.live, group)
	if alive {
		change, r.live[group] = '+', struct{}{}
	}
	if r.shell != nil && r.send(change, group) == nil {
		return nil
	}
	r.stop()
	return r.start()
}
