package fairshare

import (
	"cmp"
	"math"
	"time"
)

// Claim is a piece of work that waits to be served.
type Claim struct {
	Account *Account
	Waited  time.Duration
	Retries int
}

// Compare is negative if a is to be served before b, and 0 if it makes no
// difference.
func (l *Ledger) Compare(a, b Claim) int {
	x, y := l.open(a.Account), l.open(b.Account)
	switch {
	case l.config.Order == Synergy:
		return cmp.Compare(l.Priority(b), l.Priority(a))
	case x == y:
		return 0
	case x.project != y.project:
		return cmp.Or(cmp.Compare(x.project.load/x.project.share, y.project.load/y.project.share), cmp.Compare(x.project.name, y.project.name))
	}
	return cmp.Or(cmp.Compare(x.load/x.share, y.load/y.share), cmp.Compare(x.name, y.name))
}

// Priority is Synergy's, as of the last Recompute. The highest is served first.
func (l *Ledger) Priority(c Claim) int64 {
	cores, memory := l.factors(l.open(c.Account))
	age := float64(max(0, c.Waited)/l.config.AgeUnit) - float64(c.Retries)
	return int64(l.config.AgeWeight*age + l.config.CoresWeight*cores + l.config.MemoryWeight*memory)
}

// entitlement returns the account's part of its project, and of everything.
func (l *Ledger) entitlement(a *Account) (ofProject, ofAll float64) {
	ofProject = a.share / max(a.share, a.project.userShares)
	return ofProject, ofProject * a.project.share / max(a.project.share, l.shareSum)
}

// factors are 1 for a project that has used nothing, and 0.5 for a tenant whose
// effective usage equals its entitlement.
func (l *Ledger) factors(a *Account) (cores, memory float64) {
	ofProject, ofAll := l.entitlement(a)
	factor := func(user, project, all float64) float64 {
		if all <= 0 {
			return 1
		}
		return math.Exp2(-(user + (project-user)*ofProject) / all / ofAll)
	}
	return factor(a.total.Cores, a.project.total.Cores, l.total.Cores), factor(a.total.Memory, a.project.total.Memory, l.total.Memory)
}

// Standing is how a tenant stood at the last Recompute.
type Standing struct {
	// Entry has its decayed usage at all nodes.
	Entry
	ProjectShare, Share float64
	// Entitled is its part of the cluster if every tenant were busy.
	Entitled                  float64
	CoresFactor, MemoryFactor float64
	// Priority is that of a call that has just arrived.
	Priority int64
}

// Standings lists all open accounts.
func (l *Ledger) Standings() []Standing {
	list := make([]Standing, len(l.accounts))
	for i, a := range l.accounts {
		s := Standing{Entry: Entry{a.name, a.total}, ProjectShare: a.project.share, Share: a.share, Priority: l.Priority(Claim{Account: a})}
		_, s.Entitled = l.entitlement(a)
		s.CoresFactor, s.MemoryFactor = l.factors(a)
		list[i] = s
	}
	return list
}
