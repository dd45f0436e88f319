package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"syscall"
	"time"
)

const watchInterval = 50 * time.Millisecond

type socketKey struct{}

// ConnContext is for the http.Server field of that name. net/http notices that
// an HTTP/1 client has left only by reading its body; with this, a call whose
// large body is waiting unread, in a queue say, is cancelled too.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	if raw := rawConn(c); raw != nil {
		return context.WithValue(ctx, socketKey{}, raw)
	}
	return ctx
}

func rawConn(c net.Conn) syscall.RawConn {
	if socket, ok := c.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// watchClient polls the client's socket for a hang-up until net/http takes over
// at the end of the body.
func (q *Request) watchClient() {
	raw, ok := q.ctx.Value(socketKey{}).(syscall.RawConn)
	if !ok || q.in.ProtoMajor != 1 {
		return
	}
	ctx, cancel := context.WithCancel(q.ctx)
	done := make(chan struct{})
	q.ctx, q.stopWatch = ctx, func() { cancel(); <-done }
	go func() {
		defer close(done)
		tick := time.NewTicker(watchInterval)
		defer tick.Stop()
		for !q.received.Load() {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			}
			var gone bool
			if err := raw.Control(func(fd uintptr) { gone = hungUp(fd) }); err != nil || gone {
				cancel()
			}
		}
	}()
}
