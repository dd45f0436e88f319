package placement

import (
	"cmp"
	"fmt"
	"slices"
)

// rollShare sets the pace of an update: once one new instance has proved
// itself, a quarter of the wanted replicas start at a time.
const rollShare = 4

// planStateless sorts a function's instances into those that can stay and those
// that are outgoing, starts what is missing, and lets an outgoing one go only
// when it is no longer needed. Updates, drains and relief are all that one move.
func (r *round) planStateless(g *group) {
	f := g.fn
	staying, outgoing := r.triage(g)
	staying, spare := r.trim(g, staying)
	if f.Cold && r.planCold(g, staying, outgoing) {
		return
	}
	outgoing = r.retire(g, slices.Concat(staying, spare), outgoing)
	for _, m := range staying {
		if m.State == StateCold {
			r.wake(m)
		}
	}
	r.grow(g, staying, outgoing)
	if len(g.members) == f.wanted() && len(filter(staying, (*member).ready)) == f.wanted() {
		r.respread(g)
	}
}

// trim kills the surplus, from crowded nodes first. It spares ready instances for as long
// as those that stay are not ready in their place.
func (r *round) trim(g *group, all []*member) (staying, spare []*member) {
	wanted := g.fn.wanted()
	if len(all) <= wanted {
		return all, nil
	}
	sortBySpread(all, nil)
	staying = all[:wanted]
	unready := wanted - len(filter(staying, (*member).ready))
	for _, m := range all[wanted:] {
		if m.ready() && len(spare) < unready {
			spare = append(spare, m)
		} else {
			r.kill(m, fmt.Sprintf("surplus: %d wanted", wanted))
		}
	}
	return staying, spare
}

// departure says why an instance cannot stay, or is empty if it can.
func (m *member) departure() string {
	f := m.group.fn
	switch {
	case m.old():
		return fmt.Sprintf("revision %q replaces %q", f.Revision, m.Revision)
	case !m.host.accepts(f):
		return m.host.refusal()
	case m.lostGPU():
		return fmt.Sprintf("GPU %q of %v no longer works", m.GPU, m.host)
	case m.State == StateCold && (m.host.free <= f.Memory || !m.host.fitsGPU(f, nil)):
		return fmt.Sprintf("%v has no room to start the placeholder", m.host)
	case m.evicted && (f.Stateful || !f.Cold):
		return fmt.Sprintf("%v is short of memory", m.host)
	}
	return ""
}

// byWorth puts the instances most worth keeping first.
func byWorth(a, b *member) int {
	states := []State{StateReady, StateStarting, StateCold, StateFailed}
	return cmp.Or(
		slices.Index(states, a.State)-slices.Index(states, b.State),
		trueFirst(!a.host.Cordoned, !b.host.Cordoned),
		trueFirst(!a.host.short(), !b.host.short()),
		trueFirst(a.GPU != "", b.GPU != ""),
		cmp.Compare(b.InFlight, a.InFlight),
		cmp.Compare(b.Age, a.Age),
	)
}

// triage kills what is of no use whatever else happens, and returns the rest,
// each list by worth.
func (r *round) triage(g *group) (staying, outgoing []*member) {
	live := g.live()
	if len(live) == 0 {
		return nil, nil
	}
	// An instance of the revision that has served longest may only be
	// restarting, and is the way back if the new revision is broken.
	senior := slices.MinFunc(live, func(a, b *member) int {
		return cmp.Or(trueFirst(a.serving(), b.serving()), cmp.Compare(b.Age, a.Age))
	})
	slices.SortStableFunc(live, byWorth)
	type slot struct {
		host *host
		old  bool
	}
	filled := map[slot]bool{}
	proven := slices.ContainsFunc(live, func(m *member) bool { return !m.old() && m.serving() })
	for _, m := range live {
		why := m.departure()
		switch {
		case m.old() && !m.serving() && m.Revision != senior.Revision:
			r.kill(m, fmt.Sprintf("revision %q was abandoned and is not serving", m.Revision))
		case m.old() && m.Revision == g.fn.Withdrawn && proven:
			r.kill(m, fmt.Sprintf("revision %q was taken back", m.Revision))
		case filled[slot{m.host, m.old()}] && !m.old() && (!g.fn.shares() || m.State == StateCold):
			r.kill(m, fmt.Sprintf("%v has another instance of the function", m.host))
		case why == "":
			staying = append(staying, m)
		case m.State == StateFailed && !m.host.accepts(g.fn), m.lostGPU():
			r.kill(m, why)
		default:
			outgoing = append(outgoing, m)
		}
		if !m.going {
			filled[slot{m.host, m.old()}] = true
		}
	}
	return staying, outgoing
}

