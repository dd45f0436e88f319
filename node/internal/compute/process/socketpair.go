package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
)

// pairBuffer lets a small request be written whole before its reply is read.
const pairBuffer = 256 << 10

// pairListener accepts socket pairs. They have no address, and unlike net.Pipe
// they buffer, and can be checked for a close without a read.
type pairListener struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

// serverEnd knows when its client has closed, which net/http would not notice
// while a request's body lies unread.
type serverEnd struct {
	*net.UnixConn
	clientOpen context.Context
}

type clientEnd struct {
	*net.UnixConn
	hangUp context.CancelFunc
}

func (c clientEnd) Close() error {
	c.hangUp()
	return c.UnixConn.Close()
}

func pairContext(ctx context.Context, c net.Conn) context.Context {
	if end, ok := c.(*serverEnd); ok {
		return end.clientOpen
	}
	return ctx
}

func newPairListener() *pairListener {
	return &pairListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pairListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pairListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *pairListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: "socketpair"} }

func (l *pairListener) dial(ctx context.Context) (net.Conn, error) {
	near, far, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("making a socket pair: %w", err)
	}
	open, hangUp := context.WithCancel(context.Background())
	client := clientEnd{near, hangUp}
	select {
	case l.accepted <- &serverEnd{far, open}:
		return client, nil
	case <-l.closed:
		err = errors.New("the function has been stopped")
	case <-ctx.Done():
		err = ctx.Err()
	}
	return nil, errors.Join(err, client.Close(), far.Close())
}

func socketPair() (near, far *net.UnixConn, err error) {
	// The lock keeps a process started at this moment from inheriting the pair.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	near, nearErr := adopt(fds[0])
	far, farErr := adopt(fds[1])
	if err := errors.Join(nearErr, farErr); err != nil {
		for _, c := range []*net.UnixConn{near, far} {
			if c != nil {
				_ = c.Close()
			}
		}
		return nil, nil, err
	}
	return near, far, nil
}

func adopt(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socketpair")
	defer file.Close()
	c, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	conn := c.(*net.UnixConn)
	// The system's own sizes will do if it refuses these.
	_ = conn.SetWriteBuffer(pairBuffer)
	_ = conn.SetReadBuffer(pairBuffer)
	return conn, nil
}
