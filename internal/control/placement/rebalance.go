package placement

import (
	"cmp"
	"slices"
)

// rebalance marks the instances that are to leave nodes below their low-water
// mark. It looks at every app and runs before the round has taken any memory,
// so all owners that see the same cluster choose the same victims. A target
// must stay above its own mark, which is why nothing ever moves back.
func (v *view) rebalance() {
	taken := map[*host]int64{}
	for _, h := range v.hosts {
		if h.short() && !h.Cordoned {
			v.relieve(h, taken)
		}
	}
}

func (v *view) relieve(h *host, taken map[*host]int64) {
	deficit := h.mark - h.free - h.releasing
	var movable []*member
	for _, m := range h.members {
		if m.State == StateMigrating {
			deficit -= m.memory
		}
		g := m.group
		if !m.ready() || m.memory == 0 || g.fn == nil || g.stable != nil || g.busy() || slices.ContainsFunc(g.members, (*member).old) {
			continue
		}
		// A twin that is not ready may be this instance's replacement from an
		// earlier round. Keep that move alive, and count on it unless it failed.
		switch {
		case g.has(StateStarting):
			m.evicted = true
			deficit -= m.memory
		case g.has(StateFailed):
			m.evicted = true
		default:
			movable = append(movable, m)
		}
	}
	slices.SortStableFunc(movable, func(a, b *member) int { return cmp.Compare(a.memory, b.memory) })

	for deficit > 0 && len(movable) > 0 {
		i := slices.IndexFunc(movable, func(m *member) bool { return m.memory >= deficit })
		if i < 0 {
			i = len(movable) - 1
		}
		m := movable[i]
		movable = slices.Delete(movable, i, i+1)
		if m.target = v.refuge(m, taken); m.target != nil {
			m.evicted = true
			taken[m.target] += m.need()
			deficit -= m.memory
		}
	}
}

// refuge returns the roomiest node that can take m and stay above its mark.
func (v *view) refuge(m *member, taken map[*host]int64) *host {
	used := map[*host]bool{}
	for _, twin := range m.group.members {
		used[twin.host], used[twin.target] = true, true
	}
	open := filter(v.hosts, func(h *host) bool {
		return h.free-h.mark > m.need() && h.free-h.mark-taken[h] > m.need() && (m.group.fn.shares() || !used[h]) && h.accepts(m.group.fn) && h.fitsGPU(m.group.fn, nil)
	})
	room := func(h *host) int64 { return h.free - taken[h] }
	return cmp.Or(roomiest(filter(open, func(h *host) bool { return !used[h] }), m.need(), room), roomiest(open, m.need(), room))
}

// need is the room that m takes elsewhere: having outgrown its declared memory
// here, it would do so there.
func (m *member) need() int64 { return max(m.memory, m.group.fn.Memory) }

func (g *group) has(state State) bool {
	return slices.ContainsFunc(g.members, func(m *member) bool { return m.State == state })
}
