package initproc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A host here is an IP address of 4 or 16 bytes, or nil for a socket of another family.

func localAddress(socket int) (host []byte, port uint16) {
	switch address, _ := unix.Getsockname(socket); a := address.(type) {
	case *unix.SockaddrInet4:
		return a.Addr[:], uint16(a.Port)
	case *unix.SockaddrInet6:
		return a.Addr[:], uint16(a.Port)
	}
	return nil, 0
}

// destination reads the address in a call to connect.
func (n *notification) destination() (host []byte, port uint16) {
	var address [unix.SizeofSockaddrInet6]byte
	size := int(min(uint32(n.args[2]), unix.SizeofSockaddrInet6))
	local := []unix.Iovec{{Base: &address[0]}}
	local[0].SetLen(size)
	if _, err := unix.ProcessVMReadv(int(n.thread), local, []unix.RemoteIovec{{Base: uintptr(n.args[1]), Len: size}}, 0); err != nil {
		return nil, 0
	}
	switch binary.NativeEndian.Uint16(address[:]) {
	case unix.AF_INET:
		host = address[4:8]
	case unix.AF_INET6:
		host = bytes.TrimPrefix(address[8:24], []byte{10: 0xff, 11: 0xff})
	}
	return host, binary.BigEndian.Uint16(address[2:])
}

// isThisMachine asks the kernel, which sends to an address of its own from that address.
func isThisMachine(host []byte) bool {
	if len(host) == 4 && host[0] == 127 || len(bytes.TrimLeft(host, "\x00")) == 0 {
		return true
	}
	family, to := unix.AF_INET, unix.Sockaddr(&unix.SockaddrInet4{Port: 1, Addr: [4]byte(host)})
	if len(host) == 16 {
		family, to = unix.AF_INET6, &unix.SockaddrInet6{Port: 1, Addr: [16]byte(host)}
	}
	socket, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	if unix.Connect(socket, to) != nil { // It sends nothing.
		return false
	}
	from, _ := localAddress(socket)
	return bytes.Equal(from, host)
}

// ports are those at which the sandbox listens. An epoll instance has the sockets, since it
// does not hold them open, and forgets each when its last owner closes it.
type ports struct {
	epoll int
	proc  *os.Root
	// ever saves asking about most ports.
	ever map[uint16]bool
}

func newPorts(proc *os.Root) (ports, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return ports{epoll, proc, map[uint16]bool{}}, err
}

func (p ports) add(socket int, port uint16) error {
	p.ever[port] = true
	// Both halves of the data have the port, so that it reads the same on every machine.
	err := unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Fd: int32(port), Pad: int32(port)})
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func (p ports) has(port uint16) bool {
	if !p.ever[port] {
		return false
	}
	listing, _ := p.proc.ReadFile(fmt.Sprint("1/fdinfo/", p.epoll)) // If it fails, a connection goes without the key.
	return bytes.Contains(listing, fmt.Appendf(nil, "data: %16x ", uint64(port)<<32|uint64(port)))
}
