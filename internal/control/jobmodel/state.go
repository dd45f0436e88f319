package jobmodel

import (
	"errors"
	"math"
)

// none is the index of no job and of no container.
const none = -1

// state is the whole cluster at an instant. Its parts refer to each other by
// index and hold nothing that changes behind a pointer, so a deep copy is a few
// slice copies.
type state struct {
	cfg *Config
	// live is set where there are no masters or heartbeats.
	live       bool
	now        int64
	events     agenda
	nodes      []node
	jobs       []job // in order of arrival
	queue      []int32
	containers []container
	spare      int32 // the first unused container
	// A grant may be elastic if this, its job and its node all say so.
	elastic     bool
	unfinished  int // jobs, arrived or not
	running     int // launched tasks
	lastChange  int64
	dispatching bool // a dispatch event is pending
	// budget is how many more events the look-aheads may run.
	budget int64

	// Only look-aheads have these.
	untilCutoff int       // grants, or 0 for no cut-off
	timeline    *timeline // where to note full-size containers
	watched     int32     // the job whose end stops the run

	// Only the real state has these.
	sim      *simulation
	record   *Record
	peek     *peeker
	branch   *branch
	deciding int // verdicts under way
}

type node struct {
	free        Resources
	pulse       pulse
	finished    list // since the last heartbeat
	unlaunched  int32
	reservedBy  int32
	remembered  int32
	reservedFor Kind
	elastic     bool
}

// plan is a job as the model runs it. Copies share it.
type plan struct {
	*Job
	classes []Class // with the master first, if there is one
	truths  []truth // for each of them
}

type job struct {
	*plan
	arrived, ended int64
	// lastFinish is when its last container finished, once that has happened.
	lastFinish  int64
	consumption int64
	// work is the sum of the durations of the tasks not yet granted.
	work int64
	// class is the first with containers to grant, and left is how many it has.
	class, left int32
	granted     int32 // containers so far

	// A task's container is fresh (granted), acquired, launched, released, counted
	// and then forgotten, at heartbeats. open counts those not yet forgotten.
	fresh, acquired         list
	released, counted, open int32
	master                  int32
	pulse                   pulse
	phase                   phase
	elastic                 bool
}

type phase uint8

const (
	masterWanted phase = iota
	masterGranted
	started
	finishing
	done
)

func (j *job) next() *Class        { return &j.classes[j.class] }
func (j *job) queued() bool        { return int(j.class) < len(j.classes) }
func (j *job) barred(n int32) bool { return j.Barred != nil && j.Barred[n] }

type container struct {
	Resources
	grantedAt, runtime int64
	// end is exact once the container is launched, and a forecast before.
	end                int64
	job, node, class   int32
	ordinal            int32 // within the job
	row                int32 // in the record
	next               int32 // in its list
	holding, isElastic bool
	isMaster           bool
}

// list is a queue of containers, linked through their next fields.
type list struct{ head, tail, length int32 }

func (s *state) enlist(l *list, c int32) {
	if l.length == 0 {
		l.head = c
	} else {
		s.containers[l.tail].next = c
	}
	l.tail = c
	l.length++
}

func (s *state) delist(l *list) int32 {
	c := l.head
	l.head = s.containers[c].next
	l.length--
	return c
}

func (s *state) newContainer(c container) int32 {
	i := s.spare
	if i == none {
		s.containers = append(s.containers, c)
		return int32(len(s.containers) - 1)
	}
	s.spare, s.containers[i] = s.containers[i].next, c
	return i
}

func (s *state) discard(c int32) { s.containers[c].next, s.spare = s.spare, c }

func newState(cfg *Config) *state {
	s := &state{cfg: cfg, spare: none, watched: none, budget: math.MaxInt64, record: &Record{}}
	pooled := cfg.Scheduler == Greedy || cfg.Scheduler == SmartG
	for i, capacity := range cfg.Nodes {
		inPool := float64(100*(i+1)) <= float64(len(cfg.Nodes))*cfg.Pool
		elastic := cfg.Scheduler != RaceNodeG && (!pooled || inPool)
		s.nodes = append(s.nodes, node{free: capacity, reservedBy: none, remembered: none, elastic: elastic})
	}
	switch cfg.Scheduler {
	case Greedy, SmartG, RaceJob, RaceNodeG, Symbex:
		s.elastic = true
	case Peek:
		s.peek = &peeker{changed: true}
	}
	return s
}

// lookAhead overwrites c, whose memory it reuses, with a deep copy of s that
// knows of no future arrivals, look-ahead events or injected errors.
func (s *state) lookAhead(c *state) *state {
	*c = state{
		cfg: s.cfg, live: s.live, now: s.now, spare: s.spare, elastic: s.elastic, running: s.running,
		lastChange: s.now, dispatching: s.dispatching, budget: s.budget, watched: none,
		events:     agenda{c.events.heap[:0], s.events.seq},
		nodes:      append(c.nodes[:0], s.nodes...),
		jobs:       append(c.jobs[:0], s.jobs...),
		queue:      append(c.queue[:0], s.queue...),
		containers: append(c.containers[:0], s.containers...),
	}
	for _, e := range s.events.heap {
		if e.kind < arrival {
			c.events.push(e)
		}
	}
	for i := range c.jobs {
		if c.jobs[i].phase != done {
			c.unfinished++
		}
	}
	return c
}

// ErrStopped says that Config.Stop, or the budget, ended a run.
var ErrStopped = errors.New("stopped before the end")

var (
	errStalled = errors.New("stalled")
	errTooLong = errors.New("the run would outlast the simulator's clock; shorten the tasks")
)

// run plays events until the last job ends or the horizon is reached.
func (s *state) run() error {
	cfg := s.cfg
	// With no task running and no job to come, whatever can happen does so well within this time.
	patience := 4 * (cfg.NodeBeat + cfg.MasterBeat + masterPoll + cfg.Race.Period + int64(cfg.Race.Latency.High))
	for count := 0; s.unfinished > 0; count++ {
		if s.budget--; s.budget < 0 || (s.live || count%1024 == 0) && cfg.stopped() {
			return ErrStopped
		}
		if len(s.events.heap) == 0 {
			return errStalled
		}
		e := s.events.pop()
		s.now = max(s.now, e.at)
		switch {
		case e.kind == horizonReached:
			return nil
		case s.now >= endOfTime:
			return errTooLong
		case s.running == 0 && s.now-s.lastChange > patience && (s.sim == nil || s.sim.arriving == 0):
			return errStalled
		}
		if err := s.handle(e); err != nil {
			return err
		}
	}
	return nil
}

func (s *state) handle(e event) error {
	switch e.kind {
	case nodeBeat:
		s.nodeHeartbeat(e.id)
	case masterBeat:
		s.masterHeartbeat(e.id)
	case launch:
		s.launch(e.id)
	case finish:
		s.finish(e.id)
	case jobEnd:
		s.end(e.id)
	case dispatch:
		s.dispatch()
	case arrival:
		s.arrive(e.id)
	case arrivalLookAhead:
		return s.lookAheadAtArrival(e.id)
	case tick:
		return s.tick(e)
	case verdictDue:
		s.deliver(e.id)
	}
	return nil
}
