package initproc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is struct seccomp_notif.
type notification struct {
	id            uint64
	thread, flags uint32
	call          int32
	architecture  uint32
	from          uint64
	args          [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// gift is struct seccomp_notif_addfd.
type gift struct {
	id                                 uint64
	flags, source, target, targetFlags uint32
}

// errProceed leaves a call to its caller.
var errProceed = errors.New("the call may go ahead")

// supervisor answers the sandbox's calls to socket, listen and connect.
type supervisor struct {
	*Plan
	notifications int
	// proc is the sandbox's, which the supervisor's threads do not have mounted.
	proc        *os.Root
	listening   ports
	unixSockets elsewhere
}

func (s *supervisor) run() {
	// Since Linux 6.6 this hands the caller's core straight over, and back.
	_ = unix.IoctlSetInt(s.notifications, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		var n notification
		if _, err := s.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); errors.Is(err, unix.ENOENT) {
			continue // The caller has gone.
		} else if err != nil {
			end(fmt.Errorf("receiving a system call: %w", err))
		}
		var value int
		var err error
		switch n.call {
		case unix.SYS_SOCKET:
			value, err = s.socket(&n)
		case unix.SYS_LISTEN:
			err = s.listen(&n)
		case unix.SYS_CONNECT:
			err = s.connect(&n)
		}
		r := response{id: n.id, value: int64(value)}
		if errors.Is(err, errProceed) {
			r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		} else if err != nil {
			errno := unix.EPERM
			errors.As(err, &errno)
			r.errno = -int32(errno)
		}
		_, _ = s.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // It fails only if the caller has gone.
	}
}

func (s *supervisor) ioctl(request uintptr, argument unsafe.Pointer) (int, error) {
	for {
		switch result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.notifications), request, uintptr(argument)); errno {
		case 0:
			return int(result), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// socket makes one for the caller, and returns the number that it has there.
func (s *supervisor) socket(n *notification) (_ int, err error) {
	family, kind, protocol := int(int32(n.args[0])), int(int32(n.args[1])), int(int32(n.args[2]))
	var socket int
	if family == unix.AF_UNIX {
		socket, err = s.unixSockets.open(kind|unix.SOCK_CLOEXEC, protocol)
	} else {
		socket, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	}
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	if family == unix.AF_UNIX {
		err = unix.Fchown(socket, s.UID, s.GID)
	} else {
		err = s.shunContainers(socket)
	}
	if err != nil {
		return 0, err
	}
	g := gift{id: n.id, source: uint32(socket), targetFlags: uint32(kind & unix.SOCK_CLOEXEC)}
	return s.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&g))
}

// file returns a copy of the one that is the call's first argument.
func (s *supervisor) file(n *notification) (int, error) {
	status, err := s.proc.ReadFile(fmt.Sprint(n.thread, "/status"))
	if err != nil {
		return 0, err
	}
	var pid int
	_, rest, _ := bytes.Cut(status, []byte("\nTgid:"))
	if _, err := fmt.Sscan(string(rest), &pid); err != nil {
		return 0, err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, int(int32(n.args[0])), 0)
}

// listen makes the call itself. Were the caller left to, it could put another socket
// in the place of the one that has been guarded.
func (s *supervisor) listen(n *notification) error {
	socket, err := s.file(n)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	backlog := int(int32(n.args[1]))
	host, port := localAddress(socket)
	if host == nil {
		return unix.Listen(socket, backlog)
	}
	// The kernel lets one user's sockets share a port, and splits the connections.
	if shares, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT); shares != 0 && port >= s.FirstPort && port != s.Port {
		return unix.EADDRINUSE
	}
	if err := s.guard(socket, len(host) == 16); err != nil {
		return err
	}
	if err := unix.Listen(socket, backlog); err != nil {
		return err
	}
	_, port = localAddress(socket) // One that was not bound has only now been given a port.
	return s.listening.add(socket, port)
}

// connect gives the key to a connection that the sandbox makes to itself. Whatever the
// caller changes meanwhile, it gets no more than its own key.
func (s *supervisor) connect(n *notification) error {
	host, port := n.destination()
	if host == nil || !s.listening.has(port) || !isThisMachine(host) {
		return errProceed
	}
	socket, err := s.file(n)
	if err != nil {
		return errProceed
	}
	defer unix.Close(socket)
	if protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol != unix.IPPROTO_TCP {
		return errProceed
	}
	// Without TCP MD5 there is no way in over IPv6. A caller that is told so tries IPv4.
	if errors.Is(s.Present(socket, host), unix.ENOPROTOOPT) {
		return unix.ECONNREFUSED
	}
	return errProceed
}
