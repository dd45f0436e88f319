package plugin

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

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
	unsent  batch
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
		o := sampleObservation(n.decisions)
		if change != nil {
			change(o)
		}
		n.open[n.decisions], n.unsent = o, n.unsent.request(n.decisions, o)
	}
	defer n.limit(n.patience, "the plug-in did not read its requests").Stop()
	// If this fails, collect learns the cause.
	_ = n.Send(n.unsent.message())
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
		choice, err := readChoice(m, peers)
		if err != nil {
			return err
		}
		delete(n.open, id)
		n.actions[choice.Action]++
		n.unsent = n.unsent.outcome(sampleOutcome(id, o, choice))
	}
	return nil
}

var sampleTypes = []scheduler.TaskType{{Name: "strict", Weight: 2, RejectLate: true}, {Name: "relaxed", Weight: 1}}

// sampleObservation makes up a plausible call, the same for the same ID. Over
// many IDs, places go from idle to full and deadlines from none to missed.
func sampleObservation(id uint64) *scheduler.Observation {
	rng := rand.New(rand.NewPCG(id, 0))
	kind := rng.IntN(len(sampleTypes))
	o := &scheduler.Observation{
		Now: time.Duration(id) * time.Millisecond, Function: "check", Type: kind,
		Weight: sampleTypes[kind].Weight, RejectLate: sampleTypes[kind].RejectLate,
		TriesLeft: 3, Peers: 2 * scheduler.MaxCandidates, Turn: int(id), Local: samplePlace("self", rng),
	}
	o.Local.Age, o.Local.RTT = 0, 0
	o.State = []int{kind, o.Local.Load.Running, 0, 0, o.Local.Load.Queued}
	if rng.IntN(4) > 0 {
		o.Deadline = 200 * time.Millisecond
		o.Left = o.Deadline - time.Duration(rng.IntN(220))*time.Millisecond
	}
	for _, peer := range rng.Perm(o.Peers)[:1+rng.IntN(scheduler.MaxCandidates)] {
		o.Candidates = append(o.Candidates, samplePlace(fmt.Sprintf("peer-%d", peer), rng))
	}
	return o
}

func samplePlace(id string, rng *rand.Rand) scheduler.Place {
	const slots, queue = 4, 4
	calls, run := rng.IntN(slots+queue+1), time.Duration(20+rng.IntN(80))*time.Millisecond
	load := &scheduler.Load{
		Slots: slots, Running: min(calls, slots), Queued: max(0, calls-slots), Full: calls == slots+queue,
		Busy: float64(min(calls, slots)) / slots, Turnover: run,
		Backlog: time.Duration(max(0, calls-slots+1)) * run / slots,
	}
	for i := load.Free(); i < len(load.Openings); i++ {
		load.Openings[i] = scheduler.Opening{In: time.Duration(i-load.Free()+1) * run / slots, Claimed: i < load.Queued}
	}
	return scheduler.Place{
		ID: id, Load: load, Age: time.Duration(rng.IntN(500)) * time.Millisecond, RTT: time.Millisecond,
		Run: scheduler.RunTime{Mean: run, Spread: 0.2}, Usable: true,
	}
}

func sampleOutcome(id uint64, o *scheduler.Observation, choice scheduler.Choice) *scheduler.Outcome {
	d := scheduler.Decision{ID: id, At: o.Now, Action: choice.Action, Obeyed: true, External: true, Result: scheduler.Started}
	place := &o.Local
	switch choice.Action {
	case scheduler.Forward:
		place = &o.Candidates[choice.Peer]
		d.Peer = place.ID
	case scheduler.Probe:
		d.Result = scheduler.Answered
	case scheduler.Reject:
		d.Result = scheduler.Rejected
	}
	took := place.RTT + place.Load.Backlog + place.Run.Mean
	outcome := &scheduler.Outcome{
		Now: o.Now, Function: o.Function, Type: o.Type, Deadline: o.Deadline, Latency: o.Deadline - o.Left + took,
		OnTime: choice.Action != scheduler.Reject && (o.Deadline == 0 || took <= o.Left), Decisions: []scheduler.Decision{d},
	}
	if outcome.OnTime {
		outcome.Reward = o.Weight
	}
	return outcome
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
