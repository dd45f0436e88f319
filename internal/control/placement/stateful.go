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
		r.killAll(live, "no instance is wanted")
		return
	}
	if f.wanted() > 1 {
		r.hold(g, f.wanted()-1, "a stateful function runs as one instance")
	}
	if len(live) > 1 {
		// One that is not ready may be unable to reach the state.
		slices.SortStableFunc(live, func(a, b *member) int {
			return cmp.Or(trueFirst(a.ready(), b.ready()), cmp.Compare(b.Epoch, a.Epoch), cmp.Compare(b.Age, a.Age))
		})
		r.killAll(live[1:], fmt.Sprintf("a stateful function runs as one instance, and the one on %v is kept", live[0].host))
		return
	}
	if i := slices.IndexFunc(g.members, func(m *member) bool { return m.going }); i >= 0 {
		if len(live) == 0 {
			r.wait(g, 1, g.members[i].host)
		}
		return
	}
	if len(live) == 0 {
		r.requests = append(r.requests, &request{group: g, count: 1, memory: f.Memory, reason: "1 wanted, 0 present"})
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
