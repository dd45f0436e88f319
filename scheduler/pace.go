package scheduler

import (
	"sort"
	"time"
)

// paceMemory bounds the changes of pace that a function remembers. A call that
// outlasts them is taken to have run at their mean.
const paceMemory = 256

// pace keeps a CPU quota from misleading routing. A quota below its limit slows
// calls only for as long as they can afford it, and one at its limit slows them by
// their number. So run times are learned as they would be with no quota, and then
// stretched by what a new call would meet at the limit.
type pace struct {
	changes []paceChange // oldest first, and never empty
	stretch float64
}

type paceChange struct {
	// progress is the unhindered time that a call running all along has had by at.
	at, progress time.Duration
	speed        float64
}

func (c paceChange) progressAt(t time.Duration) time.Duration {
	return c.progress + time.Duration(c.speed*float64(t-c.at))
}

// SetPace tells routing what a CPU quota does to the function's calls here. From
// now on those that run advance at speed, a share of their unhindered speed, and a
// new one should expect to take stretch times its unhindered time. Both are 1
// without a quota.
func (f *Function) SetPace(now time.Duration, speed, stretch float64) {
	p := f.runs[0].pace
	if p == nil {
		p = &pace{changes: []paceChange{{speed: 1}}}
	}
	if last := p.changes[len(p.changes)-1]; last.speed != speed {
		if len(p.changes) == paceMemory {
			p.changes = append(p.changes[:0], p.changes[paceMemory/2:]...)
		}
		p.changes = append(p.changes, paceChange{now, last.progressAt(now), speed})
	}
	p.stretch = stretch
	for i := range f.runs {
		f.runs[i].pace, f.runs[i].current = p, p.stretched(f.runs[i].learned)
	}
}

// unhindered is how long a call that ends now would have taken with no quota.
func (p *pace) unhindered(now, took time.Duration) time.Duration {
	if p == nil {
		return took
	}
	end, started := p.changes[len(p.changes)-1].progressAt(now), now-took
	if i := sort.Search(len(p.changes), func(i int) bool { return p.changes[i].at > started }); i > 0 {
		return end - p.changes[i-1].progressAt(started)
	}
	oldest := p.changes[0]
	return time.Duration(float64(took) * float64(end-oldest.progress+1) / float64(now-oldest.at+1))
}

func (p *pace) stretched(run RunTime) RunTime {
	if p != nil {
		run.Mean = time.Duration(float64(run.Mean) * p.stretch)
	}
	return run
}
