package plugin

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/learner"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func FuzzChoice(f *testing.F) {
	for _, m := range []*pb.Choice{
		{}, {Action: pb.Action_ACTION_FORWARD, Peer: "b", PatienceNs: 5, Weight: 1, Fallback: 0.5, Scores: []float64{1, math.NaN(), -1}},
		{Action: pb.Action_ACTION_PROBE, Probes: []string{"a", "b", "a"}, HoldNs: 1}, {Action: pb.Action_ACTION_LOCAL, Weight: math.NaN()},
		{Action: pb.Action_ACTION_LOCAL, DueNs: math.MinInt64}, {Action: pb.Action_ACTION_REJECT, Scores: []float64{math.Inf(1), 0, 0}},
	} {
		data, _ := proto.Marshal(m) // These are valid.
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m pb.Choice
		if proto.Unmarshal(data, &m) != nil {
			return
		}
		c, err := readChoice(&m, []string{"a", "b"})
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		// Encoding brings each field within its limits, so it changes any that is not.
		again, err := readChoice(wireChoice(1, &c, []scheduler.Place{{ID: "a"}, {ID: "b"}}), []string{"a", "b"})
		if err != nil || again.Action != c.Action || again.Peer != c.Peer || again.Hold != c.Hold || again.Patience != c.Patience ||
			again.Due != c.Due || again.Weight != c.Weight || again.Fallback != c.Fallback || len(again.Scores) != len(c.Scores) {
			t.Fatalf("%+v comes back as %+v, %v", c, again, err)
		}
	})
}

// FuzzEvents plays a node against the learners that `dunlin learner` serves.
func FuzzEvents(f *testing.F) {
	for _, change := range []func(*scheduler.Observation, *scheduler.Outcome){
		func(*scheduler.Observation, *scheduler.Outcome) {},
		func(o *scheduler.Observation, _ *scheduler.Outcome) { o.Local.Load.Price = math.NaN() },
		func(o *scheduler.Observation, end *scheduler.Outcome) {
			o.Weight, end.Reward = math.MaxFloat64, math.MaxFloat64
		},
		func(o *scheduler.Observation, _ *scheduler.Outcome) {
			for i := range o.Candidates {
				c := &o.Candidates[i]
				c.Run.Spread, c.Failing, c.Load.Busy, c.Load.Price = 1e300, 1e300, 1e300, 1e300
			}
		},
	} {
		var events batch
		for id := range uint64(4) {
			o := sampleObservation(id + 1)
			end := sampleOutcome(id+1, o, scheduler.Choice{Action: scheduler.Action(id)})
			change(o, end)
			events = events.request(id+1, o).outcome(end)
		}
		f.Add([]byte(events))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m pb.SessionRequest
		if proto.Unmarshal(data, &m) != nil {
			return
		}
		for _, name := range []string{"learn", "sarsa"} {
			policy, err := learner.New(name, nil)
			if err != nil {
				t.Fatal(err)
			}
			n := &node{policy: policy, rng: rand.New(rand.NewPCG(1, 1))}
			s := session{nodes: newNodes(ServerConfig{Log: zap.NewNop()}), node: n, run: new(run), reader: reader{types: len(sampleTypes)}}
			if _, err := s.handle(m.GetEvents()); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			state, err := learner.Export(policy)
			if err == nil {
				err = learner.Import(policy, state)
			}
			if err != nil {
				t.Fatalf("the events have spoilt the state of %s: %v", name, err)
			}
		}
	})
}
