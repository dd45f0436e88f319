package pluginclient

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
)

func failures(findings []Finding) []Finding {
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Passed })
}

func TestCheckNamesTheFault(t *testing.T) {
	t.Parallel()
	answer := func(spoil func(*pb.DecisionRequest, *pb.Choice)) *script {
		return &script{answer: func(ctx context.Context, r *pb.DecisionRequest) []*pb.Choice {
			choices := keep(ctx, r)
			spoil(r, choices[0])
			return choices
		}}
	}
	for _, test := range []struct {
		check, cause string
		timeout      time.Duration
		plugin       *script
	}{
		{"welcome", "no model", ample, &script{greet: func(context.Context) error { return errors.New("no model") }}},
		{"answers", "decision_id 0", ample, answer(func(_ *pb.DecisionRequest, c *pb.Choice) { c.DecisionId = 0 })},
		{"answers", "answer once", ample, &script{answer: func(ctx context.Context, r *pb.DecisionRequest) []*pb.Choice {
			return slices.Repeat(keep(ctx, r), 2)
		}}},
		{"no candidates", "not among", ample, answer(func(r *pb.DecisionRequest, c *pb.Choice) {
			c.Action = pb.Action_ACTION_FORWARD
			for _, p := range r.GetCandidates() {
				c.Peer = p.GetId()
			}
		})},
		{"latency", "raise learner_timeout", time.Nanosecond, &script{answer: keep}},
	} {
		findings, err := Check(t.Context(), CheckConfig{Address: test.plugin.serve(t), Timeout: test.timeout})
		failed := failures(findings)
		if err != nil || len(failed) == 0 || failed[0].Name != test.check || !strings.Contains(failed[0].Detail, test.cause) {
			t.Errorf("want %s to fail with %q, got %v, %v", test.check, test.cause, failed, err)
		}
	}
}

func TestCheckGivesUpOnAMissingAnswer(t *testing.T) {
	link, err := newLink(stuck(t), "", "")
	same(t, err, nil)
	n := (&checker{link: link, patience: 20 * time.Millisecond}).newNode()
	same(t, n.connect(t.Context()), nil)
	defer n.close()
	wantError(t, n.play(1, nil), "within 20ms")
}
