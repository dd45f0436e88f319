package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
)

const (
	// A round follows each change to the queue or to a node's room. Failing that
	// there is one after busyInterval, since time alone changes what a look-ahead
	// says, or with no active job after idleInterval.
	busyInterval, idleInterval = 500 * time.Millisecond, 5 * time.Second
	// maxPlanned bounds the jobs in one plan, and maxTold those that other nodes
	// hear of. Both take the first in the order of tenants and then of age.
	maxPlanned, maxTold = 256, 32
)

// coordinate is the one goroutine that grants.
func (s *Service) coordinate() {
	for {
		interval := idleInterval
		if s.expire(); s.round() {
			interval = busyInterval
		}
		select {
		case <-s.due:
		case <-time.After(interval):
		case <-s.alive.Done():
			return
		}
	}
}

// round copies the view, plans on the copy without the lock, and starts the tasks.
// It reports whether any job is active.
func (s *Service) round() (active bool) {
	members := s.Peers.Members()
	s.mu.Lock()
	if active = len(s.active) > 0; !active {
		members = []discovery.Member{}
	}
	s.follow(members)
	v := s.view()
	s.mu.Unlock()
	if v == nil {
		return active
	}

	began := time.Now()
	grants, crowded, cut, err := v.plan(s.Config.JobScheduler, s.Config.JobLookahead)
	if s.meters.planning.Observe(time.Since(began).Seconds()); cut {
		s.meters.cut.Inc()
	}
	if err != nil {
		s.Log.Error("cannot plan the jobs", zap.Error(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range grants {
		s.launch(g)
	}
	for _, j := range s.active {
		j.crowded = slices.Contains(crowded, j)
	}
	return active
}

// queue returns the first of the jobs that have tasks to start. Locked.
func (s *Service) queue(limit int) []*job {
	queue := slices.DeleteFunc(slices.Clone(s.active), func(j *job) bool { return j.waiting() == 0 || j.obstacle != "" || j.ledger.moving })
	tenants := make([]string, len(queue))
	for i, j := range queue {
		tenants[i] = j.Tenant
	}
	rank := s.rank(tenants)
	slices.SortStableFunc(queue, func(a, b *job) int { return cmp.Compare(rank[a.Tenant], rank[b.Tenant]) })
	return queue[:min(len(queue), limit)]
}

// rank numbers the tenants by fair share, lowest first. Equals share a number.
func (s *Service) rank(tenants []string) map[string]int {
	slices.Sort(tenants)
	tenants = slices.Compact(tenants)
	slices.SortStableFunc(tenants, s.compareTenants)
	rank := map[string]int{}
	for i, tenant := range tenants {
		if rank[tenant] = i; i > 0 && s.compareTenants(tenants[i-1], tenant) == 0 {
			rank[tenant] = rank[tenants[i-1]]
		}
	}
	return rank
}

// waiting is the queue as other coordinators hear of it.
func (s *Service) waiting() (told []*jobv1.WaitingJob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return nil
	}
	nodes := s.reachable()
	for _, j := range s.queue(maxTold) {
		entry := &jobv1.WaitingJob{
			Job: j.ID, Tenant: j.Tenant, SubmittedUnixNs: j.Submitted.UnixNano(), Tasks: int32(j.waiting()), Starved: j.starved(),
			MemoryBytes: j.Memory, Millicores: j.Millicores, ExpectedNs: int64(j.ledger.history.pace(j.terms).of(j.typicalSize())),
		}
		for _, w := range j.places(nodes) {
			entry.Nodes = append(entry.Nodes, w.id)
		}
		told = append(told, entry)
	}
	return told
}

// expire removes the jobs that ended job_keep ago, and gives up those that no node
// has been able to run for as long.
func (s *Service) expire() {
	if time.Since(s.expired) < min(idleInterval, s.Config.JobKeep) {
		return
	}
	s.expired = time.Now()
	var old []*job
	s.mu.Lock()
	for _, j := range s.jobs {
		switch {
		case j.Outcome != "" && time.Since(j.Ended) > j.ledger.rules.Keep:
			old = append(old, j)
		case j.obstacle != "" && time.Since(j.moved) > j.ledger.rules.Keep:
			s.finish(j, adminapi.JobFailed, fmt.Sprintf("given up after job_keep: %s", j.obstacle))
		}
	}
	s.spawn(func() {
		for _, j := range old {
			if err := s.remove(j); err != nil && j.ledger.alive.Err() == nil {
				s.Log.Warn("cannot remove an old job", zap.String("job", j.ID), zap.Error(err))
			}
		}
	})
	s.mu.Unlock()
}
