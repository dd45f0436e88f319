package scheduler

import (
	"slices"
	"testing"
	"time"
)

func TestAForwardCarriesWhatIsLeftOfTheDeadline(t *testing.T) {
	r := newRig(t, 1, 0, 1, ForwardPolicy{})
	r.hear(0, 0)
	step := r.Decide(10*ms, r.begin(0, 1, 100*ms))
	if want := (Offer{Type: 1, Deadline: 100 * ms, Left: 88 * ms, Weight: 3, RejectLate: true}); step.Peer != r.peers[0] || step.Offer != want {
		t.Errorf("got %+v, want the offer %+v", step, want)
	}
}

func TestRefusalsLeadToOtherPeersAndThenHome(t *testing.T) {
	r := newRig(t, 1, 0, 10, ForwardPolicy{})
	c := r.begin(0, 0, 0)
	var tried []*Peer
	for range r.maxTries {
		step := r.Decide(0, c)
		if wantStep(t, step, StepForward); slices.Contains(tried, step.Peer) {
			t.Fatalf("%s was tried twice", step.Peer.id)
		}
		tried = append(tried, step.Peer)
		r.Forwarded(0, c, step.Peer, Refused)
	}
	wantStep(t, r.Decide(0, c), StepRun)
}

func TestANodeThatCannotRunTheCallRoutesToOneThatCan(t *testing.T) {
	for name, disable := range map[string]func(*rig){
		"lacks the function": func(r *rig) { r.f.SetServed(false) },
		"drains":             func(r *rig) { r.Drain() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 0, 3, LocalPolicy{})
			disable(r)
			r.hear(0, 3)
			r.hear(1, 1)
			c := r.begin(0, 0, 0)
			if step := r.Decide(0, c); step.Peer != r.peers[1] || c.Decisions()[0].Obeyed {
				t.Errorf("got %+v, want a forward to the least loaded peer, not counted as obeyed", step)
			}
			for _, p := range r.peers {
				r.f.RemovePeer(p)
			}
			wantReject(t, r.Decide(0, r.begin(0, 0, 0)), NoInstance)
		})
	}
}

func TestABrokenInstanceSendsTheCallToAPeer(t *testing.T) {
	r := newRig(t, 1, 0, 1, LocalPolicy{})
	c := r.occupy(t, 0)
	r.Release(0, c, Unstarted)
	wantStep(t, r.Decide(0, c), StepForward)
}

func candidateIDs(r *rig, now time.Duration) (ids []string) {
	for _, p := range r.Observe(now, r.begin(now, 0, 0)).Candidates {
		ids = append(ids, p.ID)
	}
	return ids
}

func TestUnhealthyPeersAreLeftOutForAWhile(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"unreachable": func(r *rig) { r.peers[0].Lost(0) },
		"closed":      func(r *rig) { r.peers[0].Hear(0, r.f, &News{Closed: true}, 0) },
		"failing":     func(r *rig) { r.peers[0].Hear(0, r.f, &News{Failing: 0.9}, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 0, 1, LocalPolicy{})
			spoil(r)
			if ids := candidateIDs(r, ms); len(ids) != 0 {
				t.Errorf("candidates are %v, want none", ids)
			}
			if ids := candidateIDs(r, 6*time.Second); len(ids) != 1 {
				t.Error("the peer was not tried again later")
			}
			r.f.SetServed(false)
			if ids := candidateIDs(r, ms); len(ids) != 1 {
				t.Error("the peer was not the last resort")
			}
		})
	}
}

func TestCandidatesAreBoundedAndDistinct(t *testing.T) {
	for _, policy := range []Policy{LocalPolicy{}, ForwardPolicy{}, RoundRobinPolicy{}} {
		r := newRig(t, 1, 0, 40, policy)
		seen := map[string]bool{}
		for i := range 200 {
			r.hear(i%40, 0)
			ids := candidateIDs(r, 0)
			slices.Sort(ids)
			if n := len(ids); n == 0 || n > MaxCandidates || len(slices.Compact(ids)) != n {
				t.Fatalf("%T: candidates %v", policy, ids)
			}
			for _, id := range ids {
				seen[id] = true
			}
		}
		if len(seen) != 40 {
			t.Errorf("%T: only %d of 40 peers were ever candidates", policy, len(seen))
		}
	}
}

