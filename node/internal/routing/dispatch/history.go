package dispatch

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// history keeps the latest calls that entered here, to explain them. Those that
// missed have a ring of their own, so that a flood of good ones does not push them out.
type history struct{ onTime, missed ring }

// entry is a call that has ended. Its slices keep their capacity for the next one.
type entry struct {
	id, function, ranOn        string
	taskType, status           int
	arrived, deadline, latency time.Duration
	reward                     float64
	outcome                    metrics.Outcome
	action                     scheduler.Action
	// ownPolicy is set if it was decided by its [Handling].
	ownPolicy bool
	decisions []scheduler.Decision
	views     []scheduler.View
}

func (e *entry) ended() time.Duration { return e.arrived + e.latency }

// ring grows to its size as calls come.
type ring struct {
	size    int
	entries []entry
	next    int
}

func newHistory(size int) history {
	missed := (size + 3) / 4
	return history{onTime: ring{size: size - missed}, missed: ring{size: missed}}
}

func (h *history) rings() []*ring { return []*ring{&h.onTime, &h.missed} }

// add files a finished call in place of the oldest.
func (h *history) add(c *call, o *scheduler.Outcome) {
	r := &h.missed
	if c.outcome == metrics.OnTime && h.onTime.size > 0 {
		r = &h.onTime
	}
	if r.size == 0 {
		return
	}
	if len(r.entries) < r.size {
		r.entries = append(r.entries, entry{})
	}
	e, views := &r.entries[r.next], c.state.Views()
	r.next = (r.next + 1) % r.size
	*e = entry{
		id: c.id, function: c.terms.Name, ranOn: c.ranOn, taskType: c.state.Type, status: c.status,
		arrived: c.arrived, deadline: c.state.Deadline, latency: o.Latency, reward: o.Reward,
		outcome: c.outcome, action: c.state.Action(), ownPolicy: c.handling.Policy != nil,
		decisions: append(e.decisions[:0], o.Decisions...), views: slices.Grow(e.views[:0], len(views))[:len(views)],
	}
	for i, view := range views {
		view.State, view.Places = append(e.views[i].State[:0], view.State...), append(e.views[i].Places[:0], view.Places...)
		e.views[i] = view
	}
}

// back returns the entry that ended nth last, counting from 1.
func (r *ring) back(n int) *entry { return &r.entries[(r.next-n+r.size)%r.size] }

// newest yields up to limit entries, the last to end first.
func (r *ring) newest(limit int) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for n := 1; n <= min(limit, len(r.entries)); n++ {
			if !yield(r.back(n)) {
				return
			}
		}
	}
}

// Calls lists the calls that ended last, up to limit, the latest to arrive first. It
// reads little more of the history than it returns, so it can be asked every second.
func (d *Dispatcher) Calls(limit int, missedOnly bool) []adminapi.Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	var found []*entry
	for _, r := range d.history.rings() {
		for e := range r.newest(limit) {
			if !missedOnly || e.outcome != metrics.OnTime {
				found = append(found, e)
			}
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(b.ended(), a.ended()) })
	found = found[:min(limit, len(found))]
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(b.arrived, a.arrived) })
	list := make([]adminapi.Call, len(found))
	for i, e := range found {
		list[i] = d.summarise(e)
	}
	return list
}

// Explain returns the latest call with this ID, with its decisions.
func (d *Dispatcher) Explain(id string) (adminapi.Call, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var found *entry
	for _, r := range d.history.rings() {
		for e := range r.newest(r.size) {
			if e.id == id && (found == nil || e.arrived > found.arrived) {
				found = e
			}
		}
	}
	if found == nil {
		return adminapi.Call{}, false
	}
	told := d.summarise(found)
	for i := range found.decisions {
		told.Decisions = append(told.Decisions, d.explainDecision(found, &found.decisions[i], &found.views[i]))
	}
	return told, true
}

func (d *Dispatcher) summarise(e *entry) adminapi.Call {
	told := adminapi.Call{
		ID: e.id, Time: time.Now().Add(e.arrived - d.now()), Function: e.function, Type: d.types[e.taskType].Name,
		DeadlineMS: adminapi.MS(e.deadline), LatencyMS: adminapi.MS(e.latency),
		Outcome: e.outcome.String(), Status: e.status, Reward: e.reward, Node: e.ranOn,
	}
	if len(e.decisions) > 0 {
		told.Action = e.action.String()
	}
	return told
}

func (d *Dispatcher) explainDecision(e *entry, decision *scheduler.Decision, view *scheduler.View) adminapi.Decision {
	told := adminapi.Decision{
		ID: decision.ID, AtMS: adminapi.MS(decision.At - e.arrived), LeftMS: adminapi.MS(view.Left),
		By: "policy", State: slices.Clone(view.State), Action: decision.Action.String(),
		Peer: d.nameOf(decision.Peer), Obeyed: decision.Obeyed, Result: decision.Result.String(),
	}
	if view.Places[0].Usable {
		told.Limit = &adminapi.Limit{Calls: view.Limit.Calls, SetBy: view.Limit.Cause.String()}
	}
	if decision.External && !e.ownPolicy {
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
