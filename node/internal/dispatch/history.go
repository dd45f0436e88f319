package dispatch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// history keeps the latest calls, to explain them. Those that missed have a
// ring of their own, so that a flood of good ones does not push them out.
type history struct {
	onTime, missed ring
	// observer, if set, follows every call. It never changes, so it needs no lock.
	observer Observer
}

type ring struct {
	calls []*call
	next  int
}

func newHistory(size int) history {
	missed := (size + 3) / 4
	return history{onTime: ring{calls: make([]*call, size-missed)}, missed: ring{calls: make([]*call, missed)}}
}

// add files a finished call, and returns the one that it has no room for, if any.
func (h *history) add(c *call) *call {
	// Whatever these hold must not live as long as the record.
	c.handling.notes.ownPolicy = c.handling.Policy != nil
	c.handling.Policy, c.handling.Answer = nil, nil
	r := &h.missed
	if c.outcome == metrics.OnTime && len(h.onTime.calls) > 0 {
		r = &h.onTime
	}
	if len(r.calls) == 0 {
		return c
	}
	c, r.calls[r.next] = r.calls[r.next], c
	r.next = (r.next + 1) % len(r.calls)
	return c
}

// latest returns the calls that match, newest first.
func (h *history) latest(match func(*call) bool) []*call {
	found := slices.DeleteFunc(slices.Concat(h.onTime.calls, h.missed.calls), func(c *call) bool { return c == nil || !match(c) })
	slices.SortFunc(found, func(a, b *call) int { return cmp.Compare(b.arrived, a.arrived) })
	return found
}

// Calls lists up to limit of the latest calls that entered here, newest first.
func (d *Dispatcher) Calls(limit int, missedOnly bool) []adminapi.Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := d.history.latest(func(c *call) bool { return !missedOnly || c.outcome != metrics.OnTime })
	list := make([]adminapi.Call, min(limit, len(found)))
	for i := range list {
		list[i] = d.summarise(found[i])
	}
	return list
}

// Explain returns the latest call with this ID, with its decisions.
func (d *Dispatcher) Explain(id string) (adminapi.Call, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := d.history.latest(func(c *call) bool { return c.id == id })
	if len(found) == 0 {
		return adminapi.Call{}, false
	}
	c := found[0]
	told := d.summarise(c)
	for i, decision := range c.state.Decisions() {
		told.Decisions = append(told.Decisions, d.explainDecision(c, &decision, &c.state.Views()[i]))
	}
	return told, true
}

func (d *Dispatcher) summarise(c *call) adminapi.Call {
	told := adminapi.Call{
		ID: c.id, Time: time.Now().Add(c.arrived - d.now()), Function: c.terms.Name, Type: d.types[c.state.Type].Name,
		DeadlineMS: adminapi.MS(c.state.Deadline), LatencyMS: adminapi.MS(c.latency),
		Outcome: c.outcome.String(), Status: c.status, Reward: c.reward, Node: c.ranOn,
	}
	if len(c.state.Decisions()) > 0 {
		told.Action = c.state.Action().String()
	}
	return told
}

func (d *Dispatcher) explainDecision(c *call, decision *scheduler.Decision, view *scheduler.View) adminapi.Decision {
	told := adminapi.Decision{
		ID: decision.ID, AtMS: adminapi.MS(decision.At - c.arrived), LeftMS: adminapi.MS(view.Left),
		By: "policy", State: slices.Clone(view.State), Action: decision.Action.String(),
		Peer: d.nameOf(decision.Peer), Obeyed: decision.Obeyed, Result: decision.Result.String(),
	}
	if decision.External && !c.handling.notes.ownPolicy {
		told.By = "plug-in"
	}
	for _, p := range view.Places {
		place := adminapi.Place{
			ID: p.ID, Name: d.nameOf(p.ID), Usable: p.Usable,
			Slots: int(p.Slots), Running: int(p.Running), Queued: int(p.Queued), Price: float64(p.Price),
			AgeMS: adminapi.MS(p.Age), RTTMS: adminapi.MS(p.RTT), RunMS: adminapi.MS(p.Run), BacklogMS: adminapi.MS(p.Backlog),
		}
		if score := float64(p.Score); !math.IsNaN(score) && !math.IsInf(score, 0) {
			place.Score = &score
		}
		told.Places = append(told.Places, place)
	}
	return told
}

// nameOf returns a node's name, or its ID once it has left. Locked.
func (d *Dispatcher) nameOf(id string) string {
	if p := d.peers[id]; p != nil {
		return p.member.Name
	}
	if id == d.id {
		return d.config.Name
	}
	return id
}
