package dispatch

import (
	"cmp"
	"net/http"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// Pricing turns the cores and megabytes that work takes into its usage each second,
// on a node with that many slots, or 0 for none.
type Pricing func(slots int, cores, megabytes float64) fairshare.Usage

// Shares is the tenants' ledger, which ranks and charges calls under the dispatcher's
// lock. It is safe for concurrent use.
type Shares struct {
	d       *Dispatcher
	ledger  *fairshare.Ledger
	pricing Pricing
	// unmeasured is what a slot stands for.
	unmeasured func(slots int) fairshare.Usage
	// last is the tenant of the latest call, and rivals is set when that changes.
	last   *fairshare.Account
	rivals bool
}

// Share makes the ledger rank and charge calls. It must precede the first call.
func (s *Shares) Share(ledger *fairshare.Ledger, pricing Pricing, unmeasured func(slots int) fairshare.Usage) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	s.ledger, s.pricing, s.unmeasured = ledger, pricing, unmeasured
	s.d.sched.Share(ledger)
}

// identify settles the tenant of a client's call.
func (c *call) identify(h http.Header) (err error) {
	if c.caller = (identity.Caller{Tenant: c.handling.Tenant, Depth: c.handling.Depth, Barred: c.handling.Barred}); c.caller.Tenant == "" {
		c.caller, err = c.d.Callers.Identify(h)
		c.caller.Via(c.handling.Origin)
		c.handling.Tenant = c.caller.Tenant
	}
	c.offer.Tenant, c.offer.Background = c.handling.Tenant, c.handling.Background
	if c.offer.Tenant == tenant.Default {
		c.offer.Tenant = ""
	}
	return err
}

// vouch tells the function who calls, in place of whatever the client claimed.
func (c *call) vouch() {
	if c.offer.Tenant != "" || c.d.Callers.HasKeys() {
		c.request.SetHeader(identity.TenantHeader, c.offer.Tenant)
	}
}

// enrol gives the scheduler the account and tariff of a call, from a client or a
// peer. Locked.
func (s *Shares) enrol(c *call) {
	if c.state.Background = c.offer.Background; s.ledger == nil {
		return
	}
	c.state.Tenant, c.state.Tariff = s.ledger.Account(cmp.Or(c.offer.Tenant, tenant.Default)), &c.function.tariff
	s.rivals, s.last = s.rivals || s.last != nil && s.last.Key() != c.state.Tenant.Key(), c.state.Tenant
	if c.state.Tariff.Rate.Slots == 0 {
		c.state.Tariff.Rate = s.unmeasured(s.d.slots)
	}
}

// Billed returns the slot time that the function's calls have been charged for.
func (s *Shares) Billed(function string) time.Duration {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if f := s.d.functions[function]; f != nil {
		return f.tariff.Billed
	}
	return 0
}

// SetCost says what one running call of the function has been measured to take.
func (s *Shares) SetCost(function string, cores, megabytes float64) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if f := s.d.functions[function]; f != nil {
		rate := s.pricing(s.d.slots, cores, megabytes)
		rate.Slots = 1
		f.tariff.Rate = rate
	}
}

// Charge adds work that held no slot, such as a job's task, to a tenant's usage.
func (s *Shares) Charge(name string, held time.Duration, cores, megabytes float64) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if s.ledger != nil {
		s.ledger.Charge(s.ledger.Account(name), s.pricing(s.d.slots, cores, megabytes).Times(held.Seconds()))
	}
}

// Compare is negative if a is to be served before b.
func (s *Shares) Compare(a, b string) int {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if s.ledger == nil || a == b {
		return 0
	}
	s.rivals = true
	return s.ledger.Compare(fairshare.Claim{Account: s.ledger.Account(a)}, fairshare.Claim{Account: s.ledger.Account(b)})
}

// Rivals reports whether more than one tenant has been seen since it was last asked.
func (s *Shares) Rivals() (seen bool) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	seen, s.rivals = s.rivals, false
	return seen
}

// WithLedger lends the ledger, with running calls charged up to now. No call
// moves meanwhile, so the use must be brief.
func (s *Shares) WithLedger(use func(l *fairshare.Ledger, now time.Duration)) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	now := s.d.now()
	s.d.sched.Accrue(now)
	use(s.ledger, now)
}
