package async

import (
	"time"

	"go.uber.org/zap"
)

const (
	// tick is how often waiting entries are looked at when nothing else happens.
	tick = 25 * time.Millisecond
	// tidyEvery is how often results expire.
	tidyEvery = 250 * time.Millisecond
	// maxRewrite bounds the calls that one write removes or retries.
	maxRewrite = 1024
)

func (s *Service) rouse() { s.wake.Raise() }

// schedule starts deliveries and callbacks as they become possible.
func (s *Service) schedule() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.wake:
		case <-timer.C:
		case <-s.life.Done():
			return
		}
		s.mu.Lock()
		// Results pile up behind a callback target that is down, so they hold back
		// the calls that would add to them.
		s.startAll(s.deliveries, func(o owner) bool { return s.owed.owners[o].calls == 0 || s.owed.fits(o, 0) }, s.prepare)
		s.startAll(s.callbacks, func(owner) bool { return true }, func(e *entry) work { return func() signal { return s.post(e) } })
		if len(s.deliveries.waiting)+len(s.callbacks.waiting) > 0 {
			timer.Reset(tick)
		}
		s.mu.Unlock()
	}
}

// work is one step of a taken entry. It hands the entry back.
type work func() signal

// signal is what a step shows of the room at its destination.
type signal int

const (
	nothing signal = iota
	passed
	refused
)

// startAll starts as much as the pool allows. Locked.
func (s *Service) startAll(p *pool, may func(owner) bool, prepare func(*entry) work) {
	for now := time.Now(); !s.draining; {
		e, o := p.next(now, may)
		if e == nil {
			return
		}
		load, step := e.load(), prepare(e)
		s.working.Go(func() {
			signal := step()
			s.mu.Lock()
			defer s.mu.Unlock()
			if active := p.active.owners[o].calls; signal == passed {
				p.paces[o].passed(active)
			} else if signal == refused {
				p.paces[o].refused(time.Now(), active)
			}
			p.active.add(o, load, -1)
			s.rouse()
		})
	}
}

// tidy removes results and dead letters whose time is up, and results that are
// beyond their bounds.
func (s *Service) tidy() {
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.life.Done():
			return
		}
		for more := true; more && s.life.Err() == nil; {
			taken, early := s.takeStale(time.Now())
			if err := s.rewrite(taken, removal); err != nil {
				s.rateLog().Error("cannot remove old async results", zap.Error(err))
				break
			}
			s.metrics.evicted.Add(float64(early))
			more = len(taken) == maxRewrite
		}
	}
}

// takeStale also counts those of the entries that go before their time.
func (s *Service) takeStale(now time.Time) (taken []*entry, early int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deliveries.forget()
	s.callbacks.forget()
	for _, b := range []backlog{s.results, s.dead} {
		for _, l := range b {
			for l.Len() > 0 && !l.first().due.After(now) && len(taken) < maxRewrite {
				taken = append(taken, l.first().take())
			}
		}
	}
	// They are counted out only for now, to see how many more must go.
	for _, e := range taken {
		s.account(e.call, -1)
	}
	for ; len(taken) < maxRewrite; early++ {
		o, over := s.kept.greediest()
		if !over || s.results[o] == nil {
			break
		}
		e := s.results[o].first().take()
		s.account(e.call, -1)
		taken = append(taken, e)
	}
	for _, e := range taken {
		s.account(e.call, 1)
	}
	return taken, early
}
