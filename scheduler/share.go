package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// sharing is the scheduler's part in fair share. Tenants' ranks order the queue,
// and a policy sees each place without the calls that its own call would pass.
// So every policy, and any plug-in, shares fairly without knowing of tenants.
type sharing struct {
	yielding
	ledger *fairshare.Ledger
	// mixed is set while the queue may hold calls of several tenants.
	mixed bool

	ahead []*Call
	loads [MaxCandidates]Load
}

// Crowd says who holds up a node.
type Crowd struct {
	// Tenant is the key of the account with the most calls in the queue or, if that
	// is empty, of the lowest-ranked one with a slot. It is 0 for none.
	Tenant uint64
	// Behind counts the queued calls from its first one on, and Background those
	// that yield to a deadline.
	Behind, Background int
}

// mayYield reports whether the crowd holds any call that c might pass.
func (crowd *Crowd) mayYield(c *Call) bool {
	return crowd.Background > 0 || crowd.Tenant != 0 && c.Tenant != nil && crowd.Tenant != c.Tenant.Key()
}

// Tariff is shared by calls that cost alike, such as one function's.
type Tariff struct {
	// Rate is the charge for a second in a slot.
	Rate fairshare.Usage
	// Billed adds up the time charged for, so that the driver can measure the rate.
	Billed time.Duration
}

// Share makes the ledger rank calls by their Tenant, and charges them for their
// slots. It must precede the first call, and every call must then have a Tenant
// and a Tariff.
func (s *Scheduler) Share(l *fairshare.Ledger) { s.ledger = l }

// maxAdvance bounds what a call is charged as it starts. Without an advance, one
// tenant would get all the slots that come free together.
const maxAdvance = 100 * time.Millisecond

// charge brings a running call's bill to that much time in its slot.
func (s *Scheduler) charge(c *Call, held time.Duration) {
	if s.ledger != nil {
		s.ledger.Charge(c.Tenant, c.Tariff.Rate.Times(float64(held-c.charged)*1e-9))
		c.Tariff.Billed += held - c.charged
		c.charged = held
	}
}

// Accrue charges running calls for their time so far.
func (s *Scheduler) Accrue(now time.Duration) {
	for _, o := range s.running {
		if held := now - o.started; held > o.call.charged {
			s.charge(o.call, held)
		}
	}
}

func (c *Call) claim(now time.Duration) fairshare.Claim {
	return fairshare.Claim{Account: c.Tenant, Waited: now - c.arrived, Retries: c.tries}
}

// outranks reports whether a's tenant is served before b's.
func (s *Scheduler) outranks(now time.Duration, a, b *Call) bool {
	return a.Tenant != b.Tenant && s.ledger.Compare(a.claim(now), b.claim(now)) < 0
}

// arrange sorts the queue by the tenants' ranks, which change all the time.
func (s *Scheduler) arrange(now time.Duration) {
	if !s.mixed {
		return
	}
	slices.SortStableFunc(s.queue, func(a, b *Call) int {
		if order := s.ledger.Compare(a.claim(now), b.claim(now)); order != 0 {
			return order
		}
		return cmp.Compare(a.due, b.due)
	})
	s.mixed = slices.ContainsFunc(s.queue, func(c *Call) bool { return c.Tenant != s.queue[0].Tenant })
}

// makeRoom turns the last call out of a full queue, if c outranks it.
func (s *Scheduler) makeRoom(now time.Duration, c *Call) {
	if last := len(s.queue) - 1; last >= 0 && len(s.queue) == s.queueSize {
		if s.arrange(now); s.outranks(now, c, s.queue[last]) {
			s.sendAway(last)
		}
	}
}

// crowd returns a call of the tenant that a Crowd names, if any.
func (s *Scheduler) crowd(now time.Duration) (of *Call, behind int) {
	switch {
	case s.ledger == nil:
	case len(s.queue) == 0:
		const sample = 8
		for _, o := range s.running[max(0, len(s.running)-sample):] {
			if of == nil || s.outranks(now, of, o.call) {
				of = o.call
			}
		}
	case !s.mixed:
		return s.queue[0], len(s.queue)
	default:
		first, most := 0, 0
		for i, c := range s.queue {
			if c.Tenant != s.queue[first].Tenant {
				first = i
			}
			if i-first >= most {
				most, of, behind = i-first, c, len(s.queue)-first
			}
		}
	}
	return of, behind
}

// measureFor describes this node as the call finds it.
func (s *Scheduler) measureFor(now time.Duration, c *Call, l *Load) {
	queue, passesBackground := s.queue, c.Deadline > 0 && s.queuedBackground > 0
	if s.mixed || passesBackground || len(queue) > 0 && queue[0].Tenant != c.Tenant {
		s.ahead = s.ahead[:0]
		for _, other := range s.queue {
			if passes := passesBackground && other.Background || s.outranks(now, c, other); !passes {
				s.ahead = append(s.ahead, other)
			}
		}
		queue = s.ahead
	}
	s.measure(now, queue, l)
	l.Full = l.Full || s.holdsBack(now, c)
	// The price stands for the other calls' loss, which is not this tenant's to bear.
	if l.Price > 0 {
		if crowd, _ := s.crowd(now); crowd != nil && s.outranks(now, c, crowd) {
			l.Price = 0
		}
	}
}

// discount does the same for candidate i, as far as its news allows.
func (s *Scheduler) discount(now time.Duration, c *Call, i int, p *Place) {
	news := c.candidates[i].peer.news
	if news == nil {
		return
	}
	crowd, passed, outranks := &news.crowd, 0, false
	if s.ledger != nil && crowd.Tenant != 0 && crowd.Tenant != c.Tenant.Key() {
		if other := s.ledger.Find(crowd.Tenant); other != nil && s.ledger.Compare(c.claim(now), fairshare.Claim{Account: other}) < 0 {
			passed, outranks = crowd.Behind, true
		}
	}
	if c.Deadline > 0 {
		passed = max(passed, crowd.Background)
	}
	if passed = min(passed, p.Load.Queued); passed == 0 && !outranks {
		return
	}
	l := &s.loads[i]
	if *l, p.Load = *p.Load, l; outranks {
		l.Price = 0
	}
	if passed == 0 {
		return
	}
	ahead, first := l.Queued-passed, l.Openings[0].In
	l.Backlog = first + time.Duration(float64(l.Backlog-first)*float64(ahead)/float64(l.Queued))
	l.Queued, l.Full = ahead, false
	for i := ahead; i < len(l.Openings); i++ {
		l.Openings[i].Claimed, l.Openings[i].Due = false, 0
	}
}
