package plugin

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/sys/connlimit"
)

// seatedListener bounds the connections. Those without an RPC make way for new
// ones, so a stranger who has no token cannot keep the nodes out.
type seatedListener struct {
	net.Listener
	table *connlimit.Table
}

type seatedConn struct {
	net.Conn
	table *connlimit.Table
	seat  *connlimit.Seat
}

// seatedAddr takes the seat to an RPC, which sees no more of its connection.
type seatedAddr struct {
	net.Addr
	seat *connlimit.Seat
}

func (l seatedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return seatedConn{conn, l.table, l.table.Admit(conn)}, nil
}

func (c seatedConn) RemoteAddr() net.Addr { return seatedAddr{c.Conn.RemoteAddr(), c.seat} }

func (c seatedConn) Close() error {
	c.table.Leave(c.Conn)
	return c.Conn.Close()
}

// seated keeps the RPC's connection open while serve runs.
func seated(ctx context.Context, serve func() error) error {
	from, _ := peer.FromContext(ctx)
	seat := from.Addr.(seatedAddr).seat
	if !seat.Begin() {
		return status.Error(codes.Unavailable, "the connection was closed to make room for another")
	}
	defer seat.End()
	return serve()
}

func seatedStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return seated(stream.Context(), func() error { return handle(service, stream) })
}

func seatedUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
	err = seated(ctx, func() error {
		response, err = handle(ctx, request)
		return err
	})
	return response, err
}
