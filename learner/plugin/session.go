package plugin

import (
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// run is one life of a node's client, which may span several sessions. Decision
// IDs and times mean something only within it. The node's lock guards it.
type run struct {
	id     uint64
	shadow bool
	// offset turns the run's times into the policy's.
	offset time.Duration
	notes  notes
}

// join returns the run that a hello continues or begins.
func (n *node) join(hello *pb.Hello) *run {
	n.mu.Lock()
	defer n.mu.Unlock()
	current := &n.obeyed
	if hello.GetShadow() {
		current = &n.shadow
	}
	if *current == nil || (*current).id != hello.GetRunId() {
		*current = &run{id: hello.GetRunId(), shadow: hello.GetShadow()}
	}
	return *current
}

// maxJitter is how far events can be out of order for having raced to a lock.
// A clock that is further behind has started again.
const maxJitter = time.Second

// session feeds one stream's events to a node's policy.
type session struct {
	nodes  *nodes
	node   *node
	run    *run
	reader pluginwire.Reader
}

func (s *session) handle(events pluginwire.Batch) (choices []*pb.Choice, err error) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	// One node's odd request must not end the service for all of them.
	defer func() {
		if cause := recover(); cause != nil {
			s.nodes.complain("the policy panicked", s.node.id, fmt.Errorf("%v\n%s", cause, debug.Stack()))
			choices, err = nil, status.Errorf(codes.Internal, "the policy panicked: %v", cause)
		}
	}()
	s.node.changed = true
	err = events.Each(func(request []byte) { choices = append(choices, s.decide(request)) }, s.learn)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot read a batch: %v", err)
	}
	return choices, nil
}

// advance returns the policy's time for a time of this run.
func (s *session) advance(now time.Duration) time.Duration {
	if now+s.run.offset < s.node.now-maxJitter {
		s.run.offset = s.node.now - now
	}
	s.node.now = min(max(s.node.now, now+s.run.offset), pluginwire.MaxTime)
	return s.node.now
}

func (s *session) decide(request []byte) *pb.Choice {
	id, o, err := s.reader.Request(request)
	if err != nil {
		s.nodes.complain("a request is malformed", s.node.id, err)
		// With no action, the node decides at once instead of waiting.
		return &pb.Choice{DecisionId: id}
	}
	o.Now = s.advance(o.Now)
	choice := s.node.policy.Decide(o, s.node.rng)
	reply := pluginwire.WriteChoice(id, &choice, o.Candidates)
	if _, learns := s.node.policy.(scheduler.Learner); learns {
		s.run.notes.put(id, note{choice.Memo, choice.Action, reply.GetPeer()})
	}
	return reply
}

func (s *session) learn(outcome []byte) {
	learner, learns := s.node.policy.(scheduler.Learner)
	if !learns {
		return
	}
	o, err := s.reader.Outcome(outcome)
	if err != nil {
		s.nodes.complain("an outcome is malformed", s.node.id, err)
		return
	}
	own := o.Decisions[:0]
	for _, d := range o.Decisions {
		note, found := s.run.notes.take(d.ID)
		if !found {
			continue
		}
		// An answer that came too late was no more obeyed than a shadow's.
		if d.Memo = note.memo; s.run.shadow || !d.External {
			d.Obeyed = d.Action == note.action && d.Peer == note.peer
		}
		own = append(own, d)
	}
	if o.Decisions = own; len(own) == 0 {
		return
	}
	o.Now = s.advance(o.Now)
	for i := range own {
		own[i].At = min(own[i].At+s.run.offset, o.Now)
	}
	learner.Learn(o)
}

// note is what the policy answered to one decision.
type note struct {
	memo   scheduler.Memo
	action scheduler.Action
	peer   string
}

// generation is how many open decisions a run is sure to remember.
const generation = 8192

// notes holds open decisions by ID. Some never get an outcome, so when the young
// generation is full the old one is forgotten.
type notes struct{ young, old map[uint64]note }

func (t *notes) put(id uint64, n note) {
	if t.young == nil || len(t.young) >= generation {
		t.young, t.old = map[uint64]note{}, t.young
	}
	t.young[id] = n
}

func (t *notes) take(id uint64) (note, bool) {
	n, found := t.young[id]
	if !found {
		n, found = t.old[id]
	}
	delete(t.young, id)
	delete(t.old, id)
	return n, found
}
