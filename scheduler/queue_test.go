package scheduler

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSlotsThenQueueThenRejection(t *testing.T) {
	r := newRig(t, 2, 1, 0, LocalPolicy{})
	first := r.occupy(t, 0)
	r.occupy(t, 0)
	waiting := r.begin(0, 1, 0)
	wantStep(t, r.Decide(0, waiting), StepWait)

	last := r.begin(0, 1, 0)
	if state := r.Observe(0, last).State; !slices.Equal(state, []int{1, 2, 0, 0, 1}) {
		t.Errorf("the state vector is %v, want type 1, two running of type 0 and one queued of type 1", state)
	}
	wantReject(t, r.Ask(0, last), NoRoom)

	r.Release(ms, first, Succeeded)
	if r.Woken() != waiting || !waiting.Running() || r.Woken() != nil {
		t.Error("the free slot did not go to the waiting call alone")
	}
}

func TestTheQueueServesWhatIsDueFirst(t *testing.T) {
	r := newRig(t, 1, 8, 0, LocalPolicy{})
	current := r.occupy(t, 0)
	var calls []*Call
	for _, due := range []time.Duration{30 * ms, 10 * ms, 30 * ms, 20 * ms} {
		c, _ := r.place(0, 0, 0, Choice{Action: Local, Due: due})
		calls = append(calls, c)
	}
	for _, want := range []int{1, 3, 0, 2} {
		r.Release(ms, current, Succeeded)
		if current = r.Woken(); current != calls[want] {
			t.Fatalf("call %d was served, want %d", slices.Index(calls, current), want)
		}
	}
}

func TestANewcomerSendsAwayTheCallThatItMakesLate(t *testing.T) {
	r := newRig(t, 1, 8, 0, LocalPolicy{})
	r.f.RestoreRunTimes(0, []RunTime{{Mean: 50 * ms, Spread: 0.02}})
	r.occupy(t, 0)
	tight, _ := r.place(0, 0, 200*ms, Choice{Action: Local, Due: 200 * ms, Patience: 60 * ms})
	loose, _ := r.place(0, 0, time.Second, Choice{Action: Local, Due: time.Second})
	r.place(0, 0, 150*ms, Choice{Action: Local, Due: 150 * ms})
	if r.Woken() != tight || tight.Running() || r.Woken() != nil {
		t.Fatal("the call that can no longer start within its patience was not the one turned out")
	}
	if o := r.Observe(0, tight); o.Tries != 1 || !o.Local.Refused || loose.stage != queued {
		t.Errorf("after the wait, tries = %d and refused = %t", o.Tries, o.Local.Refused)
	}
}

func TestLateCallsTakeOnlyFreeSlots(t *testing.T) {
	r := newRig(t, 1, 8, 0, LocalPolicy{})
	wantReject(t, r.Decide(20*ms, r.begin(0, 1, 10*ms)), TooLate)
	wantStep(t, r.Decide(20*ms, r.begin(0, 0, 10*ms)), StepRun)
	wantReject(t, r.Decide(20*ms, r.begin(0, 0, 10*ms)), TooLate)
	if step := r.Decide(20*ms, r.begin(20*ms, 0, 10*ms)); step.Kind != StepWait || step.Until != 30*ms {
		t.Errorf("got %+v, want a wait until the deadline", step)
	}
}

func TestLoadForecastsOpenings(t *testing.T) {
	r := newRig(t, 2, 8, 0, LocalPolicy{})
	r.f.RestoreRunTimes(0, []RunTime{{Mean: 100 * ms, Spread: 0.01}})
	r.occupy(t, 0)
	r.occupy(t, 30*ms)
	r.place(40*ms, 0, 0, Choice{Action: Local})
	load := r.Load(50 * ms)
	near := func(got, want time.Duration) bool { return (got - want).Abs() < ms }
	first, second := load.Openings[0], load.Openings[1]
	if !near(first.In, 50*ms) || !first.Claimed || !near(second.In, 80*ms) || second.Claimed || !near(load.Backlog, 80*ms) {
		t.Errorf("got %+v, want a claimed opening in 50ms and a free one in 80ms", load)
	}
}

func TestAdmitRefusesWhatItCannotKeep(t *testing.T) {
	r := newRig(t, 1, 1, 0, LocalPolicy{})
	admit := func(offer Offer) (*Call, Step) {
		c := &Call{Function: r.f}
		return c, r.Admit(0, c, offer)
	}
	_, step := admit(Offer{Deadline: ms, Left: -ms, RejectLate: true})
	wantReject(t, step, TooLate)
	if c, step := admit(Offer{Type: 99}); step.Kind != StepRun || c.Type != 0 {
		t.Errorf("an unknown type got step %+v as type %d", step, c.Type)
	}
	if _, step = admit(Offer{Deadline: 100 * ms, Left: 40 * ms}); step.Kind != StepWait || step.Until != 40*ms {
		t.Errorf("got %+v, want a wait for what is left of the deadline", step)
	}
	_, step = admit(Offer{})
	wantReject(t, step, NoRoom)
	r.Drain()
	_, step = admit(Offer{})
	wantReject(t, step, NoInstance)
}

