// Package socket makes reads and writes on TCP connections cheaper.
//
// Go's sockets never block in the kernel, yet each read and write tells the
// runtime that it might. That wakes the runtime's monitor thread, which then
// polls every 20 µs and takes processors away from calls in progress. For a proxy,
// which does little between system calls, this was a tenth of all CPU time under
// load and a quarter when mostly idle. The connections here use the same poller
// and deadlines, but make the system calls directly. Off Linux they are unchanged.
package socket

import (
	"context"
	"net"
)

// Dial connects over TCP.
func Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return wrap(conn), nil
}

// Listen listens on a TCP address.
func Listen(address string) (net.Listener, error) {
	inner, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return listener{inner}, nil
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return wrap(conn), nil
}
