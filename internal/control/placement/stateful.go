package placement

import (
	"cmp"
	"fmt"
	"slices"
)

// planStateful keeps one instance, and changes it only by migration for as long
// as it has state to hand over.
func (r *round) planStateful(g *group) {
	f, live := g.fn, g.live()
	if f.wanted() == 0 {
		r.killAll(live, "no instance is wanted; its state is lost")
		return
	}
	if f.wanted() > 1 {
		r.hold(g, f.wanted()-1, "a stateful function runs as one instance")
	}
	if len(live) > 1 {
		// Only a ready process holds state, so that counts before age.
		slices.SortStableFunc(live, func(a, b *member) int {
			return cmp.Or(trueFirst(a.ready(), b.ready()), cmp.Compare(b.Age, a.Age))
		})
		r.killAll(live[1:], fmt.Sprintf("a stateful function runs as one instance, and the one on %v is kept; this one's state is lost", live[0].host))
		return
	}
	if i := slices.IndexFunc(g.members, func(m *member) bool { return m.going }); i >= 0 {
		if len(live) == 0 {
			r.wait(g, 1, g.members[i].host)
		}
		return
	}
	if len(live) == 0 {
		r.requests = append(r.requests, &request{group: g, count: 1, memory: f.Memory, reason: "1 wanted, 0 present; it starts without state"})
		return
	}

	m := live[0]
	switch why := m.departure(); {
	case why == "" && m.State == StateCold:
		r.wake(m)
	case why == "" || m.State == StateStarting:
	case !m.ready():
		r.kill(m, why+", and the instance has no running process to hand over state")
	case m.old():
		r.requests = append(r.requests, &request{group: g, count: 1, memory: f.Memory, moving: m, old: live, cause: why})
	case m.host.accepts(f):
		r.requests = append(r.requests, &request{group: g, count: 1, memory: m.need(), moving: m, only: m.target, cause: why})
	default:
		r.requests = append(r.requests, &request{group: g, count: 1, memory: m.need(), moving: m, cause: why})
	}
}
