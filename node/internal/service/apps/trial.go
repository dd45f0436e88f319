package apps

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/control/release"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

const (
	// trialLook is the interval of rounds while a trial awaits its verdict.
	trialLook = 200 * time.Millisecond
	// newsWait lets a lack pass that is only news arriving late.
	newsWait = 2 * time.Second
)

// hearing is the owner's memory of an app's trial. Another owner starts its own, from the
// instances that it finds. It is guarded by owner.mu.
type hearing struct {
	began     time.Time // the trial's
	opened    time.Time
	functions map[string]*comparison
	// turn is set once the stateful functions may take their new revision. They come last,
	// since they alone expose every call, and their state.
	turn bool
	// holding is set once a canary has come up. Only an operator ends it after that.
	holding bool
	timer   *time.Timer
}

// ruling is what one look at a trial comes to.
type ruling struct {
	shares    map[string]float64
	passed    bool
	takenBack *adminapi.TakenBack
}

// renew starts the release that should have come with a secret, if that was lost to a
// concurrent change. It reports whether the app is due one. Locked.
func (o *owner) renew(g *goals, a *app, t *tended, v *view) bool {
	if !g.lacksSecrets(a) {
		t.lacking = time.Time{}
		return false
	}
	if t.lacking = cmp.Or(t.lacking, v.began); v.began.Sub(t.lacking) >= newsWait {
		t.busy, t.lacking = true, time.Time{}
		o.alive.Go(func() {
			defer o.release(t)
			if _, err := o.renewSecrets(o.alive, a.name, adminapi.Release{}, v); err != nil {
				o.Log.Error("cannot give an app a secret's new value", zap.Error(err))
			}
		})
	}
	return true
}

// hear takes one look at the app's trial. If that changes anything, the app is busy until
// it is written. Locked.
func (o *owner) hear(g *goals, a *app, t *tended, v *view, cluster []placement.Node) {
	if a.Trial == nil || a.Status != placement.Running {
		t.hearing = nil
		return
	}
	if t.hearing == nil || !t.hearing.began.Equal(a.Trial.Began) {
		t.hearing = &hearing{began: a.Trial.Began, opened: v.began, functions: map[string]*comparison{}, timer: time.AfterFunc(trialLook, o.nudged.Raise)}
	}
	h := t.hearing
	if !h.holding {
		h.timer.Reset(trialLook)
	}
	word := h.rule(scene{g, a, t, v, cluster})
	if word.takenBack == nil && !word.passed && maps.Equal(word.shares, a.shares()) {
		return
	}
	t.busy = true
	o.alive.Go(func() {
		defer o.release(t)
		o.pronounce(a, word)
	})
}

// scene is what one round knows of an app.
type scene struct {
	g       *goals
	a       *app
	t       *tended
	v       *view
	cluster []placement.Node
}

// shares has those that hold now, for the functions that split their calls.
func (a *app) shares() map[string]float64 {
	shares := map[string]float64{}
	for name := range a.hashes {
		if hash, share := a.canary(name); hash != "" {
			shares[name] = share
		}
	}
	return shares
}

// rule judges the functions together: all pass, or all are taken back.
func (h *hearing) rule(s scene) ruling {
	a, percent := s.a, s.a.Trial.Canary
	word := ruling{shares: a.shares(), passed: percent == 0}
	steady, othersPassed := true, true
	goal, stuck := s.g.goalOf(a.next, func(*manifest.Function) int { return 1 })
	for _, f := range a.next.Spec.Functions {
		role, c := a.roleOf(f.Name), h.functions[f.Name]
		if c == nil {
			c = newComparison(s, f.Name)
			h.functions[f.Name] = c
			// An earlier owner has come this far.
			found := slices.ContainsFunc(c.instances(s), func(p placed) bool { return p.is(placement.StateReady, placement.StatePaused) })
			h.turn = h.turn || found && role == inTurn && percent == 0
			h.holding = h.holding || found && role == beside && percent > 0
		}
		if role == inTurn && !h.turn {
			word.passed = false
			continue
		}
		obstacle := c.place(s, goal, stuck, h)
		d := c.judge(s)
		switch {
		case h.holding:
		case obstacle != "":
			word.takenBack = c.takenBack(s, obstacle)
		case d.Verdict == release.Crashed:
			word.takenBack = c.takenBack(s, cmp.Or(c.crash, d.Reason))
		case d.Verdict == release.Worse && percent == 0:
			word.takenBack = c.takenBack(s, d.Reason)
		}
		if word.takenBack != nil {
			word.passed = false
			return word
		}
		if role == beside {
			word.shares[f.Name] = c.share(percent, d.Share)
		}
		passed := c.passed && c.blocked.IsZero()
		word.passed, steady = word.passed && passed, steady && d.Steady
		othersPassed = othersPassed && (passed || role == inTurn)
	}
	h.turn = h.turn || othersPassed && percent == 0
	h.holding = h.holding || steady && percent > 0
	return word
}

