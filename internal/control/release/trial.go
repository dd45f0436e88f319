// Package release decides whether a function's new revision is worse than the old one,
// from calls that both take at the same time.
//
// The caller feeds a [Trial] what has happened since its last look, as often as it
// likes, and gives the new revision the share of calls that the [Decision] names.
// Looking often does not raise these rates of error:
//
//   - A revision that is no worse is found worse at most once in 10,000 trials for
//     each of failures and lateness, even if the rates of both change meanwhile.
//   - One that spoils a tenth more of its calls passes about once in 100.
//
// The second needs about 50 calls to the new revision, which thin traffic may not bring
// in time. The trial then ends on what there is, and only a gross difference counts.
//
// Nothing here does I/O, reads a clock or takes a lock.
package release

import (
	"fmt"
	"math"
	"time"
)

// SteadyFor is how long a new revision must stay up, with or without calls.
const SteadyFor = 3 * time.Second

// FirstShare is the share of calls that a revision gets until it has earned more, and
// while it is in doubt. It bounds what a broken one can spoil.
const FirstShare = 0.03

const (
	// Short of fullShare it gets middleShare if, by the rule of three, that spoils no more calls than
	// FirstShare of a broken one.
	middleShare, fullShare = 0.1, 0.25
	// With thin traffic FirstShare brings no call, so after probeAfter it takes only the
	// absence of doubt to get fullShare. After patience that is enough to pass, and after
	// limit doubt no longer holds a revision up.
	probeAfter, patience, limit = 2 * time.Second, 10 * time.Second, time.Minute

	// The two rates of error, and the excess of bad calls that the second is for.
	falseAlarm, falsePass, margin = 1e-4, 0.01, 0.1
	// doubtBelow is the log likelihood ratio under which the calls so far speak against it.
	doubtBelow = -0.5

	// One pause makes many calls late, and a new process is slow at first. So lateness
	// counts only beyond warmUpCalls for each instance, and by lateMargin of all calls.
	warmUpCalls, lateMargin = 5, 0.05
	// A running call is slow, or stuck, after this long, or this many of the old
	// revision's mean run times if that is longer.
	slowAfter, slowRuns   = time.Second, 4
	stuckAfter, stuckRuns = 5 * time.Second, 10
	// A revision is too slow if, once warm, its calls take slowdownRuns times the old mean, and
	// slowdownBy longer, at each of slowdownLooks in a row. By Markov's inequality one that is no
	// slower does so at one look in slowdownRuns at most, however its run times are spread.
	slowdownRuns, slowdownBy, slowdownLooks = 10, 250 * time.Millisecond, 6
	// maxCrashes is too many even if the old revision crashes as often.
	maxCrashes = 3
)

// Counts are calls that have ended. Failed and Late do not overlap, and RunTime
// leaves out those that failed.
type Counts struct {
	Calls   int64         `json:"calls"`
	Failed  int64         `json:"failed"`
	Late    int64         `json:"late"`
	RunTime time.Duration `json:"run_ns"`
}

// Plus returns the sum.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Calls + d.Calls, c.Failed + d.Failed, c.Late + d.Late, c.RunTime + d.RunTime}
}

// Minus returns what has been added since d.
func (c Counts) Minus(d Counts) Counts {
	return Counts{c.Calls - d.Calls, c.Failed - d.Failed, c.Late - d.Late, c.RunTime - d.RunTime}
}

// Mean is the mean run time, or zero.
func (c Counts) Mean() time.Duration { return c.RunTime / time.Duration(max(c.Calls-c.Failed, 1)) }

// Side is one revision's instances, taken together.
type Side struct {
	// Ended and Crashes are since the last observation.
	Ended   Counts
	Crashes int
	// Ready and Starting count instances.
	Ready, Starting int
	// Running has the ages of the calls in flight, or of the oldest.
	Running []time.Duration
}

func (s Side) runningFor(age time.Duration) (n int64) {
	for _, running := range s.Running {
		if running >= age {
			n++
		}
	}
	return n
}

