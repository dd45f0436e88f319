package dispatch

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Tracker is called as each call arrives, from a client or a peer.
type Tracker func(r *http.Request, fromPeer bool) Track

// Track follows one call. Its methods are called on the call's goroutine,
// under no lock, and must not wait.
type Track interface {
	// Enter starts a phase, which the next Leave ends. Phases do not nest. It may set
	// headers for the next hop.
	Enter(phase Phase, next *proxy.Request)
	// Leave says what came of the phase, in a word, and names the peer of a forward.
	Leave(result string, failed bool, peer string)
	End(Record)
}

// Phase is a part of a call that takes time.
type Phase string

// The phases.
const (
	PhaseQueue   Phase = "queue"
	PhaseProbe   Phase = "probe"
	PhaseHold    Phase = "hold"
	PhaseForward Phase = "forward"
	PhaseRun     Phase = "run"
)

// Record is how a call ended at this node. What was never settled is empty.
type Record struct {
	ID, Function, Type, Tenant string
	// From is the peer that forwarded the call, and RanOn the node that ran it.
	From, RanOn string
	// Outcome is as in calls_total, or else invalid. For a peer's call it is accepted
	// or refused, and there is no Action.
	Action, Outcome string
	Status          int
	// Error is the slug of an answer that is the gateway's own.
	Error      string
	Deadline   time.Duration
	Background bool
}

// SetTracker sets the tracker. It must precede the first call. With none, a call
// pays one comparison at each phase.
func (d *Dispatcher) SetTracker(o Tracker) { d.tracker = o }

func (c *call) enter(phase Phase) {
	if c.track != nil {
		c.track.Enter(phase, c.request)
	}
}

func (c *call) leave(err error) {
	if c.track != nil {
		c.leaveWith(err, "")
	}
}

func (c *call) leaveWith(err error, peer string) {
	switch {
	case errors.Is(err, errAgain):
		c.track.Leave("again", false, peer)
	case err != nil && endingOf(err) == scheduler.Abandoned, err == nil && c.ending == scheduler.Abandoned:
		c.track.Leave("abandoned", false, peer)
	case err != nil || c.ending == scheduler.Failed:
		c.track.Leave("failed", true, peer)
	default:
		c.track.Leave("done", false, peer)
	}
}

// trackForward is forward as a phase.
func (c *call) trackForward(step *scheduler.Step) error {
	c.d.mu.Lock()
	name := step.Peer.Owner.(*peer).member.Name
	c.d.mu.Unlock()
	c.enter(PhaseForward)
	err := c.forward(step)
	c.leaveWith(err, name)
	return err
}

// record describes a call that has had its answer. Locked.
func (c *call) record(outcome string) Record {
	r := Record{
		ID: c.id, Function: c.terms.Name, RanOn: c.ranOn, Outcome: outcome, Status: c.status,
		Error: first(c.w.Header(), httperr.Header), Tenant: c.handling.Tenant, Background: c.handling.Background,
	}
	if c.request == nil {
		return r // The rest is from the value's last use.
	}
	taskType := c.state.Type
	if r.Deadline = c.state.Deadline; c.fromPeer {
		taskType, r.Deadline = c.offer.Type, c.offer.Deadline
		r.Tenant, r.Background = cmp.Or(c.offer.Tenant, tenant.Default), c.offer.Background
	} else if len(c.state.Decisions()) > 0 {
		r.Action = c.state.Action().String()
	}
	if taskType >= 0 && taskType < len(c.d.types) {
		r.Type = c.d.types[taskType].Name
	}
	return r
}

// endForwarded ends the track of a peer's call.
func (c *call) endForwarded(request *http.Request, peerID string) {
	if c.track == nil {
		return
	}
	c.d.mu.Lock()
	r := c.record("accepted")
	c.d.mu.Unlock()
	r.ID, r.From = first(request.Header, callIDHeader), c.d.Peers.nameOf(peerID)
	if c.reply.Refused {
		r.Outcome, r.Status = "refused", http.StatusServiceUnavailable
	}
	c.track.End(r)
}
