// Package connlimit bounds a server's connections without letting idle ones keep
// others out: at the limit, one that has long been idle is closed to make room. A
// connection with work in hand is never closed. A client that holds more than half of
// the table makes room first. [Shares] does the same for requests in progress.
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
	// majorGrace is the time that others get when the newcomer's client holds more than half.
	majorGrace = 10 * time.Second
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
	held  tally
}

// Seat is one connection's place in a Table.
type Seat struct {
	table    *Table
	conn     net.Conn
	client   Client
	admitted time.Duration
	requests atomic.Int32
	// ended is when the latest request did, and zero before the first.
	ended atomic.Int64
}

// New returns a table for up to limit connections.
func New(limit int) *Table {
	return &Table{limit: limit, epoch: time.Now(), seats: map[net.Conn]*Seat{}, held: tally{}}
}

// Admit seats a new connection, which may take a moment. If all others are at
// work it closes the new one, on whose seat no request can then begin.
func (t *Table) Admit(conn net.Conn) *Seat { return t.AdmitAs(conn, ClientAt(RemoteAddr(conn))) }

// AdmitAs is Admit for a connection that counts as that client's.
func (t *Table) AdmitAs(conn net.Conn, client Client) *Seat {
	seat := &Seat{table: t, conn: conn, client: client}
	for {
		victim, wait := t.place(seat)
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
func (t *Table) place(seat *Seat) (victim net.Conn, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	seat.admitted = time.Since(t.epoch)
	for len(t.seats) >= t.limit {
		oldest, wait := t.idlest(seat)
		switch {
		case oldest == nil:
			seat.requests.Store(evicted)
			return seat.conn, 0
		case wait > 0:
			return nil, wait
		case oldest.requests.CompareAndSwap(0, evicted):
			t.remove(oldest.conn)
			victim = oldest.conn
		}
	}
	t.seats[seat.conn] = seat
	t.held.add(seat.client, 1)
	return victim, 0
}

// isMajor reports whether the client holds more than half. Locked.
func (t *Table) isMajor(c Client) bool { return t.held[c] > max(1, t.limit/2) }

// idlest returns the seat that is to make room for the newcomer, and what is left of its
// grace. A major client's have none, so that its flood never makes others wait to be
// accepted. A connection between two quick requests is not worth waiting for. Locked.
func (t *Table) idlest(newcomer *Seat) (oldest *Seat, wait time.Duration) {
	var longest time.Duration
	var ofMajor bool
	compared, forMajor := 0, t.isMajor(newcomer.client)
	for _, seat := range t.seats {
		if seat.requests.Load() != 0 {
			continue
		}
		ended := time.Duration(seat.ended.Load())
		idle, major := newcomer.admitted-max(seat.admitted, ended), t.isMajor(seat.client)
		if ended != 0 && idle < grace && (forMajor || !major) || forMajor && !major && idle < majorGrace {
			continue
		}
		if oldest == nil || major && !ofMajor || major == ofMajor && idle > longest {
			oldest, longest, ofMajor = seat, idle, major
		}
		if compared++; compared == sample {
			break
		}
	}
	if ofMajor {
		return oldest, 0
	}
	return oldest, grace - longest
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
	t.remove(conn)
}

func (t *Table) remove(conn net.Conn) {
	if seat := t.seats[conn]; seat != nil {
		t.held.add(seat.client, -1)
		delete(t.seats, conn)
	}
}

// Conn returns the seat's connection.
func (s *Seat) Conn() net.Conn { return s.conn }

// Begin keeps the connection open until End. If it reports false the connection
// has been closed: drop the request unstarted, and do not call End.
func (s *Seat) Begin() bool { return s.requests.Add(1) > 0 }

// End undoes Begin.
func (s *Seat) End() {
	s.ended.Store(int64(time.Since(s.table.epoch)))
	s.requests.Add(-1)
}
