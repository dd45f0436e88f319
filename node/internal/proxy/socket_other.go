//go:build !linux

package proxy

// unacknowledged is not known here, so no written request is proven unread.
func unacknowledged(uintptr) int { return 0 }

// hungUp reports whether the other side has closed with no data left unread.
func hungUp(fd uintptr) bool { return peek(fd) == socketClosed }
