package async

import (
	"container/heap"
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
	// minRest gathers the steps that fall due together.
	minRest = 10 * time.Millisecond
	// pausePerOwner lengthens the longest pause, so that thousands of owners that are turned
	// away cost no more than a few hundred.
	pausePerOwner = 4 * time.Millisecond
)

// refusalBackoff is the pause after a refusal by a function or the disk.
var refusalBackoff = backoff.Policy{Min: 20 * time.Millisecond, Max: 2 * time.Second}

// pool decides which waiting entry goes next, and how many go at once. Its work for one
// step does not grow with the number of owners.
type pool struct {
	waiting backlog
	active  *ledger
	paces   map[owner]*pace
	// An owner with waiting entries is in one of these: ready, by its turn, or asleep until
	// a time or a touch, by nanoseconds since epoch.
	ready, asleep line
	epoch         time.Time
	turns         int64
}

// pace adapts one owner's concurrency as TCP does its window. That opens while it
// is what holds calls back, and halves when one is turned away.
type pace struct {
	owner          owner
	window, unsent int
	// refusals counts the pauses since a call last went through.
	refusals             int
	resume, grown, ended time.Time

	line  *line
	place int
	rank  int64
}

func newPool(limit usage) *pool {
	return &pool{waiting: backlog{}, active: newLedger(limit, poolGreed), paces: map[owner]*pace{}, epoch: time.Now()}
}

func (p *pool) add(o owner, e *entry, due time.Time) {
	if p.waiting.add(o, e, due); p.paces[o] == nil {
		p.paces[o] = &pace{owner: o, window: firstWindow, grown: time.Now()}
	}
	p.touch(o)
}

// touch has an owner looked at again. Its turn comes after as many others as its tenant
// has running, so the tenant with the least goes first, and none waits for ever.
func (p *pool) touch(o owner) {
	rank := p.turns + int64(p.active.tenants[o.tenant].calls)
	if pace := p.paces[o]; pace != nil && (pace.line != &p.ready || rank < pace.rank) {
		pace.join(&p.ready, rank)
	}
}

// next takes the entry to start now, if there is one.
func (p *pool) next(now time.Time, may func(owner) bool) (*entry, owner) {
	for len(p.asleep) > 0 && p.asleep[0].rank <= int64(now.Sub(p.epoch)) {
		p.touch(p.asleep[0].owner)
	}
	for len(p.ready) > 0 && p.active.total.calls < p.active.limit.calls {
		pace := p.ready[0]
		pace.leave()
		o, l := pace.owner, p.waiting[pace.owner]
		if l == nil {
			// It is kept for a moment, so that a steady trickle keeps its window.
			if p.active.owners[o].calls > 0 {
				continue
			} else if until := pace.ended.Add(growEvery); until.After(now) {
				pace.join(&p.asleep, int64(until.Sub(p.epoch)))
			} else {
				delete(p.paces, o)
			}
			continue
		}
		e, wait := l.first(), growEvery
		if later := max(e.due.Sub(now), pace.resume.Sub(now)); later > 0 {
			wait = later
		} else if p.active.fits(o, e.load()) && may(o) && pace.open(now, p.active.owners[o].calls) {
			p.turns++
			p.active.add(o, e.load(), 1)
			p.touch(o)
			return e.take(), o
		}
		pace.join(&p.asleep, int64(now.Add(wait).Sub(p.epoch)))
	}
	return nil, owner{}
}

// rest is how long next has nothing to give, unless the pool changes.
func (p *pool) rest() time.Duration {
	if len(p.asleep) == 0 {
		return time.Hour
	}
	return max(time.Duration(p.asleep[0].rank)-time.Since(p.epoch), minRest)
}

// ended counts out a step that next has started.
func (p *pool) ended(o owner, load int64, signal signal, now time.Time) {
	pace, active := p.paces[o], p.active.owners[o].calls
	if pace.ended = now; signal == passed {
		pace.passed(active)
	} else if signal == refused {
		pace.refused(now, active, len(p.waiting))
	}
	p.active.add(o, load, -1)
	p.touch(o)
}

// line is a heap, with the lowest rank on top.
type line []*pace

func (p *pace) join(l *line, rank int64) {
	p.leave()
	p.line, p.rank = l, rank
	heap.Push(l, p)
}

func (p *pace) leave() {
	if p.line != nil {
		heap.Remove(p.line, p.place)
		p.line = nil
	}
}

func (l line) Len() int           { return len(l) }
func (l line) Less(i, j int) bool { return l[i].rank < l[j].rank }

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].place, l[j].place = i, j
}

func (l *line) Push(x any) {
	p := x.(*pace)
	p.place, *l = len(*l), append(*l, p)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	p := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return p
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

// refused hears of one that was turned away, while that many owners wait. A burst of them counts once.
func (p *pace) refused(now time.Time, active, owners int) {
	if now.Before(p.resume) {
		return
	}
	p.refusals++
	pause := backoff.Policy{Min: refusalBackoff.Min, Max: max(refusalBackoff.Max, time.Duration(owners)*pausePerOwner)}
	p.window, p.resume = max(1, min(p.window, active)/2), now.Add(backoff.Jitter(pause.Delay(p.refusals)))
	p.grown = p.resume
}
