package socket

import (
	"crypto/tls"
	"math"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// LimitUnread has the kernel break off a connection whose other side takes none
// of what is waiting for it for that long. Unlike a deadline, it costs a write nothing.
func LimitUnread(c net.Conn, timeout time.Duration) {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	socket, ok := c.(syscall.Conn)
	if !ok {
		return
	}
	// Only a connection that has already closed can fail.
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(timeout.Milliseconds(), math.MaxInt32)))
		})
	}
}
