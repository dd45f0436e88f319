package dispatch

import (
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/node/internal/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Trace is how a call has fared, up to the head of its reply.
type Trace struct {
	CallID string
	// Total counts from the call's arrival. Scheduling is the part of it before the
	// last decision, and Probing the part of that spent waiting for peers' answers.
	Total, Scheduling, Probing time.Duration
	// Execution is the function's own time, wherever it ran.
	Execution time.Duration
	// Peer is the node that took the call, if not this one. It held it for PeerTotal.
	Peer      *discovery.Member
	PeerTotal time.Duration
	// Rejected is set if the call was turned away, for Reason.
	Rejected bool
	Reason   scheduler.Reason
	// LinkBroke is set if it was lost on its way to or from a peer.
	LinkBroke bool
}

// notes are what a call's steps leave for its trace and its record.
type notes struct {
	probing, peerRun time.Duration
	peer             *discovery.Member
	reason           scheduler.Reason
	ownPolicy        bool
}

// noteForward takes the peer that answered, and its [localTiming]. Locked.
func (c *call) noteForward(p *peer, timing string) {
	_, ms, _ := strings.Cut(timing, "run;dur=")
	run, _ := time.ParseDuration(ms + "ms") // A peer's error has none.
	c.handling.notes.peer, c.handling.notes.peerRun = new(p.member), max(0, run)
}

func (d *Dispatcher) trace(c *call) *Trace {
	now, n := d.now(), &c.handling.notes
	t := &Trace{
		CallID: c.id, Total: now - c.arrived, Probing: n.probing, Peer: n.peer,
		Rejected: c.outcome == metrics.Rejected, Reason: n.reason,
	}
	if c.request == nil || len(c.state.Decisions()) == 0 {
		return t // Any decisions are those of the value's last use.
	}
	last := c.state.Decisions()[len(c.state.Decisions())-1]
	t.Scheduling = last.At - c.arrived
	switch {
	case n.peer != nil:
		t.Execution, t.PeerTotal = n.peerRun, c.reply.Held
	case c.ranOn != "":
		t.Execution = now - c.sent
	default:
		for _, decision := range c.state.Decisions() {
			t.LinkBroke = t.LinkBroke || decision.Result == scheduler.Broken
		}
	}
	return t
}
