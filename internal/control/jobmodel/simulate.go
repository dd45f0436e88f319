package jobmodel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// simulation is what the real state knows, and look-aheads do not.
type simulation struct {
	plans     []plan
	followers map[int64][]int32 // the plans chained to each job number
	arriving  int               // arrival events pending
	// The one tick that counts. One that was postponed stays in the agenda.
	tickAt  int64
	tickSeq uint64
	// verdicts holds those under way, by serial number, and waiting the one for the next tick.
	verdicts map[int32]verdict
	races    int32
	waiting  verdict
	// These count containers, for progress.
	total, ended int
}

// Simulate plays jobs, whose numbers differ, on the cluster until the last one
// ends. A job that cannot run is an error that names it.
func Simulate(cfg Config, jobs []Job) (*Record, error) {
	if err := cfg.check(jobs); err != nil {
		return nil, err
	}
	if cfg.Scheduler == Symbex {
		return explore(cfg, jobs)
	}
	return play(&cfg, jobs, nil)
}

func (c *Config) largest() Resources {
	return slices.MaxFunc(c.Nodes, func(a, b Resources) int { return cmp.Compare(a.MB, b.MB) })
}

func (r Resources) String() string {
	if r.Cores == 1 {
		return fmt.Sprintf("%d MB and 1 core", r.MB)
	}
	return fmt.Sprintf("%d MB and %d cores", r.MB, r.Cores)
}

func (c *Config) check(jobs []Job) error {
	fits := func(need Resources) bool {
		return slices.ContainsFunc(c.Nodes, func(n Resources) bool { return n.Holds(need) })
	}
	byNumber := make(map[int64]*Job, len(jobs))
	for i := range jobs {
		job := &jobs[i]
		byNumber[job.Number] = job
		if !fits(c.Master) {
			return fmt.Errorf("job_%d: its master needs %v, but the largest node has %v", job.Number, c.Master, c.largest())
		}
		for _, class := range job.Classes {
			if !fits(class.Resources) {
				return fmt.Errorf("job_%d: its %s tasks need %v, but the largest node has %v", job.Number, KindNames[class.Kind], class.Resources, c.largest())
			}
		}
	}
	// Each walk up a chain ends at a job with a start time, or at one that an earlier walk cleared.
	walked := make(map[int64]int, len(jobs))
	for i := range jobs {
		job := &jobs[i]
		for job.Chained && walked[job.Number] == 0 {
			walked[job.Number] = i + 1
			before := byNumber[job.After]
			switch {
			case before == nil:
				return fmt.Errorf("job_%d: it starts after job_%d, which is not in the trace", job.Number, job.After)
			case walked[before.Number] == i+1:
				return fmt.Errorf("job_%d: it starts after job_%d, which closes a cycle, so it never starts", job.Number, job.After)
			}
			job = before
		}
	}
	return nil
}

func play(cfg *Config, jobs []Job, b *branch) (*Record, error) {
	s := newState(cfg)
	s.branch, s.unfinished = b, len(jobs)
	s.sim = &simulation{plans: make([]plan, len(jobs)), followers: map[int64][]int32{}, verdicts: map[int32]verdict{}}
	master, nodeMB := []Class{{Resources: cfg.Master, Kind: Master, Count: 1}}, cfg.largest().MB
	for i := range jobs {
		job := &jobs[i]
		s.sim.plans[i] = plan{job, slices.Concat(master, job.Classes), cfg.truths(job, nodeMB)}
		for _, class := range s.sim.plans[i].classes {
			s.sim.total += class.Count
		}
		if job.Chained {
			s.sim.followers[job.After] = append(s.sim.followers[job.After], int32(i))
		} else {
			s.expect(int32(i), job.Start)
		}
	}
	s.record.Tasks = make([]TaskRecord, 0, s.sim.total)
	for i, n := 0, len(s.nodes); i < n; i++ {
		s.nodes[i].pulse.pending = true
		s.events.add(int64((2000*i+n)/(2*n)), nodeBeat, int32(i))
	}
	if cfg.Scheduler == Peek || cfg.Scheduler == RaceContinuous {
		s.setTick(0)
	}
	if err := s.run(); errors.Is(err, errStalled) {
		return nil, s.stall()
	} else if err != nil {
		return nil, err
	}
	for _, job := range s.jobs {
		s.record.Jobs = append(s.record.Jobs, JobRecord{job.Number, job.arrived, job.ended})
	}
	slices.SortFunc(s.record.Jobs, func(a, b JobRecord) int { return cmp.Compare(a.Number, b.Number) })
	return s.record, nil
}

