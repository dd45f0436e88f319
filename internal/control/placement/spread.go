package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A function's instances spread over nodes first, so that losing one costs the least.
// Then they share them, in proportion to their cores.

// fullBelow is the idle cores below which a node has none to give another instance.
const fullBelow = 0.5

// crowding is 0 for a node that has none of the function's instances.
func (h *host) crowding(present int) float64 {
	if present == 0 {
		return 0
	}
	return float64(present+1) / max(h.Cores, 1)
}

// census counts the instances of the current revision that each node is to keep.
func (g *group) census() map[*host]int {
	present := map[*host]int{}
	for _, m := range g.members {
		if !m.going && !m.old() {
			present[m.host]++
		}
	}
	return present
}

// spread chooses among the best of the open nodes that have room: for a canary those of
// the stable revision, then those without the function, then those with cores to spare,
// and then the least crowded.
func (q *request) spread(open []*host, present map[*host]int) *host {
	g := q.group
	// An instance that replaces another needs no more cores.
	full := func(h *host) bool { return present[h] > 0 && q.cause == "" && h.IdleCores < fullBelow }
	tight := func(h *host) bool { return h.free-h.mark <= q.memory }
	order := func(a, b *host) int {
		return cmp.Or(
			trueFirst(!g.astray(a), !g.astray(b)), trueFirst(!tight(a), !tight(b)), trueFirst(!full(a), !full(b)),
			cmp.Compare(a.crowding(present[a]), b.crowding(present[b])),
		)
	}
	for len(open) > 0 {
		best := slices.MinFunc(open, order)
		if h := q.chooseByGPU(filter(open, func(h *host) bool { return order(h, best) == 0 })); h != nil {
			return h
		}
		open = filter(open, func(h *host) bool { return order(h, best) > 0 })
	}
	return nil
}

// sortBySpread puts first the members that add most to the spread of those beside them.
// Those on nodes that are drained or short of memory come last. Otherwise it keeps their order.
func sortBySpread(members, beside []*member) {
	present, crowding := map[*host]int{}, map[*member]float64{}
	for _, m := range slices.Concat(beside, members) {
		crowding[m] = m.host.crowding(present[m.host])
		present[m.host]++
	}
	slices.SortStableFunc(members, func(a, b *member) int {
		return cmp.Or(
			trueFirst(!a.host.Cordoned, !b.host.Cordoned), trueFirst(!a.host.short(), !b.host.short()),
			trueFirst(!a.group.astray(a.host), !b.group.astray(b.host)), trueFirst(crowding[a] == 0, crowding[b] == 0),
			trueFirst(a.ready(), b.ready()), trueFirst(a.State != StateFailed, b.State != StateFailed),
			cmp.Compare(crowding[a], crowding[b]),
		)
	})
}

// respread starts an instance on a node that has none while another has several, as after
// a node has joined, or for a canary that is astray. One of those is then surplus.
func (r *round) respread(g *group) {
	need, cause, present := g.toSpread(), "%v has none, and another node has several", g.census()
	lost := slices.ContainsFunc(g.members, func(m *member) bool { return g.astray(m.host) })
	if lost {
		need, cause = max(need, g.fn.Memory), "%v has an instance to compare the canary with"
	}
	if need < 0 {
		return
	}
	open := filter(r.eligible(g.fn), func(h *host) bool { return (present[h] == 0 || lost && g.fn.shares()) && !g.astray(h) })
	if h := roomiest(open, need, func(h *host) int64 { return r.leftFor(g, h) }); h != nil {
		r.requests = append(r.requests, &request{group: g, count: 1, memory: need, only: h, cause: fmt.Sprintf(cause, h)})
	}
}

// toSpread is the room that one of the group's instances needs elsewhere, or -1 if none
// shares a node.
func (g *group) toSpread() int64 {
	need := int64(-1)
	if g.fn != nil && len(g.census()) < len(g.members) {
		for _, m := range g.members {
			need = max(need, m.need())
		}
	}
	return need
}

// leftFor is the node's room once the functions before g have spread to it. Owners that
// all went for the same room would overfill it, and then take their instances back.
func (v *view) leftFor(g *group, h *host) int64 {
	room := h.free - h.mark
	for _, key := range slices.SortedFunc(maps.Keys(v.groups), groupKey.compare) {
		other := v.groups[key]
		if key == g.groupKey || room <= 0 {
			break
		}
		if need := other.toSpread(); need >= 0 && need < room && other.census()[h] == 0 && h.accepts(other.fn) {
			room -= need
		}
	}
	return room
}

func (k groupKey) compare(other groupKey) int {
	return cmp.Or(cmp.Compare(k.app, other.app), cmp.Compare(k.function, other.function))
}

// astray reports whether the group is a canary, and the node lacks the stable revision.
// It would get every call there.
func (g *group) astray(h *host) bool {
	return g.stable != nil && !slices.ContainsFunc(g.stable.members, func(m *member) bool { return m.host == h && !m.going && m.State != StateCold })
}
