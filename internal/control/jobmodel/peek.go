package jobmodel

import (
	"errors"
	"fmt"
)

// peeker is what the latest regular look-ahead foretold.
type peeker struct {
	// limits holds, by job, when its last container finished; endOfTime if the job did not end.
	limits   []int64
	timeline timeline
	changed  bool
	// noticed holds the jobs whose coming end has caused a peek since the last arrival.
	noticed map[int32]bool
	// stopped is set once a look-ahead was cut short. No offer is safe after that.
	stopped bool
	scratch state
}

func (p *peeker) limit(j int32) int64 {
	if p == nil || int(j) >= len(p.limits) {
		return endOfTime
	}
	return p.limits[j]
}

// horizon is far enough ahead for any queued task to run at its slowest, and again at full speed.
func (s *state) horizon() int64 {
	var longest int64
	for _, j := range s.queue {
		job := &s.jobs[j]
		class := job.next()
		if class.Kind == Master {
			class = &job.classes[1]
		}
		slowdown := class.Penalty.IB
		if !class.Penalty.Model.UsesBump() {
			slowdown = class.Penalty.Slowdown(class.MB, s.cfg.Floor(class))
		}
		longest = max(longest, int64(min(float64(class.Duration)*(slowdown+1), endOfTime))+s.cfg.NodeBeat)
	}
	return s.now + longest
}

// regularCopy is a look-ahead that grants only full sizes and stops at the horizon.
func (s *state) regularCopy() *state {
	c := s.lookAhead(&s.peek.scratch)
	c.elastic = false
	c.events.add(s.horizon(), horizonReached, 0)
	return c
}

// runCopy plays c, and fails only if it was cut short: in a copy that stalls, jobs just do not end.
func (s *state) runCopy(c *state) error {
	err := c.run()
	s.budget = c.budget
	s.record.LookAheads++
	if errors.Is(err, ErrStopped) {
		s.peek.stopped = true
		return err
	}
	return nil
}

// peekAhead renews the limits. cause is the job that has just arrived, or none.
func (s *state) peekAhead(cause int32) error {
	p, c := s.peek, s.regularCopy()
	s.elastic = true
	if s.cfg.Pushback == TimelineCheck {
		p.timeline.reset(len(s.jobs))
		c.timeline = &p.timeline
	}
	if err := s.runCopy(c); err != nil {
		return err
	}
	p.limits = p.limits[:0]
	for j := range c.jobs {
		limit := int64(endOfTime)
		if c.jobs[j].phase == done {
			limit = c.jobs[j].lastFinish
		}
		p.limits = append(p.limits, limit)
	}
	limited := 0
	for _, j := range s.queue {
		if p.limits[j] != endOfTime {
			limited++
		}
	}
	s.decided(cause, fmt.Sprintf("%d of %d queued jobs have a limit", limited, len(s.queue)), nil)
	return nil
}

// jobNewlyInSight reports whether a fully granted job is expected to end by the
// horizon, and has not been noticed for that yet.
func (s *state) jobNewlyInSight() (found bool) {
	horizon, late := s.horizon(), make([]bool, len(s.jobs))
	for i := range s.containers {
		if c := &s.containers[i]; c.holding && c.end > horizon {
			late[c.job] = true
		}
	}
	if s.peek.noticed == nil {
		s.peek.noticed = map[int32]bool{}
	}
	for j := range int32(len(s.jobs)) {
		if job := &s.jobs[j]; job.phase != done && !job.queued() && !late[j] && !s.peek.noticed[j] {
			s.peek.noticed[j], found = true, true
		}
	}
	return found
}

// peekAllows reports whether an elastic offer on node n should not delay job j.
func (s *state) peekAllows(n, j int32, o Offer) bool {
	limit, end := s.peek.limit(j), s.now+o.Runtime
	switch {
	case s.peek.stopped:
		return false
	case limit == endOfTime:
		return true
	case end > limit:
		s.record.PastLimit++
		return false
	}
	allowed := true
	switch s.cfg.Pushback {
	case TimelineCheck:
		peak := s.peek.timeline.peak(j, n, s.now, end)
		allowed = s.cfg.Nodes[n].Holds(peak.plus(Resources{o.MB, s.jobs[j].next().Cores}))
	case PeekEachElastic:
		c := s.regularCopy()
		c.watched = j
		c.grant(n, j, o)
		c.wakeNode(n)
		allowed = s.runCopy(c) == nil && c.jobs[j].phase == done && c.jobs[j].lastFinish <= limit
	}
	if !allowed {
		s.record.PushedBack++
	}
	return allowed
}

// timeline holds, by job, the full-size containers that finished in a look-ahead.
type timeline [][]span

type span struct {
	Resources
	node     int32
	from, to int64 // both included
}

func (t *timeline) reset(jobs int) {
	for j, spans := range *t {
		(*t)[j] = spans[:0]
	}
	*t = append(*t, make(timeline, jobs-len(*t))...)
}

func (t *timeline) note(c *container, now int64) {
	if t != nil && !c.isElastic {
		(*t)[c.job] = append((*t)[c.job], span{c.Resources, c.node, c.grantedAt, now})
	}
}

// peak is the most that the containers granted to job j on node n in [from, to) hold at once.
func (t timeline) peak(j, n int32, from, to int64) (peak Resources) {
	var spans []span
	for _, s := range t[j] {
		if s.node == n && s.from >= from && s.from < to {
			spans = append(spans, s)
		}
	}
	for _, granted := range spans {
		var load Resources
		for _, s := range spans {
			if s.from <= granted.from && granted.from <= s.to {
				load = load.plus(s.Resources)
			}
		}
		peak = Resources{max(peak.MB, load.MB), max(peak.Cores, load.Cores)}
	}
	return peak
}