// stall explains a run in which nothing more can happen.
func (s *state) stall() error {
	// A job that lacks even its master is a victim, so prefer to name one that has it.
	job := &s.jobs[s.queue[max(0, slices.IndexFunc(s.queue, func(j int32) bool { return s.jobs[j].phase == started }))]]
	class, masters := job.next(), 0
	for _, c := range s.containers {
		if c.holding {
			masters++
		}
	}
	cause := fmt.Sprintf("the masters of waiting jobs (%d) leave no node that much; use more or larger nodes, or smaller masters", masters)
	if slices.ContainsFunc(s.nodes, func(n node) bool { return n.free.Holds(class.Resources) }) {
		cause = "every node with room is reserved for a job that cannot start; turn reservations off, or add nodes"
		if s.cfg.Scheduler == RaceContinuous && s.cfg.Race.Suspend {
			cause = "scheduling is suspended at every heartbeat of the nodes with room; lengthen the race period"
		}
	}
	return fmt.Errorf("job_%d: %w at %d ms: its next %s container needs %v, and %s",
		job.Number, errStalled, s.lastChange, KindNames[class.Kind], class.Resources, cause)
}

func (sim *simulation) finished(cfg *Config) {
	if sim.ended++; cfg.Progress != nil && sim.ended%16 == 0 {
		cfg.Progress(float64(sim.ended) / float64(sim.total))
	}
}

func (s *state) expect(plan int32, at int64) {
	s.sim.arriving++
	s.events.add(at, arrival, plan)
}

func (s *state) arrive(plan int32) {
	s.sim.arriving--
	j := s.admit(&s.sim.plans[plan], s.now)
	s.jobs[j].pulse.pending = true
	s.events.add(s.now+masterPoll, masterBeat, j)
	s.wakeAll()
	s.changed()
	switch s.cfg.Scheduler {
	case Peek, RaceLockstep, RaceJob, RaceNodeG:
		s.events.add(immediately, arrivalLookAhead, j)
	case Symbex:
		if s.branch.atArrivals {
			s.elastic = s.branch.choose()
		}
	}
}

func (s *state) lookAheadAtArrival(j int32) error {
	if s.peek == nil {
		return s.startRace(j)
	}
	if s.sim.tickAt == s.now {
		s.setTick(s.now + s.cfg.NodeBeat)
	}
	clear(s.peek.noticed)
	return s.peekAhead(j)
}

func (s *state) setTick(at int64) {
	s.events.add(at, tick, 0)
	s.sim.tickAt, s.sim.tickSeq = at, s.events.seq
}

func (s *state) tick(e event) error {
	if e.seq != s.sim.tickSeq {
		return nil
	}
	period := s.cfg.Race.Period
	if s.peek != nil {
		period = s.cfg.NodeBeat
	}
	periods := int64(1)
	if len(s.queue) == 0 && s.sim.waiting == nil && len(s.events.heap) > 0 {
		// Ticks do nothing until the next event, which may be years away.
		periods = max(1, (s.events.heap[0].at-1-s.now)/period)
	}
	s.setTick(s.now + periods*period)
	if s.sim.waiting != nil {
		s.sim.waiting(s)
		s.sim.waiting = nil
		s.wakeAll()
	}
	switch {
	case len(s.queue) == 0 || s.deciding > 0:
		return nil
	case s.peek == nil:
		return s.startRace(none)
	case s.peek.changed || s.jobNewlyInSight():
		s.peek.changed = false
		return s.peekAhead(none)
	}
	return nil
}

// startRace races now, and arranges for the verdict to take effect when it is due.
func (s *state) startRace(j int32) error {
	v, err := s.race(j)
	if err != nil {
		return err
	}
	s.sim.races++
	latency := int64(s.cfg.Race.Latency.at(s.cfg.uniform(int64(s.sim.races), latencyStream)))
	if s.cfg.Scheduler == RaceContinuous && latency < s.cfg.Race.Period {
		s.sim.waiting, v = v, func(*state) {}
	}
	if latency == 0 {
		v(s)
		return nil
	}
	s.deciding++
	s.sim.verdicts[s.sim.races] = v
	s.events.add(s.now+latency, verdictDue, s.sim.races)
	return nil
}

func (s *state) deliver(race int32) {
	s.sim.verdicts[race](s)
	delete(s.sim.verdicts, race)
	s.deciding--
	s.wakeAll()
}