// Verdict is what has become of a trial.
type Verdict int

// The verdicts.
const (
	Undecided Verdict = iota
	Good
	Worse   // by its calls
	Crashed // or never started
)

// Decision is a verdict, with its reason, and the share of calls to give meanwhile.
type Decision struct {
	Verdict Verdict
	Reason  string
	Share   float64
	// Steady is set once the new revision has been up for SteadyFor.
	Steady bool
}

// Trial compares two revisions of one function. The zero value is for two that run
// side by side.
type Trial struct {
	// Old and New are the calls compared so far.
	Old, New Counts
	// HasSLA says that lateness alone tells whether it is too slow.
	HasSLA bool

	serial, hadOld         bool
	upSince, lastCall      time.Time
	oldCrashes, newCrashes int
	share                  float64
	instances, slowLooks   int
	slower                 bool
	failures, lateness     sequence
}

// After returns a trial for a revision that takes all calls from the start, as a
// stateful function's must. It is compared with calls that the old one had before, so
// whatever else has changed since counts against it.
func After(old Counts) *Trial {
	t := &Trial{Old: old, serial: true, hadOld: old.Calls > 0}
	t.failures.open.old, t.lateness.open.old = tally{old.Calls, old.Failed}, tally{old.Calls - old.Failed, old.Late}
	return t
}

// Observe takes what has happened since the last time.
func (t *Trial) Observe(now time.Time, old, next Side) Decision {
	t.oldCrashes, t.newCrashes = t.oldCrashes+old.Crashes, t.newCrashes+next.Crashes
	if next.Ready == 0 || next.Crashes > 0 {
		t.upSince = time.Time{}
	}
	if next.Ready > 0 && t.upSince.IsZero() {
		t.upSince = now
	}
	if t.instances = max(t.instances, next.Ready); t.instances > 0 || next.Ended.Calls > 0 {
		t.count(now, old, next)
	}
	var up time.Duration
	if !t.upSince.IsZero() {
		up = now.Sub(t.upSince)
	}
	d := Decision{Share: FirstShare, Steady: up >= SteadyFor && next.Starting == 0}
	if t.newCrashes > t.oldCrashes || t.newCrashes >= maxCrashes {
		d.Verdict, d.Reason = Crashed, "it did not stay up"
		return d
	}
	if d.Reason = t.fault(old, next); d.Reason != "" {
		d.Verdict = Worse
		return d
	}

	slow := max(slowAfter, slowRuns*t.Old.Mean())
	support := t.support()
	lags := next.runningFor(slow) > old.runningFor(slow)
	doubt := t.hadOld && (support < doubtBelow || lags)
	enough := math.Log(1 / falsePass)
	awaited := t.New.Calls == 0 && len(next.Running) > 0
	if !doubt && !awaited && (up >= probeAfter || support >= enough/2) {
		d.Share = fullShare
	} else if !lags && middleShare*float64(t.New.Failed+t.New.Late+3) <= FirstShare*float64(t.New.Calls+3) {
		d.Share = middleShare
	}
	if d.Share != t.share && !t.serial {
		t.share = d.Share // A batch must not span two shares.
		t.failures.close()
		t.lateness.close()
	}
	quiet := now.Sub(t.lastCall)
	switch {
	case !d.Steady:
	case !doubt && (!t.hadOld || quiet >= SteadyFor):
		d.Verdict = Good
	case !doubt && !t.slower && (support >= enough || up >= patience && t.New.Calls > 0):
		d.Verdict = Good
	case up < limit && quiet < patience:
	case t.gross():
		d.Verdict, d.Reason = Worse, t.compare("failed or were late", t.New.Failed+t.New.Late, t.Old.Failed+t.Old.Late)
	default:
		d.Verdict = Good
	}
	return d
}

