package discovery

import (
	"context"
	"fmt"
	stdlog "log"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// dialTimeout allows for one lost SYN. Trying afresh beats waiting out TCP's
	// longer pauses.
	dialTimeout = 3 * time.Second
	// freePortTries covers a free TCP port whose UDP twin is taken.
	freePortTries = 10
)

// transport is memberlist's own, with outgoing connections that end when the
// Cluster does, so that a hung peer cannot delay shutdown.
type transport struct {
	*memberlist.NetTransport
	ctx context.Context
}

func newTransport(ctx context.Context, bind netip.AddrPort, logger *stdlog.Logger) (*transport, error) {
	for try := 1; ; try++ {
		inner, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
			BindAddrs: []string{bind.Addr().String()},
			BindPort:  int(bind.Port()),
			Logger:    logger,
		})
		if err == nil {
			return &transport{inner, ctx}, nil
		}
		if bind.Port() != 0 || try == freePortTries {
			return nil, fmt.Errorf("cannot gossip on %s: %w; set gossip to a free port on an address of this machine", bind, err)
		}
	}
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: min(timeout, dialTimeout)}
	conn, err := dialer.DialContext(t.ctx, "tcp", to.Addr)
	if err != nil {
		return nil, err
	}
	return boundConn{conn, context.AfterFunc(t.ctx, func() { conn.Close() })}, nil
}

type boundConn struct {
	net.Conn
	release func() bool
}

func (c boundConn) Close() error {
	c.release()
	return c.Conn.Close()
}
