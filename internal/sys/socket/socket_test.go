package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func pair(t *testing.T) (dialled, accepted net.Conn) {
	t.Helper()
	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if dialled, err = Dial(t.Context(), l.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if accepted, err = l.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		dialled.Close()
		accepted.Close()
	})
	return dialled, accepted
}

func TestKeepsTheContractOfNetConn(t *testing.T) {
	for _, side := range []string{"dialled", "accepted"} {
		t.Run(side, func(t *testing.T) {
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				a, b := pair(t)
				if side == "accepted" {
					a, b = b, a
				}
				return a, b, func() { a.Close(); b.Close() }, nil
			})
		})
	}
}

func TestALullDelaysAReadButLosesNothing(t *testing.T) {
	for name, event := range map[string]struct {
		happen func(dialled, accepted net.Conn)
		want   error
	}{
		"data":     {func(d, _ net.Conn) { _, _ = d.Write([]byte("x")) }, nil},
		"hang-up":  {func(d, _ net.Conn) { d.Close() }, io.EOF},
		"close":    {func(_, a net.Conn) { a.Close() }, net.ErrClosed},
		"deadline": {func(_, a net.Conn) { _ = a.SetReadDeadline(time.Unix(1, 0)) }, os.ErrDeadlineExceeded},
	} {
		dialled, accepted := pair(t)
		_ = accepted.SetReadDeadline(time.Now().Add(time.Minute))
		accepted.(*Accepted).Lull()
		go event.happen(dialled, accepted)
		if n, err := accepted.Read(make([]byte, 1)); !errors.Is(err, event.want) || (n == 1) != (err == nil) {
			t.Errorf("%s: read %d bytes and %v, want %v", name, n, err, event.want)
		}
	}
}

func TestAnEarlierDeadlineThatWasReplacedDoesNotStrike(t *testing.T) {
	dialled, accepted := pair(t)
	for _, later := range []time.Time{{}, time.Now().Add(time.Minute)} {
		_ = accepted.SetReadDeadline(time.Now().Add(time.Millisecond))
		if _, err := accepted.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("got %v, want a timeout", err)
		}
		_ = accepted.SetReadDeadline(later)
		_, _ = dialled.Write([]byte("x"))
		if _, err := accepted.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAResetIsAReadError(t *testing.T) {
	a, b := pair(t)
	if err := b.(interface{ SetLinger(int) error }).SetLinger(0); err != nil {
		t.Fatal(err)
	}
	b.Close()
	_, err := a.Read(make([]byte, 1))
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("got %v, want a read error that wraps ECONNRESET", err)
	}
}
