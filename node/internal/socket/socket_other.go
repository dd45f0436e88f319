//go:build !linux

package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

func wrap(conn net.Conn) net.Conn { return conn }

// Peek reads into p without consuming it and without waiting.
func Peek(fd uintptr, p []byte) (int, error) {
	n, _, err := unix.Recvfrom(int(fd), p, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n, err
}
