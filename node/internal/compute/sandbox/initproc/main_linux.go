package initproc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// link is the socket to the node, as standard input.
	link = 0
	// maxFiles is more than the three streams, and a cgroup for each controller.
	maxFiles = 16
)

// Mounts, capabilities, system call filters and Landlock are each thread's own. The first thread
// is confined and starts the function's processes, and the others keep what it takes to
// guard their ports.
func init() {
	if len(os.Args) != 1 || os.Args[0] != Name || os.Getpid() != 1 {
		return
	}
	runtime.LockOSThread() // The runtime then makes no thread from this one.
	end(run())
}

// end ends the sandbox. The node reads the reason, if it is still there.
func end(reason error) {
	fmt.Fprint(os.Stderr, reason)
	syscall.Exit(1)
}

type parent struct {
	user *syscall.Credential // nil for its own
	// born wakes the reaper when it has no children left.
	born chan struct{}

	mu      sync.Mutex // keeps a process from being reaped before its start is reported
	started map[int]bool
}

// run returns when the node has gone, however that happened.
func run() error {
	fields, _, err := receive()
	if err != nil {
		return err
	}
	plan := decodePlan(fields)
	p := &parent{born: make(chan struct{}, 1), started: map[int]bool{}}
	if plan.UID != os.Geteuid() {
		p.user = &syscall.Credential{Uid: uint32(plan.UID), Gid: uint32(plan.GID), Groups: plan.Groups}
	}
	if err := mountAll(plan); err != nil {
		return err
	}
	if err := plan.chooseGuard(); err != nil {
		return err
	}
	ready := Event{Kind: Ready}
	if plan.Signed {
		ready.Value = 1
	}
	s := supervisor{Plan: &plan}
	if s.proc, err = os.OpenRoot("/proc"); err != nil {
		return err
	}
	if s.listening, err = newPorts(s.proc); err != nil {
		return err
	}
	if s.notifications, err = confine(plan); err != nil {
		return err
	}
	go s.run()
	go p.reap()
	for send(ready, nil); ; {
		fields, files, err := receive()
		if err != nil {
			return err
		}
		p.start(decodeCommand(fields), files)
	}
}

func receive() (fields []string, files []int, err error) {
	var size [4]byte
	control := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, controlSize := 0, 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, controlSize, _, _, err = unix.Recvmsg(link, size[:], control, unix.MSG_WAITALL|unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil || n < len(size) {
		return nil, nil, errors.Join(err, io.EOF)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		if files, err = unix.ParseUnixRights(&messages[0]); err != nil {
			return nil, nil, err
		}
	}
	body := make([]byte, binary.NativeEndian.Uint32(size[:]))
	if _, err := io.ReadFull(os.Stdin, body); err != nil {
		return nil, nil, err
	}
	return decode(body), files, nil
}

func send(e Event, control []byte) {
	message, _ := binary.Append(nil, binary.NativeEndian, e)
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Sendmsg(link, message, control, nil, unix.MSG_NOSIGNAL)
	}
	if err != nil {
		end(err)
	}
}

func (p *parent) start(c Command, files []int) {
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Sys: &syscall.SysProcAttr{Setpgid: true, Credential: p.user}}
	for i, file := range files {
		defer unix.Close(file)
		if c.InCgroup && i == len(files)-1 {
			attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, file
		} else {
			attr.Files = append(attr.Files, uintptr(file))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pid, err := syscall.ForkExec(c.Path, c.Args, attr)
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		send(Event{Kind: Refused, Value: uint32(errno)}, nil)
		return
	}
	p.started[pid] = true
	// Naming another process takes a capability that this thread has given up.
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		send(Event{Kind: Started, PID: int32(pid)}, unix.UnixCredentials(&unix.Ucred{Pid: int32(pid), Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}))
	}()
	<-sent
	select {
	case p.born <- struct{}{}:
	default:
	}
}

// reap waits for the processes that were asked for, and for every orphan.
func (p *parent) reap() {
	for {
		if errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
			<-p.born
			continue
		}
		var status unix.WaitStatus
		var usage unix.Rusage
		p.mu.Lock()
		if pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, &usage); p.started[pid] && !status.Stopped() {
			delete(p.started, pid)
			send(Event{Kind: Exited, PID: int32(pid), Value: uint32(status), CPU: usage.Utime.Nano() + usage.Stime.Nano()}, nil)
		}
		p.mu.Unlock()
	}
}