// planCold keeps one placeholder. It reports false if the revision has yet to
// prove itself, which takes one warm instance.
func (r *round) planCold(g *group, staying, outgoing []*member) bool {
	if len(staying) > 0 {
		m := staying[0]
		if !m.serving() {
			return false
		}
		for _, out := range outgoing {
			r.kill(out, out.departure())
		}
		if m.ready() && m.InFlight == 0 {
			r.sleep(m, "the function is idle")
		}
		return true
	}
	proven := slices.ContainsFunc(outgoing, func(m *member) bool { return !m.old() && m.serving() })
	if !proven && slices.ContainsFunc(outgoing, (*member).old) {
		return false
	}
	q := &request{group: g, count: 1, memory: g.fn.Memory, cold: true, reason: "a placeholder starts the function on its first call"}
	if kept := r.retire(g, nil, outgoing); len(kept) > 0 {
		q.cause = kept[0].departure()
	}
	r.requests = append(r.requests, q)
	return true
}

// retire kills the outgoing instances that the function can do without, and
// returns the others. Those beside ready new ones go first.
func (r *round) retire(g *group, staying, outgoing []*member) (kept []*member) {
	ready := filter(staying, (*member).ready)
	sortBySpread(outgoing, ready)
	slices.SortStableFunc(outgoing, func(a, b *member) int {
		return cmp.Or(trueFirst(a.ready(), b.ready()), trueFirst(a.serving(), b.serving()))
	})
	for _, m := range outgoing {
		doubled := !g.fn.shares() && slices.ContainsFunc(slices.Concat(ready, kept), func(other *member) bool { return other.host == m.host })
		if doubled || len(ready)+len(kept) >= g.fn.wanted() || len(ready) > 0 && !m.ready() {
			r.kill(m, m.departure())
		} else {
			kept = append(kept, m)
		}
	}
	return kept
}

// grow asks for the instances that are missing, at an update's pace if old ones
// are serving.
func (r *round) grow(g *group, staying, outgoing []*member) {
	f := g.fn
	missing := f.wanted() - len(staying)
	old := filter(outgoing, (*member).old)
	if i := slices.IndexFunc(staying, func(m *member) bool { return m.State == StateFailed }); i >= 0 && slices.ContainsFunc(old, (*member).serving) {
		r.hold(g, f.wanted()-len(filter(staying, (*member).ready)),
			fmt.Sprintf("the update is halted: revision %q fails on %v, and the old instances keep serving", f.Revision, staying[i].host))
		return
	}

	var cause string
	for _, m := range outgoing {
		if m.evicted && !f.Cold && m.host.accepts(f) {
			if missing > 0 && m.target != nil {
				r.requests = append(r.requests, &request{group: g, count: 1, memory: m.need(), only: m.target, cause: m.departure()})
			}
			missing--
		} else if cause == "" {
			cause = m.departure()
		}
	}
	if missing <= 0 {
		return
	}
	q := &request{
		group: g, count: missing, memory: f.Memory, old: old, cause: cause,
		reason: fmt.Sprintf("%d wanted, %d present", f.wanted(), len(staying)),
	}
	if serving := len(filter(old, (*member).ready)); serving > 0 {
		switch {
		case len(filter(staying, (*member).ready)) < len(staying):
			return
		case len(staying) == 0:
			q.batch = 1
		default:
			// Instances that replace nothing need not wait their turn.
			q.batch = max(1, f.wanted()/rollShare, missing-serving)
		}
	}
	r.requests = append(r.requests, q)
}

// makeRoom is an update's last resort when the new revision fits nowhere: it
// gives up one old instance, if the new one then fits and the function stays
// reachable. The next round starts the new one. It reports the instance that
// it gave up, and otherwise whether one was spared for being the last.
func (r *round) makeRoom(q *request, open []*host) (freed *member, last bool) {
	f := q.group.fn
	live := q.group.live()
	if slices.ContainsFunc(live, func(m *member) bool { return !m.old() && !m.serving() }) {
		return nil, false
	}
	ready := len(filter(live, (*member).ready))
	for _, m := range slices.Backward(q.old) {
		if m.host.free+m.memory <= q.memory || !slices.Contains(open, m.host) || !m.host.fitsGPU(f, func(other *member) bool { return other == m }) {
			continue
		}
		reason := fmt.Sprintf("revision %q fits only in this instance's place", f.Revision)
		switch {
		case !m.ready() || ready > 1:
			r.kill(m, reason)
		case f.Cold && m.InFlight == 0:
			r.sleep(m, reason)
		default:
			last = true
			continue
		}
		return m, false
	}
	return nil, last
}
