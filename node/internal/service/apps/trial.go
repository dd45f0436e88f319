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

// trialState is the owner's memory of an app's trial. Another owner starts its own, from the
// instances that it finds. It is guarded by owner.mu.
type trialState struct {
	began     time.Time // the trial's
	opened    time.Time
	functions map[string]*comparison
	// statefulMayStart is set once the stateful functions may take their new revision. They come last,
	// since they alone expose every call, and their state.
	statefulMayStart bool
	// holding is set once a canary has come up. Only an operator ends it after that.
	holding bool
	timer   *time.Timer
}

// decision is what one look at a trial comes to.
type decision struct {
	shares    map[string]float64
	passed    bool
	takenBack *adminapi.TakenBack
}

// renew starts the release that should have come with a secret, if that was lost to a
// concurrent change. It reports whether the app is due one. Locked.
func (o *owner) renew(g *goals, a *app, t *tended, v *view) bool {
	if !g.lacksSecrets(a) {
		t.secretDueSince = time.Time{}
		return false
	}
	if t.secretDueSince = cmp.Or(t.secretDueSince, v.began); v.began.Sub(t.secretDueSince) >= newsWait {
		t.busy, t.secretDueSince = true, time.Time{}
		o.alive.Go(func() {
			defer o.release(t)
			if _, err := o.renewSecrets(o.alive, a.name, adminapi.Release{}, v); err != nil {
				o.Log.Error("cannot give an app a secret's new value", zap.Error(err))
			}
		})
	}
	return true
}

// evaluateTrial takes one look at the app's trial. If that changes anything, the app is busy until
// it is written. Locked.
func (o *owner) evaluateTrial(g *goals, a *app, t *tended, v *view, cluster []placement.Node) {
	if a.Trial == nil || a.Status != placement.Running {
		t.trial = nil
		return
	}
	if t.trial == nil || !t.trial.began.Equal(a.Trial.Began) {
		t.trial = &trialState{began: a.Trial.Began, opened: v.began, functions: map[string]*comparison{}, timer: time.AfterFunc(trialLook, o.nudged.Raise)}
	}
	state := t.trial
	if !state.holding {
		state.timer.Reset(trialLook)
	}
	outcome := state.decide(snapshot{g, a, t, v, cluster})
	if outcome.takenBack == nil && !outcome.passed && maps.Equal(outcome.shares, a.shares()) {
		return
	}
	t.busy = true
	o.alive.Go(func() {
		defer o.release(t)
		o.storeDecision(a, outcome)
	})
}

