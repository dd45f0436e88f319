package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

const (
	// A shell exits with these when it cannot run a program, or saw it killed.
	exitCannotRun, exitNotFound, exitKilled = 126, 127, 128 + 9
	// drainWait is how long a pipe may stay open after its process has exited,
	// which happens when a descendant has left the group.
	drainWait = time.Second
	// stopPoll is how often a server that is stopping is checked for processes.
	stopPoll = 10 * time.Millisecond
)

// child is one running process with its group.
type child struct {
	program *program
	pid     int // of the first process, and so of the group
	// stdin and stdout are the caller's to close. They are nil unless piped.
	stdin, stdout *os.File

	// box is a server's own sandbox, if it has one.
	box *sandbox.Box

	exited chan struct{} // closed once the group is killed and its output captured
	err    error         // how it exited; valid after exited
	oom    bool          // it was killed for lack of memory; valid after exited
	output *Output

	family family
	// graceEnds is set by stop. Until then the others may outlive the first process.
	graceEnds atomic.Pointer[time.Time]
}

// exitError is the wait status of a process that has failed.
type exitError struct{ syscall.WaitStatus }

func (e exitError) Error() string {
	if e.Signaled() {
		return "signal: " + e.Signal().String()
	}
	return fmt.Sprint("exit status ", e.ExitStatus())
}

// waiter returns how a process ended, and its CPU time.
type waiter func() (syscall.WaitStatus, time.Duration)

// spawn starts cmd in the program's cgroup, and in box unless that is nil.
func (p *program) spawn(cmd *exec.Cmd, box *sandbox.Box) (pid int, wait waiter, err error) {
	if box != nil {
		var process *sandbox.Process
		if err := p.Group.Start(cmd, func() error { process, err = box.Start(cmd); return err }); err != nil {
			return 0, nil, err
		}
		return process.PID, process.Wait, nil
	}
	if err := p.Group.Start(cmd, cmd.Start); err != nil {
		return 0, nil, err
	}
	return cmd.Process.Pid, func() (syscall.WaitStatus, time.Duration) {
		if _ = cmd.Wait(); cmd.ProcessState == nil { // Someone else has waited for it.
			return syscall.WaitStatus(syscall.SIGKILL), 0
		}
		return cmd.ProcessState.Sys().(syscall.WaitStatus), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}, nil
}

