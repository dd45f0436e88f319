package scheduler

import "time"

// Peer is what one scheduler knows of another node.
type Peer struct {
	// In a large cluster a candidate is seldom in the CPU's cache, so what a decision
	// reads lies together: the first host and its run times too.
	first host
	// downUntil keeps calls away from a peer that could not be reached. Gossip
	// takes many seconds to notice the same.
	downUntil time.Duration
	news      *heard // nil until it is heard from, as most peers of a large cluster never are
	sent      int
	rtt       time.Duration
	id        string
	backoff   time.Duration
	firstRuns [2]RunTime
	// totals came with the latest news of any kind, at heardAt.
	totals  Totals
	heardAt time.Duration
	known   bool

	// Owner is the driver's, to find its own record of the peer.
	Owner any
}

// heard is the latest news of a peer's slots, or of one function there.
type heard struct {
	at    time.Duration
	sent  int // for a function's
	crowd Crowd
	Load
}

// host is one function on one peer.
type host struct {
	peer     *Peer
	function *Function // nil once it is removed
	own      *heard    // nil while the peer's slots are what its calls run short of
	runs     []RunTime
	failures failures
	// closedUntil keeps calls away after the peer said it would take none.
	closedUntil time.Duration
	useful      time.Duration // when it last took a call or offered a free slot
}

const (
	minBackoff, maxBackoff = 100 * time.Millisecond, 3 * time.Second
	closedFor              = time.Second
	// A host that fails more than this share of its calls is a last resort.
	shunnedShare = 0.5
)

// NewPeer returns a peer with that stable identity, and no functions; see
// [Function.AddPeer].
func NewPeer(id string) *Peer {
	p := &Peer{id: id}
	p.first.runs = p.firstRuns[:0]
	return p
}

// Status returns the peer's last known load, as [Scheduler.Load] gives it there, how old
// that is, and the round trip. All are zero unless the peer is [Peer.Known].
func (p *Peer) Status(now time.Duration) (load Load, age, rtt time.Duration) {
	if !p.known {
		return Load{}, 0, 0
	}
	if p.news != nil {
		load = p.news.Load
	}
	load.Slots, load.Running, load.Queued = p.totals.Slots, p.totals.Running, p.totals.Queued
	return load, now - p.heardAt, p.rtt
}

// Known reports whether the peer has been heard from.
func (p *Peer) Known() bool { return p.known }

// Hear takes news that has just come from the peer. The function may be nil.
// rtt is the round trip of the exchange without the peer's own time, or 0 if
// it was not measured. The driver must have checked that the numbers are
// finite and not negative.
func (p *Peer) Hear(now time.Duration, f *Function, n *News, rtt time.Duration) {
	switch {
	case rtt <= 0:
	case p.rtt == 0:
		p.rtt = rtt
	case rtt < p.rtt:
		p.rtt -= (p.rtt - rtt) / 2
	default:
		// A stall on either side is no reason to think the peer far away.
		p.rtt += (min(rtt, 2*p.rtt) - p.rtt) / 8
	}
	p.backoff, p.downUntil, p.known, p.heardAt, p.totals = 0, 0, true, now-p.rtt/2, n.Node
	if !n.Own {
		p.news, p.sent, p.totals = p.news.renew(p.heardAt, n), 0, Totals{n.Slots, n.Running, n.Queued}
	} else if n.Node.Slots == 0 {
		p.news = nil
	}
	h := p.host(f)
	if h == nil {
		return
	}
	if n.Own {
		h.own = h.own.renew(p.heardAt, n)
	} else {
		h.own = nil
	}
	h.runs = append(h.runs[:0], n.Runs[:min(len(n.Runs), len(f.runs))]...)
	h.failures = failures{rate: n.Failing, last: now}
	h.closedUntil = 0
	if n.Closed {
		h.closedUntil = now + closedFor
	} else if n.Free() > 0 {
		f.befriend(now, h)
	}
}

// renew reuses h, which may be nil.
func (h *heard) renew(at time.Duration, n *News) *heard {
	if h == nil {
		h = new(heard)
	}
	h.at, h.sent, h.crowd, h.Load = at, 0, n.Crowd, n.Load
	return h
}

// news returns nil if there is none that concerns the host.
func (h *host) news() *heard {
	if h.own != nil {
		return h.own
	}
	return h.peer.news
}

func (p *Peer) sentTo(f *Function) {
	p.sent++
	if h := p.host(f); h != nil && h.own != nil {
		h.own.sent++
	}
}

// Lost reports that the peer could not be reached. It gets no calls for a
// while, longer each time, unless there is nowhere else to go.
func (p *Peer) Lost(now time.Duration) {
	if now >= p.downUntil {
		p.backoff = min(max(2*p.backoff, minBackoff), maxBackoff)
	}
	p.downUntil = now + p.backoff
}

// host returns nil if the peer lacks the function.
func (p *Peer) host(f *Function) *host {
	switch f {
	case nil:
		return nil
	case p.first.function:
		return &p.first
	}
	return f.others[p]
}

func (h *host) healthy(now time.Duration) bool {
	return now >= h.peer.downUntil && now >= h.closedUntil && h.failures.share(now) <= shunnedShare
}
