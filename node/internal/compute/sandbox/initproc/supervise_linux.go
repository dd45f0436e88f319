package initproc

import (
	"bytes"
	"encoding/binary"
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

// supervise answers the sandbox's calls to listen and connect.
func supervise(notifications int, plan *Plan) {
	// Since Linux 6.6 this hands the caller's core straight over, and back.
	_ = unix.IoctlSetInt(notifications, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		var n notification
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(notifications), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno {
		case 0:
		case unix.EINTR, unix.ENOENT:
			continue
		default:
			end(fmt.Errorf("receiving a system call: %w", errno))
		}
		r := response{id: n.id}
		if n.call == unix.SYS_CONNECT {
			plan.connect(&n)
			r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		} else if err := plan.listen(&n); err != nil {
			errno := unix.EPERM
			errors.As(err, &errno)
			r.errno = -int32(errno)
		}
		// It fails only if the caller has gone.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(notifications), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
	}
}

// socket returns a copy of the file that is the call's first argument.
func (n *notification) socket() (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.thread))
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
func (p *Plan) listen(n *notification) error {
	socket, err := n.socket()
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	address, err := unix.Getsockname(socket)
	if err != nil {
		return err
	}
	port, ipv6 := -1, false
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		port = a.Port
	case *unix.SockaddrInet6:
		port, ipv6 = a.Port, true
	}
	// The kernel lets one user's sockets share a port, and splits the connections.
	if shares, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT); shares != 0 && port >= int(p.FirstPort) && port != int(p.Port) {
		return unix.EADDRINUSE
	}
	if port >= 0 {
		if err := p.guard(socket, port, ipv6); err != nil {
			return err
		}
	}
	return unix.Listen(socket, int(int32(n.args[1])))
}

// connect gives the key to a connection that a server makes to itself. Whatever the
// caller changes meanwhile, it gets no more than its own key.
func (p *Plan) connect(n *notification) {
	var address [unix.SizeofSockaddrInet6]byte
	size := min(int(uint32(n.args[2])&0xffff), len(address))
	local := []unix.Iovec{{Base: &address[0]}}
	local[0].SetLen(size)
	if _, err := unix.ProcessVMReadv(int(n.thread), local, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: size}}, 0); err != nil ||
		binary.BigEndian.Uint16(address[2:]) != p.Port {
		return
	}
	host := address[4:8]
	switch binary.NativeEndian.Uint16(address[:]) {
	case unix.AF_INET:
	case unix.AF_INET6:
		host = bytes.TrimPrefix(address[8:24], []byte{10: 0xff, 11: 0xff})
	default:
		return
	}
	rest, ipv6 := string(bytes.TrimLeft(host, "\x00")), len(host) == 16
	if loopback := rest == "" || ipv6 && rest == "\x01" || !ipv6 && host[0] == 127; !loopback {
		return
	}
	if socket, err := n.socket(); err == nil {
		_ = p.Present(socket, host) // Without it, the connection is not taken.
		_ = unix.Close(socket)
	}
}
