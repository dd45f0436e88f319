package async

import (
	"cmp"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	firstWindow = 8
	// maxUnsent is how many of an owner's deliveries may wait in this node's queue.
	// A few keep the slots busy. More would only take the places of other calls.
	maxUnsent = 8
	// growEvery lets the window of long calls open before any of them has ended.
	growEvery = 250 * time.Millisecond
)

// refusalBackoff is the pause after a refusal by a function or the disk.
var refusalBackoff = backoff.Policy{Min: 20 * time.Millisecond, Max: 2 * time.Second}

// pool decides which waiting entry goes next, and how many go at once.
type pool struct {
	waiting backlog
	active  *ledger
	paces   map[owner]*pace
	turns   int
}

// pace adapts one owner's concurrency as TCP does its window. That opens while it
// is what holds calls back, and halves when one is turned away.
type pace struct {
	window, unsent int
	// refusals counts the pauses since a call last went through.
	refusals      int
	resume, grown time.Time
	turn          int
}

func newPool(limit usage) *pool {
	return &pool{waiting: backlog{}, active: newLedger(limit, poolGreed), paces: map[owner]*pace{}}
}

// next takes the entry to start now, if there is one. The tenant with the least
// running goes first, and then the owner that has waited longest for its turn.
func (p *pool) next(now time.Time, may func(owner) bool) (*entry, owner) {
	var best *lane
	for o, l := range p.waiting {
		if p.paces[o] == nil {
			p.paces[o] = &pace{window: firstWindow, grown: now}
		}
		e := l.first()
		if e.due.After(now) || !p.active.fits(o, e.load()) || !may(o) || !p.paces[o].open(now, p.active.owners[o].calls) {
			continue
		}
		if best == nil || cmp.Or(
			p.active.tenants[o.tenant].calls-p.active.tenants[best.owner.tenant].calls, p.paces[o].turn-p.paces[best.owner].turn) < 0 {
			best = l
		}
	}
	if best == nil {
		return nil, owner{}
	}
	p.turns++
	p.paces[best.owner].turn = p.turns
	p.active.add(best.owner, best.first().load(), 1)
	return best.first().take(), best.owner
}

// forget drops the paces of the owners that have nothing left.
func (p *pool) forget() {
	for o := range p.paces {
		if p.waiting[o] == nil && p.active.owners[o].calls == 0 {
			delete(p.paces, o)
		}
	}
}

func (p *pace) open(now time.Time, active int) bool {
	if now.Before(p.resume) || p.unsent >= maxUnsent {
		return false
	}
	if active >= p.window && now.Sub(p.grown) >= growEvery {
		p.window, p.grown = p.window+max(1, p.window/2), now
	}
	return active < p.window
}

// passed hears of a call that went through, while that many were active.
func (p *pace) passed(active int) {
	if p.refusals = 0; active >= p.window {
		p.window++
	}
}

// refused hears of one that was turned away. A burst of them counts once.
func (p *pace) refused(now time.Time, active int) {
	if now.Before(p.resume) {
		return
	}
	p.refusals++
	p.window, p.resume = max(1, min(p.window, active)/2), now.Add(backoff.Jitter(refusalBackoff.Delay(p.refusals)))
	p.grown = p.resume
}
