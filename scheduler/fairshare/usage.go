package fairshare

import (
	"math"
	"time"
)

// Usage is work done, or the work that a running call does each second.
type Usage struct {
	// Slots and Cores are in seconds, and Memory in megabyte-seconds.
	Slots, Cores, Memory float64
	// Cost is what the proportional order counts, in slot-seconds. The driver
	// chooses how cores and memory weigh in it.
	Cost float64
}

// Times scales the usage.
func (u Usage) Times(f float64) Usage {
	return Usage{u.Slots * f, u.Cores * f, u.Memory * f, u.Cost * f}
}

func (u Usage) plus(v Usage) Usage {
	return Usage{u.Slots + v.Slots, u.Cores + v.Cores, u.Memory + v.Memory, u.Cost + v.Cost}
}

// positive drops what a refund has left below zero.
func (u Usage) positive() Usage {
	return Usage{max(0, u.Slots), max(0, u.Cores), max(0, u.Memory), max(0, u.Cost)}
}

// Entry is a tenant's usage.
type Entry struct {
	Tenant string
	Usage
}

// Report is the decayed usage at one node, as it was Age ago.
type Report struct {
	Age     time.Duration
	Entries []Entry
}

// steps is how finely periods slide: work moves on to the next period up to an
// eighth of one early.
const steps = 8

func (l *Ledger) step() time.Duration { return l.config.Period / steps }

// Horizon is the age at which usage no longer counts.
func (l *Ledger) Horizon() time.Duration { return l.config.Period * time.Duration(l.config.Periods) }

// weight is how much usage of one age counts. Cost fades smoothly to nothing at the
// horizon. Were it to drop at the end of each period, the proportional order would
// make up for each drop at once, and any burst would recur for ever.
type weight struct{ measured, cost float64 }

func (c Config) weights() (byStep []weight) {
	decay := min(max(c.Decay, 0.001), 0.999)
	last := math.Pow(decay, float64(c.Periods))
	for step := range c.Periods * steps {
		byStep = append(byStep, weight{math.Pow(c.Decay, float64(step/steps)), (math.Pow(decay, float64(step)/steps) - last) / (1 - last)})
	}
	return byStep
}

func (w weight) of(u Usage) Usage {
	weighed := u.Times(w.measured)
	weighed.Cost = u.Cost * w.cost
	return weighed
}

// Charge adds work done at this node. It may be negative, to correct an advance.
func (l *Ledger) Charge(a *Account, u Usage) {
	a = l.open(a)
	l.record(a, 0, u)
	a.recent += u.Cost
	a.load += u.Cost * l.nodes
	a.project.load += u.Cost * l.nodes
}

func (l *Ledger) record(a *Account, step int, u Usage) {
	if a.history == nil {
		a.history = make([]Usage, len(l.weights))
	}
	a.history[step] = a.history[step].plus(u)
	a.own = a.own.plus(l.weights[step].of(u))
	l.revision++
}

// Restore adds work that was done at this node that long ago. It counts from the
// next Recompute.
func (l *Ledger) Restore(age time.Duration, e Entry) {
	if step := max(0, age) / l.step(); step < time.Duration(len(l.weights)) {
		l.record(l.Account(e.Tenant), int(step), e.Usage)
	}
}

// History returns this node's usage before decay, for Restore after a restart.
func (l *Ledger) History() (history []Report) {
	for step := range l.weights {
		report := Report{Age: time.Duration(step) * l.step()}
		for _, a := range l.accounts {
			if a.history != nil && a.history[step] != (Usage{}) {
				report.Entries = append(report.Entries, Entry{a.name, a.history[step]})
			}
		}
		if report.Entries != nil {
			history = append(history, report)
		}
	}
	return history
}

// Own returns this node's decayed usage.
func (l *Ledger) Own() (entries []Entry) {
	for _, a := range l.accounts {
		if own := a.own.positive(); own != (Usage{}) {
			entries = append(entries, Entry{a.name, own})
		}
	}
	return entries
}

// Revision grows whenever Own changes.
func (l *Ledger) Revision() uint64 { return l.revision }

// slide ages the accounts' histories up to now.
func (l *Ledger) slide(now time.Duration) {
	passed := (now - l.slid) / l.step()
	if passed <= 0 {
		return
	}
	l.slid += passed * l.step()
	by := int(min(passed, time.Duration(len(l.weights))))
	for _, a := range l.accounts {
		if a.history == nil {
			continue
		}
		copy(a.history[by:], a.history)
		clear(a.history[:by])
		a.own = Usage{}
		for step, u := range a.history {
			a.own = a.own.plus(l.weights[step].of(u))
		}
		if l.revision++; a.own == (Usage{}) {
			a.history = nil
		}
	}
}

// Sum is the other nodes' reports, added up by tenant.
type Sum struct {
	entries []Entry
	// working counts the nodes that are at work, and ages adds up the ages of their reports.
	working int
	ages    time.Duration
}

// Add sums the other nodes' reports. It reads only the ledger's settings, so it may
// run beside any other method.
func (l *Ledger) Add(others []Report) (sum Sum) {
	index := map[string]int{}
	for _, report := range others {
		step := max(0, report.Age) / l.step()
		if step >= time.Duration(len(l.weights)) || len(report.Entries) == 0 {
			continue
		}
		for _, e := range report.Entries {
			i, listed := index[e.Tenant]
			if !listed {
				i, index[e.Tenant] = len(sum.entries), len(sum.entries)
				sum.entries = append(sum.entries, Entry{Tenant: e.Tenant})
			}
			sum.entries[i].Usage = sum.entries[i].plus(l.weights[step].of(e.Usage))
		}
		if report.Age < maxLag {
			sum.working, sum.ages = sum.working+1, sum.ages+report.Age
		}
	}
	return sum
}

// Recompute decays usage, adds the other nodes' latest reports, and closes
// undeclared accounts that have nothing to show.
func (l *Ledger) Recompute(now time.Duration, others []Report) { l.RecomputeWith(now, l.Add(others)) }

// RecomputeWith is the rest of Recompute after Add. Its cost grows with the tenants,
// and not with the nodes.
func (l *Ledger) RecomputeWith(now time.Duration, others Sum) {
	l.slide(now)
	for _, a := range l.accounts {
		a.total = a.own.positive()
	}
	elapsed := now - l.computed
	l.computed, l.nodes = now, float64(1+others.working)
	for _, e := range others.entries {
		a := l.account(e.Tenant)
		a.total = a.total.plus(e.Usage)
	}
	l.closeUnused()

	// Reports are late. If each node made up by itself for a tenant's shortfall,
	// together they would overshoot, and swing between tenants. So the others are
	// taken to have done what this node has since they reported.
	lag := float64(others.ages)/max(1, l.nodes-1) + float64(elapsed)
	fading := math.Exp(-float64(elapsed) / max(1, lag))
	for _, p := range l.projects {
		p.load, p.total = 0, Usage{}
	}
	l.total = Usage{}
	for _, a := range l.accounts {
		a.recent *= fading
		a.load = a.total.Cost + a.recent*(l.nodes-1)
		a.project.load += a.load
		a.project.total, l.total = a.project.total.plus(a.total), l.total.plus(a.total)
	}
}

// maxLag is the age beyond which a report is taken to be from a node that has
// stopped working, rather than late.
const maxLag = 5 * time.Second
