package connlimit

import (
	"net"
	"sync"
	"time"
)

// rivalry is how long a client's call shows that others are not alone.
const rivalry = time.Minute

// Shares divides a limit on requests in progress among clients. A client that is alone
// may have it all. Among others it may have twice what is still free, so that k greedy
// clients leave 1/(2k+1) of the limit. One that took more than half while it was alone
// gives way: at the limit, each call of another client cuts off one of its connections.
//
// It is safe for concurrent use.
type Shares struct {
	limit int

	mu    sync.Mutex
	held  tally
	busy  map[net.Conn]claim
	major Client // the last to have held more than half
	// latest made the last call, and rivalAt is when another client last made one.
	latest            Client
	latestAt, rivalAt time.Time
}

type claim struct {
	client   Client
	requests int
}

// NewShares returns the shares of limit requests.
func NewShares(limit int) *Shares {
	return &Shares{limit: limit, held: tally{}, busy: map[net.Conn]claim{}}
}

// Matter reports whether a request needs Begin and End, when so many others are in
// progress. Those of a quiet server do not, and so take no lock.
func (s *Shares) Matter(others int) bool { return others >= s.limit/16 }

// Begin counts a client's request until End. conn is what to close to cut it off, or nil
// if that would hit other clients too.
func (s *Shares) Begin(c Client, conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held.add(c, 1); s.held[c] > s.limit/2 {
		s.major = c
	}
	if conn != nil {
		s.busy[conn] = claim{c, s.busy[conn].requests + 1}
	}
}

// End undoes Begin.
func (s *Shares) End(c Client, conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.add(c, -1)
	if requests := s.busy[conn].requests; requests > 1 {
		s.busy[conn] = claim{c, requests - 1}
	} else {
		delete(s.busy, conn)
	}
}

// Over notes a client's call, and reports whether the client has its share already
// when so many other requests are in progress.
func (s *Shares) Over(c Client, others int, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c != s.latest {
		s.latest, s.rivalAt = c, s.latestAt
	}
	s.latestAt = now
	return now.Sub(s.rivalAt) < rivalry && s.held[c] >= 2*(s.limit-others)
}

// MakeRoom cuts off a connection of the client that holds more than half, for one that
// holds less than half as much, and reports whether it did.
func (s *Shares) MakeRoom(c Client) bool {
	victim := s.victimFor(c)
	if victim != nil {
		hangUp(victim)
	}
	return victim != nil
}

func (s *Shares) victimFor(c Client) net.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if most := s.held[s.major]; most <= s.limit/2 || most <= 2*s.held[c]+1 {
		return nil
	}
	for conn, claim := range s.busy {
		if claim.client == s.major {
			delete(s.busy, conn)
			return conn
		}
	}
	return nil
}
