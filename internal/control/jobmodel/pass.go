package jobmodel

import (
	"cmp"
	"slices"
)

func (s *state) reserves() bool { return s.cfg.Reservations && s.cfg.Scheduler != SRTF }

// pass schedules on node n, and reports whether the node should look again soon.
func (s *state) pass(n int32) (active bool) {
	node := &s.nodes[n]
	multiple := !s.live && (s.cfg.AssignMultiple || s.cfg.Scheduler == SRTF)
	gapEnd := int64(none)
	if j := node.reservedBy; j != none {
		if job := &s.jobs[j]; !job.queued() || job.next().Kind != node.reservedFor {
			node.reservedBy = none
		} else if o, ok := s.offer(n, j); ok {
			s.grant(n, j, o)
			if node.reservedBy = none; !multiple {
				return true
			}
		} else if s.cfg.FillGaps && s.sim != nil {
			gapEnd = s.gapEnd(n, job.next().Resources)
		} else {
			return false
		}
	}
	for s.walk(n, gapEnd) {
		if !multiple {
			return true
		}
	}
	return node.unlaunched > 0
}

// walk grants node n to the first job in the queue that gets an offer, unless a
// job ahead of it reserves the node. If the node is reserved already, only a task
// that ends by gapEnd may use it.
func (s *state) walk(n int32, gapEnd int64) (granted bool) {
	node := &s.nodes[n]
	inGap := node.reservedBy != none
	for _, j := range s.queue {
		job := &s.jobs[j]
		class := job.next()
		if job.phase == masterGranted || inGap && (j == node.reservedBy || class.Kind == Master && !s.cfg.MastersFillGaps) {
			continue
		}
		o, ok := s.offer(n, j)
		switch {
		case ok && !inGap:
			s.grant(n, j, o)
			return true
		case ok && s.now+o.Runtime+s.cfg.NodeBeat <= gapEnd:
			s.record.GapFills++
			s.grant(n, j, o)
			return true
		case !inGap && s.reserves() && !job.barred(n) && s.cfg.Nodes[n].Holds(class.Resources):
			node.reservedBy, node.reservedFor = j, class.Kind
			if s.record != nil {
				s.record.Reservations++
			}
			return false
		}
	}
	return false
}

// gapEnd is when enough containers will have left node n for need to fit.
func (s *state) gapEnd(n int32, need Resources) int64 {
	var held []container
	for _, c := range s.containers {
		if !c.holding || c.node != n {
			continue
		}
		if c.isMaster {
			c.end = s.peek.limit(c.job)
		}
		held = append(held, c)
	}
	slices.SortFunc(held, func(a, b container) int { return cmp.Compare(a.end, b.end) })
	free := s.nodes[n].free
	for _, c := range held {
		if free = free.plus(c.Resources); free.Holds(need) {
			return c.end
		}
	}
	return endOfTime
}