// snapshot is what one round knows of an app.
type snapshot struct {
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

// decide judges the functions together: all pass, or all are taken back.
func (state *trialState) decide(s snapshot) decision {
	a, percent := s.a, s.a.Trial.Canary
	outcome := decision{shares: a.shares(), passed: percent == 0}
	steady, othersPassed := true, true
	goal, stuck := s.g.goalOf(a.next, func(*manifest.Function) int { return 1 })
	for _, f := range a.next.Spec.Functions {
		role, c := a.roleOf(f.Name), state.functions[f.Name]
		if c == nil {
			c = newComparison(s, f.Name)
			state.functions[f.Name] = c
			// An earlier owner has come this far.
			found := slices.ContainsFunc(c.instances(s), func(p placed) bool { return p.is(placement.StateReady, placement.StatePaused) })
			state.statefulMayStart = state.statefulMayStart || found && role == inTurn && percent == 0
			state.holding = state.holding || found && role == beside && percent > 0
		}
		if role == inTurn && !state.statefulMayStart {
			outcome.passed = false
			continue
		}
		obstacle := c.place(s, goal, stuck, state)
		d := c.judge(s)
		switch {
		case state.holding:
		case obstacle != "":
			outcome.takenBack = c.takenBack(s, obstacle)
		case d.Verdict == release.Crashed:
			outcome.takenBack = c.takenBack(s, cmp.Or(c.crash, d.Reason))
		case d.Verdict == release.Worse && percent == 0:
			outcome.takenBack = c.takenBack(s, d.Reason)
		}
		if outcome.takenBack != nil {
			outcome.passed = false
			return outcome
		}
		if role == beside {
			outcome.shares[f.Name] = c.share(percent, d.Share)
		}
		passed := c.passed && c.blocked.IsZero()
		outcome.passed, steady = outcome.passed && passed, steady && d.Steady
		othersPassed = othersPassed && (passed || role == inTurn)
	}
	state.statefulMayStart = state.statefulMayStart || othersPassed && percent == 0
	state.holding = state.holding || steady && percent > 0
	return outcome
}

// staged returns the app as it is to be planned. state may be nil.
func (state *trialState) staged(a *app) *app {
	if !state.isFor(a) || !state.statefulMayStart {
		return a
	}
	return a.advanced(func(name string) bool { return a.roleOf(name) == inTurn })
}

func (state *trialState) isFor(a *app) bool {
	return state != nil && a.Trial != nil && state.began.Equal(a.Trial.Began)
}

// amend adds the trial's instances to the goal of an app. state may be nil.
func (state *trialState) amend(a *app, goal *placement.App) {
	for i := range goal.Functions {
		f := &goal.Functions[i]
		f.Withdrawn = a.withdrawn(f.Name)
		if state.isFor(a) && state.functions[f.Name] != nil {
			state.functions[f.Name].amend(f)
		}
	}
}

// settles reports whether the app can be at rest, as far as its trial goes. state may be nil.
func (state *trialState) settles(a *app) bool {
	return a.Trial == nil || a.Status != placement.Running || state.isFor(a) && state.holding
}

var errOvertaken = errors.New("the trial is over")

// storeDecision writes a decision, unless the trial has ended meanwhile.
func (o *owner) storeDecision(a *app, outcome decision) {
	_, _, err := o.updateProgress(a.name, func(q *progress) error {
		switch {
		case q.Trial == nil || !q.Trial.Began.Equal(a.Trial.Began):
			return errOvertaken
		case outcome.takenBack != nil:
			q.withdraw()
			q.TakenBack, q.Steps = outcome.takenBack, q.Steps+1
		case outcome.passed:
			q.pass()
			q.Steps++
		default:
			q.Trial.Shares = outcome.shares
		}
		return nil
	})
	journal := o.Journal.By(a.Trial.By)
	switch back := outcome.takenBack; {
	case errors.Is(err, errOvertaken):
	case err != nil:
		o.Log.Error("cannot record how a release fares", zap.String("app", a.name), zap.Error(err))
		time.Sleep(lookAgain)
	case back != nil:
		journal.Because("%s", back.Reason).Record(a.name, back.Function, "taken-back", "revision %d was taken back, and %d stays", back.Revision, a.Number)
	case outcome.passed:
		journal.Record(a.name, "", "release", "revision %d has passed its trial", a.Trial.Number)
	}
}

// describe compares the two revisions for an operator. state may be nil.
func (state *trialState) describe(a *app) *adminapi.Trial {
	if a.Trial == nil {
		return nil
	}
	told := &adminapi.Trial{Revision: a.Trial.Number, Deployed: a.Trial.Deployed, By: a.Trial.By, Canary: a.Trial.Canary, Functions: []adminapi.Comparison{}}
	if !state.isFor(a) {
		return told
	}
	told.Holding = state.holding
	calls := func(c release.Counts) adminapi.Calls {
		return adminapi.Calls{Calls: c.Calls, Failed: c.Failed, Late: c.Late, MeanMS: adminapi.MS(c.Mean())}
	}
	for _, f := range a.next.Spec.Functions {
		if c := state.functions[f.Name]; c != nil && c.role != unchanged {
			_, share := a.canary(f.Name)
			told.Functions = append(told.Functions, adminapi.Comparison{
				Function: f.Name, Percent: math.Round(1e4*share) / 100, Old: calls(c.trial.Old), New: calls(c.trial.New), Worse: c.worse,
			})
		}
	}
	return told
}

// crashOutput is the stderr of a trial's instance that crashed.
type crashOutput struct {
	began  time.Time
	stderr []string
}

// addTo returns back, which may be nil, with the output if that is its own.
func (w crashOutput) addTo(back *adminapi.TakenBack) *adminapi.TakenBack {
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