func TestRewards(t *testing.T) {
	for _, c := range []struct {
		name           string
		taskType       int
		deadline, took time.Duration
		ending         Ending
		want           float64
	}{
		{"on time", 0, 100 * ms, 100 * ms, Succeeded, 1},
		{"weighted", 1, 100 * ms, 50 * ms, Succeeded, 3},
		{"late", 0, 100 * ms, 101 * ms, Succeeded, 0},
		{"failed in time", 0, 100 * ms, ms, Failed, 0},
		{"no deadline", 0, 0, 100 * ms, Succeeded, 0.5},
	} {
		r := newRig(t, 1, 0, 0, LocalPolicy{})
		if got := r.End(c.took, r.begin(0, c.taskType, c.deadline), c.ending).Reward; got != c.want {
			t.Errorf("%s: the reward is %g, want %g", c.name, got, c.want)
		}
	}
}

type pupil struct {
	Policy
	memos []float32
}

func (p *pupil) Learn(o *Outcome) { p.memos = append(p.memos, o.Decisions[0].Memo[0]) }

func TestAPolicyLearnsOnlyFromItsOwnCompletedCalls(t *testing.T) {
	noting := func(note float32) *pupil {
		return &pupil{Policy: policyFunc(func(*Observation) Choice { return Choice{Memo: Memo{note}} })}
	}
	before, after := noting(1), noting(2)
	r := newRig(t, 1, 0, 0, before)
	decided := func() *Call {
		c := r.begin(0, 0, 0)
		r.Decide(0, c)
		return c
	}
	old := decided()
	r.SetPolicy(after)
	r.End(0, old, Failed)
	r.End(0, decided(), Abandoned)
	r.End(0, decided(), Failed)
	if len(before.memos) != 0 || !slices.Equal(after.memos, []float32{2}) {
		t.Errorf("the policies learned from %v and %v", before.memos, after.memos)
	}
}

func TestViewsKeepStateAndScores(t *testing.T) {
	r := newRig(t, 1, 0, 1, LocalPolicy{})
	r.hear(0, 3)
	c, _ := r.place(5*ms, 1, 0, Choice{Action: Forward, Scores: []float64{0.25, 0.5}})
	view := c.Views()[0]
	if peer := view.Places[1]; view.State[0] != 1 || view.Places[0].Score != 0.25 || peer.Score != 0.5 || peer.Running != 3 || peer.Age != 6*ms {
		t.Errorf("got %+v", view)
	}
}

func TestAPeerKeepsItsFunctionsApart(t *testing.T) {
	r := newRig(t, 1, 0, 1, LocalPolicy{})
	peer, other := r.peers[0], r.NewFunction("other")
	other.AddPeer(peer)
	runsThere := func(f *Function) (runs []time.Duration) {
		c := &Call{Function: f}
		r.Begin(0, c)
		for _, p := range r.Observe(0, c).Candidates {
			runs = append(runs, p.Run.Mean)
		}
		return runs
	}
	for _, f := range []*Function{r.f, other} {
		peer.Hear(0, r.f, &News{Runs: []RunTime{{Mean: ms}}}, 0)
		peer.Hear(0, other, &News{Runs: []RunTime{{Mean: 2 * ms}}}, 0)
		if first, second := runsThere(r.f), runsThere(other); !slices.Equal(first, []time.Duration{ms}) || !slices.Equal(second, []time.Duration{2 * ms}) {
			t.Errorf("the run times are %v and %v, want 1ms and 2ms", first, second)
		}
		if f.RemovePeer(peer); len(runsThere(f)) > 0 {
			t.Errorf("%s: a removed peer is a candidate", f.name)
		}
		if f.AddPeer(peer); !slices.Equal(runsThere(f), []time.Duration{0}) {
			t.Errorf("%s: a peer that was added again has the run times %v", f.name, runsThere(f))
		}
	}
}
