package plugin

import (
	"math"
	"math/rand/v2"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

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
		var events pluginwire.Batch
		for id := range uint64(4) {
			o := pluginwire.SampleObservation(id + 1)
			end := pluginwire.SampleOutcome(id+1, o, scheduler.Choice{Action: scheduler.Action(id)})
			change(o, end)
			events = events.Request(id+1, o).Outcome(end)
		}
		f.Add([]byte(events))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{"learn", "sarsa"} {
			policy, err := learner.New(name, nil)
			if err != nil {
				t.Fatal(err)
			}
			n := &node{policy: policy, rng: rand.New(rand.NewPCG(1, 1))}
			s := session{nodes: newNodes(Config{Log: zap.NewNop()}), node: n, run: new(run), reader: pluginwire.Reader{Types: len(pluginwire.SampleTypes)}}
			if _, err := s.handle(data); err != nil && status.Code(err) != codes.InvalidArgument {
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
