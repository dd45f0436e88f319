//go:build !linux

package socket

import (
	"net"
	"time"
)

// LimitUnread does nothing here, which leaves a reply to its deadlines.
func LimitUnread(net.Conn, time.Duration) {}
