package pluginwire

import (
	"errors"
	"math"
	"testing"

	"google.golang.org/protobuf/proto"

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
		c, err := ReadChoice(&m, []string{"a", "b"})
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		// Encoding brings each field within its limits, so it changes any that is not.
		again, err := ReadChoice(WriteChoice(1, &c, []scheduler.Place{{ID: "a"}, {ID: "b"}}), []string{"a", "b"})
		if err != nil || again.Action != c.Action || again.Peer != c.Peer || again.Hold != c.Hold || again.Patience != c.Patience ||
			again.Due != c.Due || again.Weight != c.Weight || again.Fallback != c.Fallback || len(again.Scores) != len(c.Scores) {
			t.Fatalf("%+v comes back as %+v, %v", c, again, err)
		}
	})
}
