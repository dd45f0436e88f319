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

// sharing is guarded by Dispatcher.mu.
type sharing struct {
	ledger  *fairshare.Ledger
	pricing Pricing
	// unmeasured is what a slot stands for.
	unmeasured func(slots int) fairshare.Usage
	// last is the tenant of the latest call, and rivals is set when that changes.
	last   *fairshare.Account
	rivals bool
}

// Share makes the ledger rank and charge calls. It must precede the first call.
func (d *Dispatcher) Share(ledger *fairshare.Ledger, pricing Pricing, unmeasured func(slots int) fairshare.Usage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sharing.ledger, d.sharing.pricing, d.sharing.unmeasured = ledger, pricing, unmeasured
	d.sched.Share(ledger)
}

// identify settles the tenant of a client's call.
func (d *Dispatcher) identify(c *call, h http.Header) (err error) {
	if c.caller = (identity.Caller{Tenant: c.handling.Tenant, Depth: c.handling.Depth}); c.caller.Tenant == "" {
		c.caller, err = d.Callers.Identify(h)
		c.handling.Tenant = c.caller.Tenant
	}
	c.offer.Tenant, c.offer.Background = c.handling.Tenant, c.handling.Background
	if c.offer.Tenant == tenant.Default {
		c.offer.Tenant = ""
	}
	return err
}

// vouch tells the function who calls, in place of whatever the client claimed.
func (d *Dispatcher) vouch(c *call) {
	if c.offer.Tenant != "" || d.Callers.HasKeys() {
		c.request.SetHeader(identity.TenantHeader, c.offer.Tenant)
	}
}

// enrol gives the scheduler the account and tariff of a call, from a client or a
// peer. Locked.
func (d *Dispatcher) enrol(c *call) {
	s := &d.sharing
	if c.state.Background = c.offer.Background; s.ledger == nil {
		return
	}
	c.state.Tenant, c.state.Tariff = s.ledger.Account(cmp.Or(c.offer.Tenant, tenant.Default)), &c.function.tariff
	s.rivals, s.last = s.rivals || s.last != nil && s.last.Key() != c.state.Tenant.Key(), c.state.Tenant
	if c.state.Tariff.Rate.Slots == 0 {
		c.state.Tariff.Rate = s.unmeasured(d.slots)
	}
}

// Billed returns the slot time that the function's calls have been charged for.
func (d *Dispatcher) Billed(function string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[function]; f != nil {
		return f.tariff.Billed
	}
	return 0
}

// SetCost says what one running call of the function has been measured to take.
func (d *Dispatcher) SetCost(function string, cores, megabytes float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[function]; f != nil {
		rate := d.sharing.pricing(d.slots, cores, megabytes)
		rate.Slots = 1
		f.tariff.Rate = rate
	}
}

// Charge adds work that held no slot, such as a job's task, to a tenant's usage.
func (d *Dispatcher) Charge(name string, held time.Duration, cores, megabytes float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := &d.sharing; s.ledger != nil {
		s.ledger.Charge(s.ledger.Account(name), s.pricing(d.slots, cores, megabytes).Times(held.Seconds()))
	}
}

// CompareTenants is negative if a is to be served before b.
func (d *Dispatcher) CompareTenants(a, b string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.sharing
	if s.ledger == nil || a == b {
		return 0
	}
	s.rivals = true
	return s.ledger.Compare(fairshare.Claim{Account: s.ledger.Account(a)}, fairshare.Claim{Account: s.ledger.Account(b)})
}

// Rivals reports whether more than one tenant has been seen since it was last asked.
func (d *Dispatcher) Rivals() (seen bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	seen, d.sharing.rivals = d.sharing.rivals, false
	return seen
}

// WithLedger lends the ledger, with running calls charged up to now. No call
// moves meanwhile.
func (d *Dispatcher) WithLedger(use func(l *fairshare.Ledger, now time.Duration)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	d.sched.Accrue(now)
	use(d.sharing.ledger, now)
}
