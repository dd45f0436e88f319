package cores

import (
	"math"
	"time"
)

const (
	// clearWithin is the share of the SLA in which the quota must be able to clear
	// the backlog. By Little's law that bounds the mean response time, whatever else
	// the calls wait for.
	clearWithin = 0.6
	// Running calls are in a hurry once their mean age is this share of the SLA.
	// Each Watch then adds half to the quota, from what no other loop wants.
	hurryAt = 0.65
	// headroom keeps the quota above the CPU in use. A loose SLA would otherwise let
	// the queue grow until it is full.
	headroom = 1.1
	// An instance rests once it has had no call for this long, and for two SLAs.
	restAfter = 5 * time.Second
	// The CPU time of a call rests on about this many calls.
	workMemory = 20
)

// Backlog is an instance's calls at one moment.
type Backlog struct {
	// Calls counts those that run and those that wait for a slot.
	Calls int
	// Age is the mean time since arrival of those that run.
	Age time.Duration
	// Pressure, from 0 to 1, is how badly the node needs the slots that they hold.
	Pressure float64
}

// Loop controls one instance. The zero value is ready for [Loop.SetGoal].
type Loop struct {
	goal Goal
	// level is the quota that the law asks for, in cores, and e its latest error.
	level, e float64
	// hurry is what it would like until the period ends, if there is room.
	hurry Tenths

	// share answers level, quota adds any hurry, and limit is the most it could get.
	share, quota, limit Tenths

	cpu, calls float64 // decayed sums, in seconds and in calls
	used       float64 // cores, smoothed
	quiet      time.Duration
	resting    bool
}

// SetGoal must come before all else, and may come again at any time.
func (l *Loop) SetGoal(g Goal) { l.goal = g }

// Quota is the instance's CPU as of the last [Allocate].
func (l *Loop) Quota() Tenths { return l.quota }

// Limit is the quota that the instance could have if it needed it.
func (l *Loop) Limit() Tenths { return l.limit }

// Resting reports whether the instance is at its minimum for lack of calls. The
// caller must then Watch as soon as one comes.
func (l *Loop) Resting() bool { return l.resting }

// work is the CPU time of a call, in seconds, or 0 until one has been measured.
func (l *Loop) work() float64 {
	if l.calls == 0 {
		return 0
	}
	return l.cpu / l.calls
}

// Measure takes one period's measurements. To hold the quota through a period
// that could not be measured, leave it out.
func (l *Loop) Measure(w Window) {
	first := l.calls == 0
	active := w.Active > 0 || w.Completed > 0
	if active {
		l.learn(w)
	}
	l.hurry = 0
	switch {
	case l.goal.SLA <= 0:
	case l.goal.Law == Published:
		l.measurePublished(w)
	case active:
		l.wake()
		l.measureScaled(w, first)
	default:
		l.quiet += w.Length
		l.resting = l.quiet >= max(restAfter, 2*l.goal.SLA)
	}
}

func (l *Loop) learn(w Window) {
	keep := max(0.3, math.Pow(1-1.0/workMemory, float64(w.Completed)))
	l.cpu, l.calls = l.cpu*keep+w.CPU.Seconds(), l.calls*keep+float64(w.Completed)
}

func (l *Loop) measureScaled(w Window, first bool) {
	if l.calls == 0 {
		return
	}
	used, r := w.CPU.Seconds()/max(w.Length, time.Millisecond).Seconds(), 1/l.goal.target(w)
	if first {
		// In a queue that shares its processor, response time is work / (quota - load).
		l.used, l.level = used, used+l.work()*r
		return
	}
	l.used += (used - l.used) / 4
	e, granted := l.work()*(r-w.speed()), min(l.level, l.share.Cores())
	if w.Throttled == 0 {
		e = min(e, 0) // More cores would not have made it quicker.
	} else if l.quota > l.share {
		granted = l.quota.Cores() // The hurry was for want of CPU.
	}
	// Unlike the published law it keeps the fraction of a step, and so has no dead band.
	l.level, l.e = max(pi(granted, e, l.e), headroom*l.used, l.goal.Min.Cores()), e
}

// Watch raises the quota at once if it is too small for the backlog.
func (l *Loop) Watch(b Backlog) {
	if l.goal.Law == Published || l.goal.SLA <= 0 || b.Calls == 0 {
		return
	}
	l.wake()
	sla := l.goal.SLA.Seconds()
	l.level = max(l.level, float64(b.Calls)*l.work()/(clearWithin*sla))
	if b.Age.Seconds() > hurryAt*sla {
		l.hurry = max(l.hurry, l.quota+(l.quota+1)/2)
	}
	l.hurry = max(l.hurry, TenthsOf(b.Pressure*l.goal.Max.Cores()))
}

// wake gives the first call after a rest a whole core, or more if it had more.
func (l *Loop) wake() {
	if l.quiet = 0; l.resting {
		l.resting, l.level, l.e = false, max(l.level, 1), 0
		l.share = l.want()
	}
}

// want is the loop's claim on the budget. One that has yet to measure a call
// claims a core, and takes all that is spare besides.
func (l *Loop) want() Tenths {
	if l.unmeasured() {
		return l.goal.clamp(10)
	}
	return l.goal.clamp(TenthsOf(l.level))
}

func (l *Loop) unmeasured() bool { return l.goal.Law == Scaled && l.calls == 0 }

// wish is the most that the loop would take of what is spare.
func (l *Loop) wish() Tenths {
	if l.unmeasured() {
		return l.goal.clamp(l.goal.Max)
	}
	return l.goal.clamp(l.hurry)
}
