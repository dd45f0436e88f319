package scheduler

import (
	"slices"
	"time"
)

// maxFamiliar leaves room for strangers among the candidates.
const maxFamiliar = MaxCandidates - 2

// befriend makes h familiar, in place of the host that has been of least use.
func (f *Function) befriend(now time.Duration, h *host) {
	h.useful = now
	if len(f.hosts) <= MaxCandidates || slices.Contains(f.familiar, h) {
		return
	}
	if len(f.familiar) < maxFamiliar {
		f.familiar = append(f.familiar, h)
		return
	}
	// Distance counts as disuse, so that near peers stay. They are the only ones
	// that can help a call with a tight deadline.
	disuse := func(h *host) time.Duration { return now - h.useful + 200*h.peer.rtt }
	worst := 0
	for i, other := range f.familiar {
		if disuse(other) > disuse(f.familiar[worst]) {
			worst = i
		}
	}
	if disuse(h) < disuse(f.familiar[worst]) {
		f.familiar[worst] = h
	}
}

// pickCandidates fills c.candidates with distinct hosts, at a cost that does
// not depend on the size of the cluster.
func (s *Scheduler) pickCandidates(now time.Duration, c *Call) {
	c.candidates = c.candidates[:0]
	if c.tries >= s.maxTries {
		return
	}
	f := c.Function
	add := func(h *host) {
		if h.healthy(now) {
			c.candidates = append(c.candidates, h)
		}
	}
	addNew := func(h *host) {
		if len(c.candidates) < MaxCandidates && !slices.Contains(c.candidates, h) {
			add(h)
		}
	}
	switch n := len(f.hosts); {
	case s.sampling == InTurn:
		for i := range min(n, MaxCandidates) {
			add(f.hosts[(f.turn%(n+1)+i)%n])
		}
	case n <= MaxCandidates:
		for _, h := range f.hosts {
			add(h)
		}
	default:
		for _, h := range c.answered {
			addNew(h)
		}
		if s.sampling == Familiar {
			for _, h := range f.familiar {
				addNew(h)
			}
		}
		for range MaxCandidates - len(c.candidates) {
			addNew(f.hosts[s.rng.IntN(n)])
		}
	}
	if len(c.candidates) == 0 && !s.usable(f) {
		s.pickLastResorts(c)
	}
}

// pickLastResorts lists hosts whatever their health. A doubtful peer is better
// than certain rejection.
func (s *Scheduler) pickLastResorts(c *Call) {
	hosts := c.Function.hosts
	if len(hosts) == 0 {
		return
	}
	first := s.rng.IntN(len(hosts))
	for i := range min(len(hosts), MaxCandidates+len(c.refusers)) {
		h := hosts[(first+i)%len(hosts)]
		if len(c.candidates) < MaxCandidates && !slices.Contains(c.refusers, h.peer) {
			c.candidates = append(c.candidates, h)
		}
	}
}

// unheard is the load of every peer that has sent no news.
var unheard Load

// describe fills in how the host looks to the call.
func (h *host) describe(now time.Duration, c *Call, p *Place) {
	peer := h.peer
	*p = Place{
		ID: peer.id, Load: &unheard, RTT: peer.rtt, Failing: h.failures.share(now), Sent: peer.sent,
		Usable: true, Refused: slices.Contains(c.refusers, peer), Answered: slices.Contains(c.answered, h),
	}
	if peer.news != nil {
		p.Load, p.Age = &peer.news.Load, now-peer.news.at
	}
	if c.Type < len(h.runs) {
		p.Run = h.runs[c.Type]
	}
}
