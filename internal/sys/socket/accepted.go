package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/coarsetimer"
)

// tcpConn leaves out ReadFrom and WriteTo, which would go round the methods here.
type tcpConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// Accepted is a connection from a listener of this package. It spares a net/http
// server most of what that spends on each request to watch the client: six changes
// of the read deadline, and a read that finds nothing and is then broken off.
type Accepted struct {
	tcpConn
	// turn lets one Read run at a time.
	turn    sync.Mutex
	wake    chan struct{}
	lullEnd *coarsetimer.Timer

	mu sync.Mutex
	// wanted is the read deadline, and armed the socket's. During a read, armed is
	// never the later one. If it is earlier and passes, the read starts again.
	wanted, armed time.Time
	reading       bool
	// lull is set from Lull to its end, and resting while a Read waits for that.
	lull, resting bool
}

func accepted(inner tcpConn) *Accepted {
	c := &Accepted{tcpConn: inner, wake: make(chan struct{}, 1)}
	c.lullEnd = coarsetimer.New(c.endLull)
	return c
}

// Lull says that the other side has nothing to send for now. Until the read deadline
// is next set, or for [coarsetimer.Delay] at most, a Read leaves the socket alone.
func (c *Accepted) Lull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lull = true
}

func (c *Accepted) endLull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rouse()
}

// rouse ends any lull. Locked.
func (c *Accepted) rouse() {
	if c.lull = false; c.resting {
		c.resting = false
		c.wake <- struct{}{}
	}
}

// errReadTimeout has the form that package net gives it.
var errReadTimeout error = &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}

func (c *Accepted) Read(p []byte) (n int, err error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lull {
		if c.rest(); c.expired() {
			return 0, errReadTimeout
		}
	}
	for c.reading = true; ; c.arm() {
		c.tighten()
		c.mu.Unlock()
		n, err = c.tcpConn.Read(p)
		c.mu.Lock()
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) || c.expired() {
			c.reading = false
			return n, err
		}
	}
}

// rest lets go of the lock until the lull is over. Locked.
func (c *Accepted) rest() {
	c.resting = true
	c.mu.Unlock()
	defer c.mu.Lock()
	c.lullEnd.Start()
	<-c.wake
	c.lullEnd.Stop()
}

func (c *Accepted) expired() bool { return !c.wanted.IsZero() && time.Until(c.wanted) <= 0 }

// tighten arms the deadline if it would otherwise be missed. Locked.
func (c *Accepted) tighten() {
	if !c.wanted.IsZero() && (c.armed.IsZero() || c.wanted.Before(c.armed)) {
		c.arm()
	}
}

func (c *Accepted) arm() {
	c.armed = c.wanted
	_ = c.tcpConn.SetReadDeadline(c.armed) // If the connection is closed, the read says so.
}

// SetReadDeadline implements net.Conn. It reaches the socket only if a read needs it.
func (c *Accepted) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted = t
	if c.rouse(); c.reading {
		c.tighten()
	}
	return nil
}

// SetDeadline implements net.Conn.
func (c *Accepted) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// Close implements net.Conn.
func (c *Accepted) Close() error {
	defer c.endLull()
	return c.tcpConn.Close()
}
