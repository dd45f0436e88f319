package pluginclient

import (
	"context"
	"fmt"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// fakeNode is the node that a check poses as. Unlike a Client, it forgives
// nothing.
type fakeNode struct {
	*checker
	*stream
	hello     *pb.Hello
	decisions uint64
	open      map[uint64]*scheduler.Observation
	// unsent holds outcomes, which go with the next requests.
	unsent  pluginwire.Batch
	actions [scheduler.Forward + 1]int
}

func (n *fakeNode) connect(ctx context.Context) error {
	s, err := n.link.open(ctx, n.hello)
	if err == nil {
		n.stream, n.open = s, map[uint64]*scheduler.Observation{}
	}
	return err
}

// play sends a batch of requests, and checks the answers.
func (n *fakeNode) play(count int, change func(*scheduler.Observation)) error {
	if err := n.ask(count, change); err != nil {
		return err
	}
	return n.collect()
}

func (n *fakeNode) ask(count int, change func(*scheduler.Observation)) error {
	for range count {
		// IDs have gaps, so that counting the requests does not pass for reading them.
		n.decisions += 3
		o := pluginwire.SampleObservation(n.decisions)
		if change != nil {
			change(o)
		}
		n.open[n.decisions], n.unsent = o, n.unsent.Request(n.decisions, o)
	}
	defer n.limit(n.patience, "the plug-in did not read its requests").Stop()
	// If this fails, collect learns the cause.
	_ = n.Send(n.unsent.Message())
	n.unsent = n.unsent[:0]
	return context.Cause(n.ctx)
}

func (n *fakeNode) collect() error {
	defer n.limit(n.patience, "no answer").Stop()
	asked := len(n.open)
	for len(n.open) > 0 {
		if err := n.receive(); err != nil {
			if asked > 1 {
				return fmt.Errorf("with %d of %d requests open: %w", len(n.open), asked, err)
			}
			return err
		}
	}
	return nil
}

func (n *fakeNode) receive() error {
	reply, err := n.Recv()
	if err != nil {
		return n.explain(err)
	}
	for _, m := range reply.GetChoices() {
		id := m.GetDecisionId()
		o := n.open[id]
		if o == nil {
			return fmt.Errorf("a choice has the decision_id %d, which is not open; copy it from the request, and answer once", id)
		}
		var peers []string
		for i := range o.Candidates {
			peers = append(peers, o.Candidates[i].ID)
		}
		choice, err := pluginwire.ReadChoice(m, peers)
		if err != nil {
			return err
		}
		delete(n.open, id)
		n.actions[choice.Action]++
		n.unsent = n.unsent.Outcome(pluginwire.SampleOutcome(id, o, choice))
	}
	return nil
}

// forgetPeers is a node that has just started.
func forgetPeers(o *scheduler.Observation) {
	o.Local.Run, o.Local.Load.Turnover = scheduler.RunTime{}, 0
	for i := range o.Candidates {
		o.Candidates[i] = scheduler.Place{ID: o.Candidates[i].ID, Load: new(scheduler.Load), Usable: true}
	}
}

// endProbe leaves some probes with no answer at all.
func endProbe(o *scheduler.Observation) {
	o.Probed = true
	for i := range o.Candidates {
		if i%3 == 1 {
			o.Candidates[i].Answered, o.Candidates[i].Age = true, 0
		}
	}
}

func refuseAll(o *scheduler.Observation) {
	o.Candidates = o.Candidates[:1]
	o.Tries, o.TriesLeft, o.Local.Refused, o.Candidates[0].Refused = 2, 1, true, true
}

func renamePeers(o *scheduler.Observation) {
	for i := range o.Candidates {
		o.Candidates[i].ID += "-other"
	}
}
