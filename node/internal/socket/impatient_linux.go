package socket

import "golang.org/x/sys/unix"

func limitAckWait(fd uintptr) {
	// A sandbox may lack the option, and the connection works without it.
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(ackLimit.Milliseconds()))
}