// start runs the program as command, with extra variables. A server, which has a port,
// has no input and its stdout is captured. Otherwise the caller gets stdin and stdout.
func (p *program) start(command, env []string, port uint16) (_ *child, err error) {
	file, err := p.locate()
	if err != nil {
		return nil, err
	}
	c, piped := &child{program: p, exited: make(chan struct{}), output: NewOutput(p.Log, p.Logger)}, port == 0
	var box *sandbox.Box
	if piped {
		box, err = p.sharedSandbox(file)
	} else if p.View != nil {
		box, err = p.openSandbox(file, port)
		c.box = box
	}
	defer func() {
		if err != nil && c.box != nil {
			c.box.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: file, Args: command, Dir: p.Dir, Env: slices.Concat(p.env, env)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.account.credential()}
	dieWithParent(cmd.SysProcAttr)

	ours, theirs, err := p.pipes()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs[:])
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	oomKills := p.Group.OOMKills()
	started := make(chan error)
	go func() {
		// The parent-death signal is sent when the starting thread ends.
		if box == nil {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
		}
		pid, wait, err := p.spawn(cmd, box)
		if err != nil {
			started <- err
			return
		}
		c.pid = pid
		c.family.first, c.family.group, c.family.scanned = c.pid, c.pid, time.Now()
		p.mu.Lock()
		p.live[c.pid] = c
		p.mu.Unlock()
		if err := reaper.set(c.pid, true); err != nil {
			p.Logger.Warn("the function's children could outlive the node", zap.Error(err))
		}
		started <- nil
		if piped {
			c.attend(wait, oomKills, nil, ours[2])
		} else {
			c.attend(wait, oomKills, ours[1], ours[2])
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
	if fault := p.check(file); fault != nil {
		return fault
	}
	switch {
	case p.account != nil && (errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EINVAL)):
		return fmt.Errorf("user %q cannot execute the command (see the function_user setting): %w", p.account.name, err)
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("the loader that %q names is missing, as when it is built for another C library: %w", p.Command[0], syscall.ENOENT)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%q needs a #! line, or is built for another machine: %w", p.Command[0], syscall.ENOEXEC)
	}
	return fmt.Errorf("starting the command: %w", err)
}

// attend captures output until the process exits, then clears up after it.
// oomKills is the cgroup's count at the start. Only a server's stdout is given.
func (c *child) attend(wait waiter, oomKills int64, stdout, stderr *os.File) {
	p, server := c.program, stdout != nil
	var readers sync.WaitGroup
	readers.Go(func() { c.output.Capture(stderr, "stderr") })
	if server {
		readers.Go(func() { c.output.Capture(stdout, "stdout") })
	}
	status, cpu := wait()
	if c.family.firstEnded(cpu); status != 0 {
		c.err = exitError{status}
	}
	// A shell or npm ends at SIGTERM, while the server that it started is still at work.
	for ends := c.graceEnds.Load(); ends != nil && time.Now().Before(*ends) && c.anyAlive(); {
		time.Sleep(stopPoll)
	}
	c.signal(syscall.SIGKILL)
	cpu = c.family.disband()
	_ = reaper.set(c.pid, false) // The next start reports a reaper that stays down.
	p.mu.Lock()
	delete(p.live, c.pid)
	p.spent += cpu
	p.mu.Unlock()
	// Calls share their cgroup, so a kill in it may have been another's.
	c.oom = (server || c.wasKilled()) && p.Group.OOMKills() > oomKills
	if server {
		if err := p.Group.Kill(); err != nil {
			p.Logger.Warn("cannot end all of the function's processes", zap.Error(err))
		}
	}
	if c.box != nil {
		c.box.Close()
	}

	closePipes := func() { closeAll([]*os.File{stdout, stderr}) }
	giveUp := time.AfterFunc(drainWait, closePipes)
	readers.Wait()
	giveUp.Stop()
	closePipes()
	close(c.exited)
}

func (c *child) signal(sig syscall.Signal) { c.family.signalGroup(sig) }

// members lists a server's processes that are alive.
func (c *child) members() []int {
	if group := c.program.Group; group.Exists() {
		return group.Members()
	}
	alive, _ := c.family.survey(true)
	var pids []int
	for _, stat := range alive {
		pids = append(pids, stat.PID)
	}
	return pids
}

func (c *child) anyAlive() bool {
	if runtime.GOOS != "linux" {
		return c.family.signalGroup(0)
	}
	return len(c.members()) > 0
}

// stop asks each of a server's processes to end, kills those left after grace, and waits.
func (c *child) stop(grace time.Duration) {
	c.graceEnds.Store(new(time.Now().Add(grace)))
	// Each gets one signal, since many servers take a second as an order to hurry.
	strays := slices.DeleteFunc(c.members(), func(pid int) bool {
		group, err := syscall.Getpgid(pid)
		return err != nil || group == c.pid
	})
	c.signal(syscall.SIGTERM)
	for _, pid := range strays {
		_ = syscall.Kill(pid, syscall.SIGTERM) // It fails only for one that has gone.
	}
	defer time.AfterFunc(grace, func() {
		c.signal(syscall.SIGKILL)
		_ = c.program.setFrozen(false) // Nothing more can be done for one that stays frozen.
	}).Stop()
	<-c.exited
}

// exitStatus describes how the process ended. It is valid after exited.
func (c *child) exitStatus() string {
	if c.err == nil {
		return "exit status 0"
	}
	if exit, ok := errors.AsType[exitError](c.err); ok {
		switch exit.ExitStatus() {
		case exitCannotRun:
			return c.err.Error() + ", as when a program is not executable or is built for another machine"
		case exitNotFound:
			return c.err.Error() + ", as when a program, its interpreter or its loader is missing"
		}
	}
	return c.err.Error()
}

func (c *child) wasKilled() bool {
	exit, _ := errors.AsType[exitError](c.err)
	return exit.Signal() == syscall.SIGKILL || exit.ExitStatus() == exitKilled
}

// failure adds what is known of the process's end to a cause. It is valid after exited.
func (c *child) failure(cause error) *Failure {
	p, f := c.program, &Failure{Cause: cause, Stderr: c.output.Stderr()}
	if c.oom {
		f.BlameMemory(p.Group.MemoryLimit())
	} else if file, missing := p.locate(); missing == nil {
		// A script that cannot be run may start, and only then fail.
		if fault := cmp.Or(p.check(file), p.blameScript()); fault != nil {
			f.Cause = fmt.Errorf("%w; %w", fault, cause)
		}
	}
	return f
}
