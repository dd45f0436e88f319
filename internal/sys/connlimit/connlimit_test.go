package connlimit

import (
	"net"
	"net/netip"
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

func (*fakeConn) RemoteAddr() net.Addr { return nil }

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

func client(address string) Client { return ClientAt(netip.MustParseAddr(address)) }

func TestAddressesThatCountAsOneClient(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"192.0.2.1", "::ffff:192.0.2.1"}: true, {"192.0.2.1", "192.0.2.2"}: false,
		{"2001:db8:1:2::1", "2001:db8:1:ffff::9"}: true, {"2001:db8:1::1", "2001:db8:2::1"}: false,
		{"fd00::1", "fd00::2"}: false, {"fe80::1%a", "fe80::1%b"}: true, {"64:ff9b::c000:201", "64:ff9b::c000:202"}: false,
	} {
		if (client(pair[0]) == client(pair[1])) != same {
			t.Errorf("%v: want same to be %t", pair, same)
		}
	}
}

func TestAFloodOfConnectionsDisplacesOnlyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, flooder, slow := New(8), client("192.0.2.1"), new(fakeConn)
		table.AdmitAs(slow, client("192.0.2.2"))
		time.Sleep(time.Second) // Its handshake takes long.
		began := time.Now()
		var seats []*Seat
		for range 1000 {
			seats = append(seats, table.AdmitAs(new(fakeConn), flooder))
		}
		for _, seat := range seats { // Those that are left now seem to be between quick requests.
			if seat.Begin() {
				seat.End()
			}
		}
		more, newcomer := new(fakeConn), new(fakeConn)
		table.AdmitAs(more, flooder)
		table.AdmitAs(newcomer, client("192.0.2.3"))
		if slow.closed || newcomer.closed || !more.closed || time.Since(began) > 0 {
			t.Errorf("after %v, closed: the slow one %t, the newcomer %t, the flooder's next %t", time.Since(began), slow.closed, newcomer.closed, more.closed)
		}
	})
}

func TestGreedyClientsLeaveRoomOnlyWhileThereAreOthers(t *testing.T) {
	const limit = 700
	shares, total, now := NewShares(limit), 0, time.Now()
	fill := func(clients ...Client) int {
		for range limit {
			for _, c := range clients {
				if !shares.Over(c, total, now) && total < limit {
					shares.Begin(c, nil)
					total++
				}
			}
		}
		return total
	}
	a := client("192.0.2.1")
	shares.Over(client("192.0.2.9"), 0, now)
	if got := fill(a); got != 467 {
		t.Errorf("beside another client, one takes %d; want two thirds", got)
	}
	if now = now.Add(rivalry); fill(a) != limit {
		t.Errorf("alone, it takes only %d", total)
	}
	for ; total > 0; total-- {
		shares.End(a, nil)
	}
	if got := fill(a, client("192.0.2.2"), client("192.0.2.3")); got != 600 {
		t.Errorf("three take %d; want six sevenths", got)
	}
}