// staged returns the app as it is to be planned. h may be nil.
func (h *hearing) staged(a *app) *app {
	if !h.hears(a) || !h.turn {
		return a
	}
	return a.advanced(func(name string) bool { return a.roleOf(name) == inTurn })
}

func (h *hearing) hears(a *app) bool {
	return h != nil && a.Trial != nil && h.began.Equal(a.Trial.Began)
}

// amend adds the trial's instances to the goal of an app. h may be nil.
func (h *hearing) amend(a *app, goal *placement.App) {
	for i := range goal.Functions {
		f := &goal.Functions[i]
		f.Withdrawn = a.withdrawn(f.Name)
		if h.hears(a) && h.functions[f.Name] != nil {
			h.functions[f.Name].amend(f)
		}
	}
}

// settles reports whether the app can be at rest, as far as its trial goes. h may be nil.
func (h *hearing) settles(a *app) bool {
	return a.Trial == nil || a.Status != placement.Running || h.hears(a) && h.holding
}

var errOvertaken = errors.New("the trial is over")

// pronounce writes a ruling, unless the trial has ended meanwhile.
func (o *owner) pronounce(a *app, word ruling) {
	_, _, err := o.carryOn(a.name, func(q *sequel) error {
		switch {
		case q.Trial == nil || !q.Trial.Began.Equal(a.Trial.Began):
			return errOvertaken
		case word.takenBack != nil:
			q.withdraw()
			q.TakenBack, q.Steps = word.takenBack, q.Steps+1
		case word.passed:
			q.pass()
			q.Steps++
		default:
			q.Trial.Shares = word.shares
		}
		return nil
	})
	journal := o.Journal.By(a.Trial.By)
	switch back := word.takenBack; {
	case errors.Is(err, errOvertaken):
	case err != nil:
		o.Log.Error("cannot record how a release fares", zap.String("app", a.name), zap.Error(err))
		time.Sleep(lookAgain)
	case back != nil:
		journal.Because("%s", back.Reason).Record(a.name, back.Function, "taken-back", "revision %d was taken back, and %d stays", back.Revision, a.Number)
	case word.passed:
		journal.Record(a.name, "", "release", "revision %d has passed its trial", a.Trial.Number)
	}
}

// describe compares the two revisions for an operator. h may be nil.
func (h *hearing) describe(a *app) *adminapi.Trial {
	if a.Trial == nil {
		return nil
	}
	told := &adminapi.Trial{Revision: a.Trial.Number, Deployed: a.Trial.Deployed, By: a.Trial.By, Canary: a.Trial.Canary, Functions: []adminapi.Comparison{}}
	if !h.hears(a) {
		return told
	}
	told.Holding = h.holding
	calls := func(c release.Counts) adminapi.Calls {
		return adminapi.Calls{Calls: c.Calls, Failed: c.Failed, Late: c.Late, MeanMS: adminapi.MS(c.Mean())}
	}
	for _, f := range a.next.Spec.Functions {
		if c := h.functions[f.Name]; c != nil && c.role != unchanged {
			_, share := a.canary(f.Name)
			told.Functions = append(told.Functions, adminapi.Comparison{
				Function: f.Name, Percent: math.Round(1e4*share) / 100, Old: calls(c.trial.Old), New: calls(c.trial.New), Worse: c.worse,
			})
		}
	}
	return told
}

// lastWords are those of a trial's instance that crashed.
type lastWords struct {
	began  time.Time
	stderr []string
}

// addTo returns back, which may be nil, with the words if they are its own.
func (w lastWords) addTo(back *adminapi.TakenBack) *adminapi.TakenBack {
	if back == nil || !back.Began.Equal(w.began) {
		return back
	}
	told := *back
	told.Stderr = w.stderr
	return &told
}

const stderrMark = "; stderr: "

// withoutOutput cuts a function's stderr from a reason. It may hold a secret, so it stays
// out of events, the log and the catalogue.
func withoutOutput(reason string) string {
	reason, _, _ = strings.Cut(reason, stderrMark)
	return reason
}
