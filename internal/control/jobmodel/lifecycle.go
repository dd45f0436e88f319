package jobmodel

// masterPoll is the period of a master that has not started.
const masterPoll = 1000

func (s *state) wakeNode(n int32) {
	if !s.live {
		s.wake(&s.nodes[n].pulse, s.cfg.NodeBeat, nodeBeat, n)
		return
	}
	s.nodes[n].pulse.pending = true
	if !s.dispatching {
		s.dispatching = true
		s.events.add(s.now, dispatch, 0)
	}
}

func (s *state) wakeAll() {
	for n := range s.nodes {
		s.wakeNode(int32(n))
	}
}

func (s *state) wakeMaster(j int32) { s.wake(&s.jobs[j].pulse, s.cfg.MasterBeat, masterBeat, j) }

// admit adds a job that arrived at the given time, and returns its index.
func (s *state) admit(p *plan, at int64) int32 {
	j := int32(len(s.jobs))
	added := job{plan: p, arrived: at, master: none, elastic: s.cfg.Scheduler != RaceJob}
	for _, class := range p.classes {
		added.work += int64(class.Count) * class.Duration
	}
	s.jobs = append(s.jobs, added)
	if added.queued() {
		s.jobs[j].left = int32(added.next().Count)
		s.enqueue(j)
	}
	return j
}

func (s *state) changed() {
	s.lastChange = s.now
	if s.peek != nil {
		s.peek.changed = true
	}
}

// grant gives job j its next container, on node n.
func (s *state) grant(n, j int32, o Offer) {
	job := &s.jobs[j]
	class := job.next()
	c := s.occupy(container{
		Resources: Resources{o.MB, class.Cores}, grantedAt: s.now, runtime: o.Runtime, end: s.now + s.cfg.NodeBeat + o.Runtime,
		job: j, node: n, class: job.class, ordinal: job.granted, isElastic: o.MB < class.MB, isMaster: class.Kind == Master,
	})
	job.granted++
	s.advance(j, o.MB)
	s.lastChange = s.now
	s.record.grant(&s.containers[c], job)
	switch {
	case s.live:
		s.launch(c)
	case class.Kind == Master:
		job.master, job.phase = c, masterGranted
	default:
		s.enlist(&job.fresh, c)
		s.wakeMaster(j)
	}
	if s.untilCutoff > 0 && class.Kind != Master {
		if s.untilCutoff--; s.untilCutoff == 0 {
			s.cutOff()
		}
	}
}

// occupy puts a container on its node.
func (s *state) occupy(c container) int32 {
	node := &s.nodes[c.node]
	node.free = node.free.minus(c.Resources)
	node.unlaunched++
	if !c.isMaster {
		s.jobs[c.job].open++
	}
	c.holding = true
	return s.newContainer(c)
}

func (s *state) masterHeartbeat(j int32) {
	job := &s.jobs[j]
	job.pulse = pulse{last: s.now}
	switch job.phase {
	case masterWanted:
		s.wake(&job.pulse, masterPoll, masterBeat, j)
		return
	case masterGranted:
		s.launchNext(job.master)
		job.phase = started
		s.wakeAll()
	case finishing:
		s.events.add(s.now, jobEnd, j)
		return
	}
	for job.acquired.length > 0 {
		s.launchNext(s.delist(&job.acquired))
	}
	job.open -= job.counted
	job.acquired, job.fresh = job.fresh, list{}
	job.counted, job.released = job.released, 0
	if !job.queued() && job.open == 0 {
		job.phase = finishing
		s.events.add(immediately, finish, job.master)
	}
	if job.phase == finishing || job.acquired.length > 0 || job.counted > 0 {
		s.wakeMaster(j)
	}
}

func (s *state) launchNext(c int32) {
	s.wakeNode(s.containers[c].node)
	s.events.add(immediately, launch, c)
}

func (s *state) launch(id int32) {
	c := &s.containers[id]
	s.nodes[c.node].unlaunched--
	s.changed()
	c.end = s.now
	if !c.isMaster {
		if s.sim != nil {
			c.runtime = s.cfg.realRuntime(s.jobs[c.job].plan, c)
		}
		c.end += c.runtime
		s.running++
		s.events.add(c.end, finish, id)
	}
	if s.record != nil {
		s.record.Tasks[c.row].Launched = s.now
	}
}

func (s *state) finish(id int32) {
	c := &s.containers[id]
	node, job := &s.nodes[c.node], &s.jobs[c.job]
	node.free = node.free.plus(c.Resources)
	c.holding, job.lastFinish = false, s.now
	s.changed()
	s.wakeNode(c.node)
	s.timeline.note(c, s.now)
	if !c.isMaster {
		s.running--
	}
	if s.sim != nil {
		s.record.Tasks[c.row].Finished = s.now
		s.sim.finished(s.cfg)
	}
	if !s.live {
		s.enlist(&node.finished, id)
		return
	}
	s.consume(c.job, -c.MB)
	s.discard(id)
	if job.open--; job.open == 0 && !job.queued() {
		s.end(c.job)
	}
}

func (s *state) nodeHeartbeat(n int32) {
	node := &s.nodes[n]
	node.pulse = pulse{last: s.now}
	for node.finished.length > 0 {
		id := s.delist(&node.finished)
		c := &s.containers[id]
		s.consume(c.job, -c.MB)
		if !c.isMaster {
			s.wakeMaster(c.job)
			s.jobs[c.job].released++
		}
		s.discard(id)
	}
	if s.deciding > 0 && s.cfg.Race.Suspend {
		return // the verdict wakes all nodes
	}
	active := s.pass(n)
	switch {
	case len(s.queue) == 0:
		node.remembered = none
	case active:
		node.remembered = none
		s.wakeNode(n)
	case node.reservedBy != none:
		node.remembered = none
	case s.reserves() && node.remembered != s.queue[0]:
		node.remembered = s.queue[0]
		s.wakeNode(n)
	}
}

func (s *state) end(j int32) {
	job := &s.jobs[j]
	job.phase, job.ended, s.lastChange = done, s.now, s.now
	if s.unfinished--; j == s.watched {
		s.unfinished = 0
	}
	if s.sim != nil {
		for _, follower := range s.sim.followers[job.Number] {
			s.expect(follower, s.now)
		}
	}
}
