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
	ledger *fairshare.Ledger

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
		rate := c.Tariff.Rate
		rate.Cost = max(rate.Cost, s.slotCost(c.Function))
		s.ledger.Charge(c.Tenant, rate.Times(float64(held-c.charged)*1e-9))
		c.Tariff.Billed += held - c.charged
		c.charged = held
	}
}

// slotCost is the least that a second of a call costs. On a node with slots that is one.
// Otherwise costs are in cores, and all of an instance's slots cost as much as all the cores.
func (s *Scheduler) slotCost(f *Function) float64 {
	if s.node.slots > 0 {
		return 1
	}
	limit := f.instance.slots
	if f.cause == ByCores {
		limit = s.ceiling() // The tariff has what its calls really use.
	}
	return max(1, s.capacity) / float64(limit)
}

// Accrue charges running calls for their time so far.
func (s *Scheduler) Accrue(now time.Duration) {
	for _, f := range s.active {
		for _, o := range f.instance.running {
			if held := now - o.call.started; held > o.call.charged {
				s.charge(o.call, held)
			}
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
func (s *Scheduler) arrange(now time.Duration, r *resource) {
	if !r.mixed {
		return
	}
	slices.SortStableFunc(r.queue, func(a, b *Call) int {
		if order := s.ledger.Compare(a.claim(now), b.claim(now)); order != 0 {
			return order
		}
		return cmp.Compare(a.due, b.due)
	})
	r.mixed = slices.ContainsFunc(r.queue, func(c *Call) bool { return c.Tenant != r.queue[0].Tenant })
}

// makeRoom turns the last call out of a full queue, if c outranks it.
func (s *Scheduler) makeRoom(now time.Duration, r *resource, c *Call) bool {
	last := len(r.queue) - 1
	if s.arrange(now, r); last < 0 || !s.outranks(now, c, r.queue[last]) {
		return false
	}
	s.sendAway(r, last)
	return true
}

// crowd returns a call of the tenant that a Crowd names, if any.
func (s *Scheduler) crowd(now time.Duration, r *resource) (of *Call, behind int) {
	switch {
	case s.ledger == nil:
	case len(r.queue) == 0:
		const sample = 8
		for _, o := range r.running[max(0, len(r.running)-sample):] {
			if of == nil || s.outranks(now, of, o.call) {
				of = o.call
			}
		}
	case !r.mixed:
		return r.queue[0], len(r.queue)
	default:
		first, most := 0, 0
		for i, c := range r.queue {
			if c.Tenant != r.queue[first].Tenant {
				first = i
			}
			if i-first >= most {
				most, of, behind = i-first, c, len(r.queue)-first
			}
		}
	}
	return of, behind
}

// measureFor describes this node as the call finds it, and returns what it has described.
func (s *Scheduler) measureFor(now time.Duration, c *Call, l *Load) *resource {
	r := s.needs(c)
	queue, passesBackground := r.queue, c.Deadline > 0 && r.queuedBackground > 0
	if r.mixed || passesBackground || len(queue) > 0 && queue[0].Tenant != c.Tenant {
		s.ahead = s.ahead[:0]
		for _, other := range r.queue {
			if passes := passesBackground && other.Background || s.outranks(now, c, other); !passes {
				s.ahead = append(s.ahead, other)
			}
		}
		queue = s.ahead
	}
	slots := r.slots
	if c.tries < cautiousTries && !c.bold {
		slots = s.cautiousSlots(c.Function, r)
	}
	c.misled = slots < r.slots && len(r.running) >= slots
	s.measure(now, c.Function, r, queue, c.patience(), slots, l)
	l.Full = l.Full || r.holdsBack(now, c)
	// The price stands for the other calls' loss, which is not this tenant's to bear.
	if l.Price > 0 {
		if crowd, _ := s.crowd(now, r); crowd != nil && s.outranks(now, c, crowd) {
			l.Price = 0
		}
	}
	return r
}

// discount does the same for candidate i, as far as its news allows.
func (s *Scheduler) discount(now time.Duration, c *Call, i int, p *Place) {
	news := c.candidates[i].news()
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
