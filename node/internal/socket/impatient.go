package socket

import (
	"context"
	"net"
	"syscall"
	"time"
)

// ackLimit is how long sent data may go unacknowledged on an impatient connection.
const ackLimit = 8 * time.Second

// DialImpatient is Dial for a connection that is cheap to replace, and whose other
// end always reads. On Linux it fails soon after its link does. TCP would otherwise
// double its wait between tries, and stay silent after the link's return for about
// as long as that was down.
func DialImpatient(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error { return raw.Control(limitAckWait) }}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return wrap(conn), nil
}
