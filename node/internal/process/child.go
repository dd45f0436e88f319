package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
)

const (
	// tailLines is how much of stderr explains a failure.
	tailLines = 10
	// drainWait is how long a pipe may stay open after its process has exited,
	// which happens when a descendant has left the group.
	drainWait = time.Second
)

// child is one running process with its group.
type child struct {
	// stdin and stdout are the caller's to close. They are nil unless piped.
	stdin, stdout *os.File

	exited chan struct{} // closed once the group is killed and its output captured
	err    error         // how it exited; valid after exited
	stderr ring

	mu    sync.Mutex
	group int // zero once the ID may belong to someone else
}

// start runs the program with extra variables. If piped, the caller gets its
// stdin and stdout; otherwise it has no input and its stdout is captured.
func (p *program) start(env []string, piped bool) (*child, error) {
	file, err := p.locate()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: file, Args: p.Command, Dir: p.Dir, Env: slices.Concat(p.env, env)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if a := p.account; a != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: a.uid, Gid: a.gid, Groups: a.groups}
	}

	ours, theirs, err := p.pipes()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs[:])
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	c := &child{exited: make(chan struct{}), stderr: ring{limit: tailLines}}
	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the starting thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		c.group = cmd.Process.Pid
		if err := reaper.set(c.group, true); err != nil {
			p.Logger.Warn("the function's children could outlive the node", zap.Error(err))
		}
		started <- nil
		if piped {
			c.attend(cmd, p.output, nil, ours[2])
		} else {
			c.attend(cmd, p.output, ours[1], ours[2])
		}
	}()
	if err := <-started; err != nil {
		closeAll(ours[:])
		return nil, p.explainStart(file, err)
	}
	if piped {
		c.stdin, c.stdout = ours[0], ours[1]
	} else {
		_ = ours[0].Close()
	}
	return c, nil
}

// pipes returns both ends of stdin, stdout and stderr.
func (p *program) pipes() (ours, theirs [3]*os.File, err error) {
	for i := range ours {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			closeAll(ours[:i])
			closeAll(theirs[:i])
			return ours, theirs, fmt.Errorf("making a pipe: %w", err)
		}
		if a := p.account; a != nil {
			// Only a pipe's owner can open it again by name, as /dev/stdout.
			_ = theirs[i].Chown(int(a.uid), int(a.gid))
		}
	}
	ours[0], theirs[0] = theirs[0], ours[0]
	return ours, theirs, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		if f != nil {
			_ = f.Close()
		}
	}
}

func (p *program) explainStart(file string, err error) error {
	if barred := p.account.checkAccess(p.Dir, file); barred != nil {
		return barred
	}
	switch {
	case p.account != nil && (errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EINVAL)):
		return fmt.Errorf("user %q cannot execute the command (see the function_user setting): %w", p.account.name, err)
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("the interpreter or loader that %q names is missing: %w", file, err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%q needs a #! line, or is built for another machine: %w", file, err)
	}
	return fmt.Errorf("starting the command: %w", err)
}

// attend captures output until the process exits, then clears up after it.
func (c *child) attend(cmd *exec.Cmd, out *output, stdout, stderr *os.File) {
	var readers sync.WaitGroup
	readers.Go(func() { out.capture(stderr, "stderr", &c.stderr) })
	if stdout != nil {
		readers.Go(func() { out.capture(stdout, "stdout", nil) })
	}
	c.err = cmd.Wait()
	c.signal(syscall.SIGKILL)
	c.mu.Lock()
	c.group = 0
	c.mu.Unlock()
	_ = reaper.set(cmd.Process.Pid, false) // The next start reports a reaper that stays down.

	closePipes := func() { closeAll([]*os.File{stdout, stderr}) }
	giveUp := time.AfterFunc(drainWait, closePipes)
	readers.Wait()
	giveUp.Stop()
	closePipes()
	close(c.exited)
}

func (c *child) signal(sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.group != 0 {
		_ = syscall.Kill(-c.group, sig) // It fails only when nothing is left to signal.
	}
}

// stop asks the group to end, kills it after grace, and waits.
func (c *child) stop(grace time.Duration) {
	c.signal(syscall.SIGTERM)
	defer time.AfterFunc(grace, func() { c.signal(syscall.SIGKILL) }).Stop()
	<-c.exited
}

// exitStatus describes how the process ended. It is valid after exited.
func (c *child) exitStatus() string {
	if c.err == nil {
		return "exit status 0"
	}
	return c.err.Error()
}

// withStderr adds the process's last words to a reason.
func (c *child) withStderr(reason error) error {
	var texts []string
	for _, line := range c.stderr.snapshot() {
		texts = append(texts, line.Text)
	}
	if len(texts) == 0 {
		return reason
	}
	return fmt.Errorf("%w; stderr: %s", reason, strings.Join(texts, " | "))
}