func (t *Trial) count(now time.Time, old, next Side) {
	t.hadOld = t.hadOld || old.Ready+old.Starting > 0 && !t.serial
	if old.Ended.Calls+next.Ended.Calls > 0 || len(old.Running)+len(next.Running) > 0 {
		t.lastCall = now
	}
	forgiven := t.forgiven()
	t.Old, t.New = t.Old.Plus(old.Ended), t.New.Plus(next.Ended)
	o, n := old.Ended, next.Ended
	t.failures.add(table{tally{o.Calls, o.Failed}, tally{n.Calls, n.Failed}}, !t.serial)
	late := max(0, n.Late-(t.forgiven()-forgiven))
	t.lateness.add(table{tally{o.Calls - o.Failed, o.Late}, tally{n.Calls - n.Failed, late}}, !t.serial)
	if n.Calls == n.Failed || t.serial || t.HasSLA {
		return
	}
	usual := t.Old.Mean()
	if t.slower = usual > 0 && n.Mean() >= max(slowdownRuns*usual, usual+slowdownBy); !t.slower {
		t.slowLooks = 0
	} else if t.New.Calls > int64(warmUpCalls*t.instances) {
		t.slowLooks++
	}
}

// forgiven is how many late calls are put down to warming up.
func (t *Trial) forgiven() int64 { return min(t.New.Late, int64(warmUpCalls*t.instances)) }

// fault says how the new revision is worse beyond doubt, if it is.
func (t *Trial) fault(old, next Side) string {
	if !t.hadOld {
		return ""
	}
	proof := math.Log(1 / falseAlarm)
	if t.failures.evidence() >= proof {
		return t.compare("failed", t.New.Failed, t.Old.Failed)
	}
	if t.lateness.evidence() >= proof && t.excess(t.New.Late-t.forgiven(), t.Old.Late) >= lateMargin {
		return t.compare("were late", t.New.Late, t.Old.Late)
	}
	if t.slowLooks >= slowdownLooks {
		return fmt.Sprintf("its calls took %s on average, against the old revision's %s", t.New.Mean().Round(time.Millisecond), t.Old.Mean().Round(100*time.Microsecond))
	}
	age := max(stuckAfter, stuckRuns*t.Old.Mean())
	stuck := table{
		tally{t.Old.Calls + int64(len(old.Running)), old.runningFor(age)},
		tally{t.New.Calls + int64(len(next.Running)), next.runningFor(age)},
	}
	// A client that waits for each answer sends nothing more, so no proof would come.
	silent := t.New.Calls == 0 && t.Old.Calls > 0 && stuck.old.bad == 0
	if stuck.next.bad > stuck.old.bad && (silent || stuck.evidence() >= proof) {
		return fmt.Sprintf("%d of its %d calls had no answer after %s, against %d of the old revision's %d",
			stuck.next.bad, stuck.next.calls, age.Round(time.Second), stuck.old.bad, stuck.old.calls)
	}
	return ""
}

// support is Wald's log likelihood ratio for the new revision being as good as the old
// one, against its spoiling margin of the calls that the old one does not.
func (t *Trial) support() float64 {
	same := (float64(t.Old.Failed+t.Old.Late) + 0.5) / float64(t.Old.Calls+1)
	worse := same + margin*(1-same)
	bad := t.New.Failed + t.New.Late
	return float64(bad)*math.Log(same/worse) - float64(t.New.Calls-bad)*math.Log(1-margin)
}

// gross reports whether the new revision spoils half of its calls more than the old one.
func (t *Trial) gross() bool {
	return t.excess(t.New.Failed+t.New.Late-t.forgiven(), t.Old.Failed+t.Old.Late) >= 0.5
}

func (t *Trial) excess(next, old int64) float64 {
	return float64(next)/float64(max(t.New.Calls, 1)) - float64(old)/float64(max(t.Old.Calls, 1))
}

func (t *Trial) compare(what string, next, old int64) string {
	return fmt.Sprintf("%d of its %d calls %s, against %d of the old revision's %d", next, t.New.Calls, what, old, t.Old.Calls)
}
