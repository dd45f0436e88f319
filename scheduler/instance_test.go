package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func (r *rig) host(now time.Duration, instances ...*Instance) {
	r.SetInstances(now, r.f, instances, "", 0)
}

// oneAtATime keeps that many calls going for a while, on instances that work on one call
// at a time, for 10 to 50 ms. It returns the calls that were answered.
func (r *rig) oneAtATime(from, length time.Duration, clients int) (answered int) {
	rng, inside, due := rand.New(rand.NewPCG(3, 4)), map[*Instance][]*Call{}, map[*Instance]time.Duration{}
	enter := func(now time.Duration, c *Call) {
		in := c.Instance()
		if inside[in] = append(inside[in], c); len(inside[in]) == 1 {
			due[in] = now + time.Duration(10+rng.IntN(40))*ms
		}
	}
	for now, open := from, 0; now < from+length || open > 0; now += ms {
		if open < clients && now < from+length {
			c, step := r.offer(now, Call{Function: r.f})
			if open++; step.Kind == StepRun {
				enter(now, c)
			}
		}
		for _, in := range r.f.instances {
			if calls := inside[in]; len(calls) > 0 && now >= due[in] {
				inside[in], due[in] = calls[1:], now+time.Duration(10+rng.IntN(40))*ms
				r.Release(now, calls[0], Succeeded)
				open, answered = open-1, answered+1
			}
		}
		for c := r.Woken(); c != nil; c = r.Woken() {
			enter(now, c)
		}
	}
	return answered
}

func TestEachInstanceLearnsItsLimitAndNoneStandsIdle(t *testing.T) {
	r, instances := newRig(t, 0, AutoQueue, 0, LocalPolicy{}), []*Instance{{}, {}, {}}
	r.host(0, instances...)
	if got := r.oneAtATime(0, 30*time.Second, 24); got < 2900 {
		t.Errorf("they answered %d calls of the 3,000 that they could", got)
	}
	for _, in := range instances {
		if got := r.LimitOf(r.f, in); got != (Limit{1, ByWorkers, 0, 0}) {
			t.Errorf("an instance has the limit %+v", got)
		}
	}
	sibling, update := new(Instance), &Instance{Revision: "next"}
	if r.host(time.Minute, append(instances, sibling)...); r.Limit(r.f).Calls != 4 {
		t.Errorf("with a fourth, the limit is %+v", r.Limit(r.f))
	}
	if r.host(time.Minute, sibling, update); r.LimitOf(r.f, update).Cause != Unlimited {
		t.Errorf("another revision starts with the limit %+v", r.LimitOf(r.f, update))
	}
}

func TestTheBoundHoldsForEachInstanceAsTheyComeAndGo(t *testing.T) {
	rng, r := rand.New(rand.NewPCG(1, 1)), newRig(t, 0, AutoQueue, 0, LocalPolicy{})
	r.Bound(0, r.f, 2, 0)
	all := []*Instance{{}, {}, {}, {Revision: "canary"}}
	var calls []*Call
	for now := time.Duration(0); now < 20*time.Second; now += ms {
		switch n := rng.IntN(21); {
		case n == 0:
			r.SetInstances(now, r.f, slices.DeleteFunc(slices.Clone(all), func(*Instance) bool { return rng.IntN(3) == 0 }), "canary", 0.3)
		case n%2 == 0 && len(calls) < 12:
			c, _ := r.offer(now, Call{Function: r.f})
			calls = append(calls, c)
		case len(calls) > 0:
			at := rng.IntN(len(calls))
			r.Withdraw(calls[at])
			r.Release(now, calls[at], Abandoned)
			calls = slices.Delete(calls, at, at+1)
		}
		r.woken = nil
		for _, in := range all {
			if in.Running() > 2 || in.regular && in.Running() < 2 && r.f.queued > 0 {
				t.Fatalf("at %v an instance has %d calls, and %d wait", now, in.Running(), r.f.queued)
			}
		}
	}
}

func TestCallsAreBalancedAndACanaryGetsOnlyItsShare(t *testing.T) {
	r, a, b, canary := newRig(t, 0, AutoQueue, 0, LocalPolicy{}), new(Instance), new(Instance), &Instance{Revision: "next"}
	r.SetInstances(0, r.f, []*Instance{a, canary, b}, "next", 0.1)
	got := map[*Instance]int{}
	for i := range time.Duration(200) {
		c := r.occupy(t, (i+1)*ms)
		got[c.Instance()]++
		r.Release((i+1)*ms, c, Succeeded)
	}
	if got[canary] < 18 || got[canary] > 20 || got[a] < 89 || got[b] < 89 {
		t.Errorf("they got %d and %d calls, and the canary %d", got[a], got[b], got[canary])
	}

	// One that fails at once always has room, and must not draw the queue.
	r.Bound(time.Second, r.f, 1, 0)
	for range 50 {
		if c, step := r.offer(time.Second, Call{Function: r.f}); step.Kind == StepRun && c.Instance() == canary {
			r.Release(time.Second, c, Failed)
		}
	}
	if l := r.Limit(r.f); l.Running != 2 || l.Queued < 47 {
		t.Errorf("the limit is %+v", l)
	}
	if r.SetInstances(time.Second, r.f, []*Instance{canary}, "next", 0.1); canary.Running() != 1 {
		t.Error("a canary that is alone gets no calls")
	}
}
