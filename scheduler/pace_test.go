package scheduler

import (
	"testing"
	"time"
)

func TestRunTimesAreLearnedWithoutTheQuotaAndStretchedByTheLimit(t *testing.T) {
	f := &Function{runs: make([]runStats, 2)}
	near := func(what string, want time.Duration) {
		t.Helper()
		if got := f.RunTime(1).Mean; got < want*97/100 || got > want*103/100 {
			t.Errorf("%s: the run time is %v, want %v", what, got, want)
		}
	}
	// Each call does 100 ms of work: 40 at a tenth of its speed, and 60 at half.
	now := time.Second
	for range 2 * paceMemory {
		f.SetPace(now, 0.1, 1)
		f.SetPace(now+400*time.Millisecond, 0.5, 1)
		now += 520 * time.Millisecond
		f.runs[1].observe(now, 520*time.Millisecond)
	}
	near("below the limit", 100*time.Millisecond)
	f.SetPace(now, 0.5, 6)
	near("crowded at the limit", 600*time.Millisecond)
	f.SetPace(now, 1, 1)
	near("once the calls have ended", 100*time.Millisecond)

	p := f.runs[0].pace
	if got := p.unhindered(now, 104*time.Second); len(p.changes) > paceMemory || got < 19*time.Second || got > 21*time.Second {
		t.Errorf("a call that outlasts the %d changes counts as %v, want 20s", len(p.changes), got)
	}
	if f.RunTime(0) != (RunTime{}) {
		t.Errorf("a type with no call has the run time %v", f.RunTime(0))
	}
}
