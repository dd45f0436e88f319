package connlimit

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

type fakeConn struct {
	net.Conn
	closed bool
}

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

func admit(t *Table) (*fakeConn, *Seat) {
	conn := new(fakeConn)
	return conn, t.Admit(conn)
}

func TestTheLongestIdleMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New(3)
		busy, working := admit(table)
		working.Begin()
		reused, again := admit(table)
		time.Sleep(time.Second)
		idle, lost := admit(table)
		time.Sleep(time.Second)
		again.Begin()
		again.End()
		time.Sleep(time.Second)
		newcomer, _ := admit(table)
		if busy.closed || reused.closed || newcomer.closed || !idle.closed {
			t.Errorf("closed: busy %t, reused %t, new %t, idle %t", busy.closed, reused.closed, newcomer.closed, idle.closed)
		}
		if lost.Begin() {
			t.Error("a request can begin on the closed connection, and would run with no way to answer")
		}
	})
}

func TestANewConnectionHasTimeToSpeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, began := New(1), time.Now()
		silent, _ := admit(table)
		if next, _ := admit(table); !silent.closed || next.closed || time.Since(began) != grace {
			t.Errorf("after %v: closed the silent one %t, the next %t", time.Since(began), silent.closed, next.closed)
		}
	})
}

func TestConnectionsAtWorkAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New(1)
		first, seat := admit(table)
		for _, step := range []func(){func() { seat.Begin(); time.Sleep(time.Hour) }, seat.End} {
			step()
			if next, refused := admit(table); first.closed || !next.closed || refused.Begin() {
				t.Errorf("closed the one at work %t, the next %t", first.closed, next.closed)
			}
		}
		table.Leave(first)
		if next, _ := admit(table); next.closed {
			t.Error("a seat that was left is not free")
		}
	})
}