// Whatever a plug-in answers and whatever happens, the bounds hold, the state
// vector counts truly, and every call ends in a bounded number of steps.
func TestAnyChoicesKeepTheBooksStraight(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		slots, queue := rapid.IntRange(1, 3).Draw(t, "slots"), rapid.IntRange(0, 3).Draw(t, "queue")
		r := newRig(t, slots, queue, rapid.SampledFrom([]int{0, 2, 30}).Draw(t, "peers"), LocalPolicy{})
		var now time.Duration
		var held []*Call
		span := rapid.SampledFrom([]time.Duration{0, ms, 50 * ms})
		route := func(c *Call) {
			for {
				if len(c.Decisions()) > 2*(r.maxTries+2) {
					t.Fatalf("%d decisions for one call", len(c.Decisions()))
				}
				r.Observe(now, c)
				step := r.Apply(now, c, Choice{
					Action: Action(rapid.IntRange(0, 4).Draw(t, "action")), Peer: rapid.IntRange(-1, 15).Draw(t, "peer"),
					Probes: rapid.SliceOfN(rapid.IntRange(-1, 15), 0, 3).Draw(t, "probes"),
					Due:    span.Draw(t, "due"), Patience: span.Draw(t, "patience"), Hold: span.Draw(t, "hold"),
				})
				switch step.Kind {
				case StepRun, StepWait:
					held = append(held, c)
					return
				case StepReject:
					return
				case StepForward:
					r.Forwarded(now, c, step.Peer, rapid.SampledFrom([]Result{Refused, Unreachable}).Draw(t, "result"))
				case StepProbe:
					for _, p := range step.Probes {
						r.Probed(c, p)
					}
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) { route(r.begin(now, rapid.IntRange(0, 1).Draw(t, "type"), span.Draw(t, "deadline"))) },
			"pass":   func(t *rapid.T) { now += span.Draw(t, "time") },
			"serve":  func(t *rapid.T) { r.f.SetServed(rapid.Bool().Draw(t, "served")) },
			"end": func(t *rapid.T) {
				if len(held) == 0 {
					t.Skip()
				}
				c := rapid.SampledFrom(held).Draw(t, "call")
				r.Release(now, c, Ending(rapid.IntRange(0, 3).Draw(t, "ending")))
				r.Withdraw(c)
			},
			"": func(t *rapid.T) {
				for c := r.Woken(); c != nil; c = r.Woken() {
					if !c.Running() {
						held = slices.DeleteFunc(held, func(other *Call) bool { return other == c })
						route(c)
					}
				}
				held = slices.DeleteFunc(held, func(c *Call) bool { return c.stage == routing })
				want := make([]int, 4)
				for _, c := range held {
					want[c.Type+2*int(running-c.stage)]++
				}
				load := r.Load(now)
				if !slices.Equal(r.state[1:], want) || load.Running > slots || load.Queued > queue || load.Queued > 0 && load.Free() > 0 {
					t.Fatalf("state %v, want %v; load %+v", r.state[1:], want, load)
				}
			},
		})
	})
}

func TestAShortForecastAgreesWithAWholeOne(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for round := range 200 {
		r := newRig(t, 20, 0, 0, LocalPolicy{})
		for i := range rng.IntN(21) {
			r.f.RestoreRunTimes(0, []RunTime{{Mean: time.Duration(1 + rng.IntN(100e6)), Spread: rng.Float64()}})
			r.occupy(t, time.Duration(i)*ms)
		}
		r.Resize(30*ms, 1+rng.IntN(20), 0)
		calls := 1 + rng.IntN(25)
		whole := slices.Clone(r.forecast(30*ms, &r.node, r.node.slots, 1000))
		short := r.forecast(30*ms, &r.node, r.node.slots, calls)
		if len(whole) != r.node.slots {
			t.Fatalf("round %d: %d slots have the forecast %v", round, r.node.slots, whole)
		}
		for i := range calls {
			if short[0] != whole[0] {
				t.Fatalf("round %d: call %d of %d gets %v, want %v", round, i, calls, short[0], whole[0])
			}
			hold := time.Duration(1 + rng.IntN(50e6))
			short, whole = short.take(hold), whole.take(hold)
		}
	}
}

func TestALongQueueIsForecastByItsTypicalCall(t *testing.T) {
	const length, run = 3 * horizon, 50 * ms
	r := newRig(t, 1, length+1, 0, LocalPolicy{})
	r.f.RestoreRunTimes(0, []RunTime{{Mean: run, Spread: 0.02}})
	r.node.turnover = float64(run)
	r.occupy(t, 0)
	var last *Call
	for i := range time.Duration(length) {
		// Only the last has no time to spare, even with the benefit of the doubt.
		last, _ = r.place(0, 0, time.Hour, Choice{Action: Local, Due: (i + 1) * time.Second, Patience: (length-horizon/16)*run + run/2})
	}
	if backlog := r.Load(0).Backlog; (backlog - (length+1)*run).Abs() > run/10 {
		t.Errorf("the backlog is %s, want %s", backlog, (length+1)*run)
	}
	r.place(0, 0, time.Hour, Choice{Action: Local, Due: 2 * horizon * time.Second})
	if r.Woken() != last || r.Woken() != nil {
		t.Error("a newcomer did not send away the last call alone")
	}
}
