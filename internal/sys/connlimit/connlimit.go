// Package connlimit bounds a server's connections without letting idle ones keep
// others out: at the limit, one that has long been idle is closed to make room. A
// connection with work in hand is never closed.
//
// The server calls [Table.Admit] as it accepts, [Seat.Begin] and [Seat.End] around
// each request, and [Table.Leave] when the connection is gone. A request takes no lock.
package connlimit

import (
	"crypto/tls"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// grace is the time that a connection gets to send its first request, or to
	// take the end of its last reply.
	grace = 100 * time.Millisecond
	// sample is how many idle connections are compared to find the one to close.
	sample = 64
	// evicted stays negative however many requests try to begin.
	evicted = math.MinInt32 / 2
)

// Table holds the connections. It is safe for concurrent use.
type Table struct {
	limit int
	epoch time.Time

	mu    sync.Mutex
	seats map[net.Conn]*Seat
}

// Seat is one connection's place in a Table.
type Seat struct {
	table    *Table
	admitted time.Duration
	requests atomic.Int32
	// ended is when the latest request did, and zero before the first.
	ended atomic.Int64
}

// New returns a table for up to limit connections.
func New(limit int) *Table {
	return &Table{limit: limit, epoch: time.Now(), seats: map[net.Conn]*Seat{}}
}

// Admit seats a new connection, which may take a moment. If all others are at
// work it closes the new one, on whose seat no request can then begin.
func (t *Table) Admit(conn net.Conn) *Seat {
	seat := &Seat{table: t}
	for {
		victim, wait := t.place(conn, seat)
		if victim != nil {
			hangUp(victim)
		}
		if wait <= 0 {
			return seat
		}
		time.Sleep(wait)
	}
}

// place returns the connection to close, if any, or how long to wait before
// trying again.
func (t *Table) place(conn net.Conn, seat *Seat) (victim net.Conn, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seat.admitted = time.Since(t.epoch)
	for len(t.seats) >= t.limit {
		oldest, idle := t.idlest(seat.admitted)
		switch {
		case oldest == nil:
			seat.requests.Store(evicted)
			return conn, 0
		case idle < grace:
			return nil, grace - idle
		case t.seats[oldest].requests.CompareAndSwap(0, evicted):
			delete(t.seats, oldest)
			victim = oldest
		}
	}
	t.seats[conn] = seat
	return victim, 0
}

// idlest passes over a connection between two quick requests, which is not worth
// waiting for. Locked.
func (t *Table) idlest(now time.Duration) (oldest net.Conn, longest time.Duration) {
	compared := 0
	for conn, seat := range t.seats {
		if seat.requests.Load() != 0 {
			continue
		}
		ended := time.Duration(seat.ended.Load())
		idle := now - max(seat.admitted, ended)
		if ended != 0 && idle < grace {
			continue
		}
		if oldest == nil || idle > longest {
			oldest, longest = conn, idle
		}
		if compared++; compared == sample {
			break
		}
	}
	return oldest, longest
}

// hangUp goes beneath any TLS, whose goodbye could wait for the other side.
func hangUp(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close() // It may have closed by itself.
}

// Leave frees a connection's seat, if it has one.
func (t *Table) Leave(conn net.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.seats, conn)
}

// Begin keeps the connection open until End. If it reports false the connection
// has been closed: drop the request unstarted, and do not call End.
func (s *Seat) Begin() bool { return s.requests.Add(1) > 0 }

// End undoes Begin.
func (s *Seat) End() {
	s.ended.Store(int64(time.Since(s.table.epoch)))
	s.requests.Add(-1)
}
