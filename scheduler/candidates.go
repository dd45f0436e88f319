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
	worst, longest := -1, disuse(h)
	for i, other := range f.familiar {
		if d := disuse(other); d > longest {
			worst, longest = i, d
		}
	}
	if worst >= 0 {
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
	switch n := len(f.hosts); {
	case s.sampling == InTurn:
		first, count := f.turn%(n+1), min(n, MaxCandidates)
		c.addHealthy(now, f.hosts[first:min(n, first+count)]...)
		c.addHealthy(now, f.hosts[:max(0, first+count-n)]...)
	case n <= MaxCandidates:
		c.addHealthy(now, f.hosts...)
	default:
		s.pickAmongMany(now, c)
	}
	if len(c.candidates) == 0 && !s.usable(f) {
		s.pickLastResorts(c)
	}
}

// pickAmongMany lists the hosts that answered the call's probe, then the familiar
// ones, then strangers.
func (s *Scheduler) pickAmongMany(now time.Duration, c *Call) {
	f := c.Function
	var buffer [MaxCandidates]*host
	picks := buffer[:0]
	pick := func(h *host) {
		if len(picks) < MaxCandidates && !slices.Contains(picks, h) {
			picks = append(picks, h)
		}
	}
	for _, h := range c.answered {
		pick(h)
	}
	switch {
	case s.sampling != Familiar:
	case len(picks) == 0:
		picks = append(picks, f.familiar...)
	default:
		for _, h := range f.familiar {
			pick(h)
		}
	}
	known := len(picks)
	for range MaxCandidates - known {
		pick(f.hosts[s.rng.IntN(len(f.hosts))])
	}
	// No host has been read so far, so that their cache misses overlap here.
	c.addHealthy(now, picks[:known]...)
	unwell := known - len(c.candidates)
	c.addHealthy(now, picks[known:]...)
	for range unwell {
		if h := f.hosts[s.rng.IntN(len(f.hosts))]; !slices.Contains(c.candidates, h) {
			c.addHealthy(now, h)
		}
	}
}

// addHealthy takes distinct hosts that are not yet candidates.
func (c *Call) addHealthy(now time.Duration, hosts ...*host) {
	candidates := c.candidates
	for _, h := range hosts {
		if h.healthy(now) {
			candidates = append(candidates, h)
		}
	}
	c.candidates = candidates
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

// describe fills in how the host looks to the call. It sets each field in place,
// since a whole Place would be built aside and copied.
func (h *host) describe(now time.Duration, c *Call, p *Place) {
	peer := h.peer
	p.ID, p.RTT, p.Sent, p.Failing = peer.id, peer.rtt, peer.sent, h.failures.share(now)
	p.Usable, p.Refused, p.Answered = true, slices.Contains(c.refusers, peer), slices.Contains(c.answered, h)
	switch {
	case h.own != nil:
		p.Load, p.Age, p.Sent = &h.own.Load, now-h.own.at, h.own.sent
	case peer.news != nil:
		p.Load, p.Age = &peer.news.Load, now-peer.news.at
	default:
		p.Load, p.Age = &unheard, 0
	}
	if c.Type < len(h.runs) {
		p.Run = h.runs[c.Type]
	} else {
		p.Run = RunTime{}
	}
}
