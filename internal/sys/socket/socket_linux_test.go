package socket

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnImpatientConnectionLimitsItsWaitForAcks(t *testing.T) {
	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	c, err := DialImpatient(t.Context(), l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	var ms int
	if err := c.(*conn).raw.Control(func(fd uintptr) { ms, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT) }); err != nil {
		t.Fatal(err)
	}
	if err != nil || int64(ms) != ackLimit.Milliseconds() {
		t.Errorf("the limit is %d ms (%v), want %s", ms, err, ackLimit)
	}
}
