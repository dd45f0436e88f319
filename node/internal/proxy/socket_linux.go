package proxy

import "golang.org/x/sys/unix"

// unacknowledged counts the bytes written to a TCP socket that the other side
// has not acknowledged.
func unacknowledged(fd uintptr) int {
	n, err := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
	if err != nil {
		return 0
	}
	return int(n)
}

// hungUp reports whether the other side has closed, even behind unread data.
func hungUp(fd uintptr) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, err := unix.Poll(fds, 0)
	return err == nil && n > 0
}
