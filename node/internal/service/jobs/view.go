package jobs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/elastic"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
)

const (
	// yieldTime is how long room is left for other nodes' jobs while nothing changes.
	// Two coordinators may each think that the other's job goes first.
	yieldTime = time.Second
	// Once a job has had no task running for starveTime, small tasks may no longer
	// take the room that a job ahead of them is waiting for.
	starveTime = 5 * time.Minute
)

// view is a copy of what a plan needs: the whole cluster's tasks and queue, as this
// node knows them. Every coordinator plans for all, and acts for its own jobs.
type view struct {
	now     time.Time
	nodes   []watch
	jobs    []viewJob
	running []elastic.Task
}

// viewJob leaves its Penalty to the plan, and has a FloorMB only if it is elastic.
type viewJob struct {
	elastic.Job
	tenant  string
	starved bool
	// The rest is zero for another node's job, which is taken to need its full size.
	own  *job
	pace pace
	past []pastRun
}

// grant is a task of this node's to start. It should take slowdown times as long
// as at full size.
type grant struct {
	job      *job
	node     *watch
	memory   int64
	slowdown float64
}

// reachable copies the watches that have a room, in order of ID. Locked.
func (s *Service) reachable() (nodes []watch) {
	for _, id := range slices.Sorted(maps.Keys(s.watches)) {
		if w := s.watches[id]; w.room != nil {
			nodes = append(nodes, *w)
		}
	}
	return nodes
}

// places returns the nodes that the job may use now. Locked.
func (j *job) places(nodes []watch) []watch {
	able := slices.DeleteFunc(slices.Clone(nodes), func(w watch) bool { return j.refusalOf(w.room) != "" })
	if trusted := slices.DeleteFunc(slices.Clone(able), func(w watch) bool { return time.Since(j.failedAt[w.id]) < shunTime }); len(trusted) > 0 {
		return trusted
	}
	return able
}

// noteObstacles finds the jobs that no node could run. Locked.
func (s *Service) noteObstacles(nodes []watch) {
	rooms := make([]*jobv1.RoomResponse, len(nodes))
	for i, w := range nodes {
		rooms[i] = w.room
	}
	for _, j := range s.active {
		if j.obstacle = j.obstacleIn(rooms); j.obstacle == "" {
			j.moved = time.Now()
		}
	}
}

// view returns nil if this node has nothing to start. Locked.
func (s *Service) view() *view {
	v := &view{now: time.Now(), nodes: s.reachable()}
	s.noteObstacles(v.nodes)
	queue := s.queue(maxPlanned)
	if len(queue) == 0 || s.draining {
		return nil
	}
	for _, j := range queue {
		entry := viewJob{tenant: j.Tenant, starved: j.starved(), own: j, pace: j.ledger.history.pace(j.terms), past: j.ledger.history[j.historyKey()]}
		entry.Job = elastic.Job{
			ID: j.ID, Tasks: j.waiting(), MB: j.Memory / mib, Cores: int64(j.Millicores),
			Duration: entry.pace.of(j.typicalSize()), Age: v.now.Sub(j.Submitted), Nodes: []string{},
		}
		// Tasks that need their full size go first, and hold back the job's others.
		if j.Elastic.On() && len(j.fullSize) == 0 {
			entry.FloorMB = (max(j.Elastic.FloorOf(j.Memory), j.raisedFloor) + mib - 1) / mib
		}
		for _, w := range j.places(v.nodes) {
			if v.now.After(w.rested) {
				entry.Nodes = append(entry.Nodes, w.id)
			}
		}
		v.jobs = append(v.jobs, entry)
	}
	if v.now.Sub(s.stirred) < yieldTime {
		v.addOthersJobs()
	}
	s.addRunning(v)

	tenants := make([]string, len(v.jobs))
	for i, j := range v.jobs {
		tenants[i] = j.tenant
	}
	rank := s.rank(tenants)
	for i := range v.jobs {
		v.jobs[i].Rank = rank[v.jobs[i].tenant]
	}
	return v
}

func (v *view) addOthersJobs() {
	var others []*jobv1.WaitingJob
	for _, w := range v.nodes {
		others = append(others, w.room.GetWaiting()...)
	}
	slices.SortStableFunc(others, func(a, b *jobv1.WaitingJob) int { return cmp.Compare(a.GetSubmittedUnixNs(), b.GetSubmittedUnixNs()) })
	for _, o := range others[:min(len(others), maxPlanned)] {
		v.jobs = append(v.jobs, viewJob{tenant: o.GetTenant(), starved: o.GetStarved(), Job: elastic.Job{
			ID: o.GetJob(), Tasks: int(o.GetTasks()), MB: o.GetMemoryBytes() / mib, Cores: int64(o.GetMillicores()),
			Duration: time.Duration(o.GetExpectedNs()), Age: v.now.Sub(time.Unix(0, o.GetSubmittedUnixNs())), Nodes: append([]string{}, o.GetNodes()...),
		}})
	}
}

// addRunning takes this node's tasks from its own account, which is newer than any
// room, and the others' from the rooms. Locked.
func (s *Service) addRunning(v *view) {
	add := func(job, node string, memory int64, millicores int32, left time.Duration) {
		// The longer a task is overdue, the longer it is likely to take yet.
		v.running = append(v.running, elastic.Task{Job: job, Node: node, MB: memory / mib, Cores: int64(millicores), Remaining: left.Abs()})
	}
	for _, w := range v.nodes {
		for _, t := range w.room.GetTasks() {
			if s.jobs[t.GetJob()] == nil {
				add(t.GetJob(), w.id, t.GetMemoryBytes(), t.GetMillicores(), time.Duration(t.GetExpectedNs()-t.GetElapsedNs())-v.now.Sub(w.heard))
			}
		}
	}
	for _, j := range s.active {
		for _, index := range slices.Sorted(maps.Keys(j.runs)) {
			r := j.runs[index]
			add(j.ID, r.node, r.memory, j.Millicores, r.expected-v.now.Sub(r.started))
		}
	}
}

func (j *job) starved() bool { return len(j.runs) == 0 && time.Since(j.served) > starveTime }
