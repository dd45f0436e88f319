package scheduler

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const ms = time.Millisecond

// policyFunc adapts a function to Policy.
type policyFunc func(*Observation) Choice

func (f policyFunc) Decide(o *Observation, _ *rand.Rand) Choice { return f(o) }

// rig is a scheduler with two task types, one served function and some peers.
type rig struct {
	*Scheduler
	f     *Function
	peers []*Peer
}

func newRig(t interface{ Fatal(...any) }, slots, queue, peers int, policy Policy) *rig {
	s, err := New(Config{
		ID: "self", Slots: slots, Queue: queue, MaxTries: 4, Policy: policy, Rand: rand.New(rand.NewPCG(1, 2)), Explain: true,
		Types: []TaskType{{Name: "plain"}, {Name: "strict", Weight: 3, RejectLate: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Scheduler: s, f: s.NewFunction("work")}
	r.f.SetServed(true)
	for i := range peers {
		r.peers = append(r.peers, NewPeer(fmt.Sprint("p", i)))
		r.f.AddPeer(r.peers[i])
	}
	return r
}

func (r *rig) begin(now time.Duration, taskType int, deadline time.Duration) *Call {
	c := &Call{Function: r.f, Type: taskType, Deadline: deadline}
	r.Begin(now, c)
	return c
}

// place begins a call and applies the choice to it.
func (r *rig) place(now time.Duration, taskType int, deadline time.Duration, choice Choice) (*Call, Step) {
	c := r.begin(now, taskType, deadline)
	r.Observe(now, c)
	return c, r.Apply(now, c, choice)
}

// occupy starts a call that holds a slot until it is released.
func (r *rig) occupy(t *testing.T, now time.Duration) *Call {
	t.Helper()
	c, step := r.place(now, 0, 0, Choice{Action: Local})
	wantStep(t, step, StepRun)
	return c
}

func (r *rig) hear(peer, running int) {
	r.peers[peer].Hear(0, r.f, &News{Load: Load{Slots: 4, Running: running, Turnover: 100 * ms}}, 2*ms)
}

func wantStep(t *testing.T, step Step, kind StepKind) {
	t.Helper()
	if step.Kind != kind {
		t.Fatalf("got step %+v, want kind %d", step, kind)
	}
}

func wantReject(t *testing.T, step Step, reason Reason) {
	t.Helper()
	if step.Kind != StepReject || step.Reason != reason {
		t.Fatalf("got step %+v, want a rejection for reason %s", step, reason)
	}
}
