package placement

import (
	"cmp"
	"fmt"
	"slices"
)

// request asks for nodes for some instances of one function.
type request struct {
	group  *group
	count  int
	batch  int // how many of count may start in this round; 0 means all
	memory int64
	cold   bool
	moving *member   // migrate this instance rather than run a new one
	old    []*member // by worth; their nodes are tried first
	only   *host     // for relief or spreading, which is dropped if this node has filled up
	// cause is why an instance is being replaced; reason serves when none is.
	cause, reason string
}

// placeRequests serves the largest first. Updates go before the rest so that
// nothing takes the room made for them, and placeholders last because they must
// fit into what is left.
func (r *round) placeRequests() {
	slices.SortStableFunc(r.requests, func(a, b *request) int {
		return cmp.Or(
			trueFirst(!a.cold, !b.cold),
			trueFirst(a.only != nil, b.only != nil),
			trueFirst(len(a.old) > 0, len(b.old) > 0),
			trueFirst(a.group.fn.needsGPU(), b.group.fn.needsGPU()),
			cmp.Compare(b.group.fn.GPUMemory, a.group.fn.GPUMemory),
			cmp.Compare(b.memory, a.memory),
		)
	})
	started := map[*group][]*host{}
	for _, q := range r.requests {
		if h := q.only; h == nil {
			r.place(q, started[q.group])
		} else if h.free-h.mark > q.memory && h.fitsGPU(q.group.fn, nil) {
			r.start(q, h)
			started[q.group] = append(started[q.group], h)
		}
	}
}

func (r *round) start(q *request, on *host) {
	if q.cold {
		on.promised += q.memory
	} else {
		on.free -= q.memory
		takeGPU(on.gpus, q.group.fn.GPUMemory)
	}
	if q.moving != nil {
		r.migrate(q.moving, on, q.cause)
	} else {
		r.run(q.group.fn, on, q.cold, cmp.Or(q.cause, q.reason))
	}
}

// place starts as much of a request as fits, and reports the rest as pending.
func (r *round) place(q *request, started []*host) {
	g := q.group
	eligible := r.eligible(g.fn)
	if len(eligible) == 0 {
		r.hold(g, q.count, q.explain(r.whyNoNode(g.fn)))
		return
	}

	present := g.census()
	for _, h := range started {
		present[h]++
	}
	count, candidates, open := q.count, eligible, eligible
	alone := q.cold || !g.fn.shares()
	if alone {
		candidates, open = q.vacant(eligible, started)
		if excess := count - len(candidates); excess > 0 {
			r.hold(g, excess, q.explain(fmt.Sprintf("more replicas (%d) than eligible nodes (%d): %s", g.fn.wanted(), len(eligible), q.whyAlone())))
			count -= excess
		}
	}
	for placed := range min(count, cmp.Or(q.batch, count)) {
		h := q.spread(open, present)
		if h == nil {
			// An update that has started anything frees memory as it goes.
			if placed == 0 || q.batch == 0 {
				r.noRoom(q, count-placed, candidates, placed == 0)
			}
			return
		}
		r.start(q, h)
		if present[h]++; alone {
			isChosen := func(other *host) bool { return other == h }
			open, candidates = slices.DeleteFunc(open, isChosen), slices.DeleteFunc(candidates, isChosen)
		}
	}
}

// vacant returns the nodes that lack the current revision, for an instance that cannot
// share one. They are not open for now if that is leaving, or if a new one would be the third.
func (q *request) vacant(eligible, started []*host) (vacant, open []*host) {
	taken, blocked, held := map[*host]bool{}, map[*host]bool{}, map[*host]int{}
	for _, h := range started {
		taken[h] = true
	}
	for _, m := range q.group.members {
		stranded := m.State == StateCold && m.departure() != ""
		held[m.host]++
		taken[m.host] = taken[m.host] || !m.old() && !m.going && !stranded
		blocked[m.host] = blocked[m.host] || !m.old() || held[m.host] > 1
	}
	vacant = filter(eligible, func(h *host) bool { return !taken[h] })
	return vacant, filter(vacant, func(h *host) bool { return !blocked[h] })
}

func (q *request) whyAlone() string {
	if q.group.fn.GPUMemory > 0 {
		return "a node runs one instance of a function that uses a GPU"
	}
	return "no other node could take it"
}

// choose prefers the node of an old instance, then one that stays above its
// low-water mark, then any where the instance fits.
func (q *request) choose(open []*host) *host {
	aboveMark := func(h *host) bool { return h.free-h.mark > q.memory }
	for _, m := range slices.Backward(q.old) {
		if aboveMark(m.host) && slices.Contains(open, m.host) {
			return m.host
		}
	}
	if q.cold {
		// Placeholders take no memory, so worst fit alone would pile them up.
		if h := roomiest(open, q.memory, func(h *host) int64 { return h.free - h.mark - h.promised }); h != nil {
			return h
		}
	}
	h := roomiest(open, q.memory, func(h *host) int64 {
		if aboveMark(h) {
			return h.free
		}
		return 0
	})
	if h != nil {
		return h
	}
	return roomiest(open, q.memory, func(h *host) int64 { return h.free })
}

// noRoom handles count instances that fit on none of the candidates.
func (r *round) noRoom(q *request, count int, candidates []*host, mayReplace bool) {
	g := q.group
	for _, h := range candidates {
		if h.free+h.releasing > q.memory && h.fitsGPU(g.fn, (*member).leaving) {
			r.wait(g, count, h)
			return
		}
	}
	reason := q.shortage(candidates)
	if mayReplace && q.moving == nil && len(q.old) > 0 {
		if i := slices.IndexFunc(g.members, func(m *member) bool { return m.going }); i >= 0 {
			r.wait(g, count, g.members[i].host)
			return
		}
		freed, last := r.makeRoom(q, candidates)
		if freed != nil {
			r.wait(g, count, freed.host)
			return
		}
		if last {
			reason += "; stopping the old instance first would leave none serving"
		}
	}
	r.hold(g, count, q.explain(reason))
}

// shortage says what the best of the candidates lacks.
func (q *request) shortage(candidates []*host) string {
	f := q.group.fn
	equipped := filter(candidates, func(h *host) bool { return h.fitsGPU(f, nil) })
	if len(equipped) == 0 {
		return fmt.Sprintf("needs %s on a GPU but the roomiest eligible one has %s free", size(f.GPUMemory), size(mostOnGPU(candidates)))
	}
	most := slices.MaxFunc(equipped, func(a, b *host) int { return cmp.Compare(a.free, b.free) })
	reason := fmt.Sprintf("needs %s but the roomiest eligible node has %s free", size(q.memory), size(most.free))
	if most.free == q.memory {
		reason += ", and a node must have some to spare"
	}
	return reason
}

func (q *request) explain(obstacle string) string {
	if q.cause == "" {
		return obstacle
	}
	return fmt.Sprintf("%s (%s)", obstacle, q.cause)
}
