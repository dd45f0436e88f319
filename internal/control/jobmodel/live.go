package jobmodel

import (
	"cmp"
	"slices"
)

// Running is a task that holds part of a live node.
type Running struct {
	Resources
	// Job and Node are indexes.
	Job, Node int
	Remaining int64
}

// Decide returns the grants to make at time now on a live cluster, in which a task
// starts when it is granted and its memory is free again when it ends. The jobs
// have arrived, and their classes hold the tasks not yet granted.
//
// The look-aheads may run budget events in all. If that or Config.Stop cuts them
// short, the grants are the full-size ones and those already shown to be sound.
func Decide(cfg Config, now int64, jobs []Job, running []Running, budget int64) (grants []TaskRecord, cutShort bool) {
	s := newState(&cfg)
	s.live, s.now, s.budget = true, now, budget
	for i := range jobs {
		j := s.admit(&plan{Job: &jobs[i], classes: jobs[i].Classes}, jobs[i].Start)
		s.jobs[j].phase = started
	}
	record := s.record
	s.record = nil // the running tasks are no news
	for _, r := range running {
		s.launch(s.occupy(container{Resources: r.Resources, job: int32(r.Job), node: int32(r.Node), grantedAt: none, runtime: r.Remaining}))
		s.consume(int32(r.Job), r.MB)
	}
	s.record = record
	for j := range s.jobs {
		if job := &s.jobs[j]; !job.queued() && job.open == 0 {
			job.phase, job.ended = done, now
		}
	}

	s.wakeAll()
	s.fill(s.awake(), false)
	if s.couldShrink() {
		cutShort = s.weighElasticity() != nil
		s.wakeAll()
		s.fill(s.awake(), s.elastic)
	}
	return record.Tasks, cutShort || s.peek != nil && s.peek.stopped
}

// couldShrink reports whether any queued task could start with less memory. If
// none could, a look-ahead has nothing to decide.
func (s *state) couldShrink() bool {
	return slices.ContainsFunc(s.queue, func(j int32) bool {
		class := s.jobs[j].next()
		least := Resources{s.cfg.Floor(class), class.Cores}
		return least.MB < class.MB && slices.ContainsFunc(s.nodes, func(n node) bool { return n.free.Holds(least) })
	})
}

// weighElasticity runs the look-aheads that the arrivals of the queued jobs would have.
func (s *state) weighElasticity() error {
	causes := []int32{none}
	switch s.cfg.Scheduler {
	case Peek:
		return s.peekAhead(none)
	case RaceLockstep, RaceNodeG:
	case RaceJob:
		causes = slices.DeleteFunc(slices.Clone(s.queue), func(j int32) bool { return s.jobs[j].next().Penalty.Model == NoModel })
	default:
		return nil
	}
	for _, j := range causes {
		v, err := s.race(j)
		if err != nil {
			return err
		}
		v(s)
	}
	return nil
}

// dispatch stands in for heartbeats on a live cluster. Full sizes are granted on every node before any task shrinks.
func (s *state) dispatch() {
	s.dispatching = false
	nodes := s.awake()
	if s.elastic {
		s.fill(slices.Clone(nodes), false)
	}
	s.fill(nodes, s.elastic)
}

// awake lists the nodes to look at, emptiest first. A reservation depends on the
// order of the queue, so with reservations that is every node.
func (s *state) awake() (nodes []int32) {
	for n := range s.nodes {
		if node := &s.nodes[n]; node.pulse.pending || s.reserves() {
			node.pulse.pending = false
			nodes = append(nodes, int32(n))
		}
	}
	slices.SortStableFunc(nodes, func(a, b int32) int { return cmp.Compare(s.nodes[b].free.MB, s.nodes[a].free.MB) })
	return nodes
}

// fill makes a pass on each of the nodes in turn, until none has more to give. It overwrites nodes.
func (s *state) fill(nodes []int32, elastic bool) {
	mode := s.elastic
	s.elastic = elastic
	for granted := true; granted; {
		granted = false
		nodes = slices.DeleteFunc(nodes, func(n int32) bool {
			// A reservation lasts one pass, so it cannot go stale.
			active := s.pass(n)
			reserved := s.nodes[n].reservedBy != none
			s.nodes[n].reservedBy, granted = none, granted || active
			return !active && !reserved
		})
	}
	s.elastic = mode
}

// CanPlace reports whether the scheduler could start a task of the job's class on some empty node.
func (c *Config) CanPlace(job *Job, class *Class) bool {
	least := class.Resources
	if c.Scheduler != Regular && c.Scheduler != SRTF {
		least.MB = c.Floor(class)
	}
	for n, room := range c.Nodes {
		if room.Holds(least) && (job.Barred == nil || !job.Barred[n]) {
			return true
		}
	}
	return false
}
