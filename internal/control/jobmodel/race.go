package jobmodel

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// verdict sets who may be elastic, in a rival's copy or in the real state.
type verdict func(*state)

type rival struct {
	name  string
	apply verdict
}

// rivals lists the choices that the scheduler has when job j arrives, the regular one first.
func (s *state) rivals(j int32) []rival {
	switch s.cfg.Scheduler {
	case RaceJob:
		return []rival{
			{"regular", func(s *state) { s.jobs[j].elastic = false }},
			{"elastic", func(s *state) { s.jobs[j].elastic = true }},
		}
	case RaceNodeG:
		return s.nodeGroups()
	}
	return []rival{
		{"regular", func(s *state) { s.elastic = false }},
		{"elastic", func(s *state) { s.elastic = true }},
	}
}

// nodeGroups makes ever more of the fullest nodes elastic, a tenth at a time.
func (s *state) nodeGroups() (rivals []rival) {
	order := make([]int, len(s.nodes))
	for n := range order {
		order[n] = n
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(s.nodes[a].free.MB, s.nodes[b].free.MB) })
	previous := -1
	for percent := 0; percent <= 100; percent += 10 {
		count := len(order) * percent / 100
		if count == previous {
			continue // it would tie with the one before, and lose
		}
		previous = count
		rivals = append(rivals, rival{fmt.Sprintf("%d%% of nodes elastic", percent), func(s *state) {
			for place, n := range order {
				s.nodes[n].elastic = place < count
			}
		}})
	}
	return rivals
}

// race plays each rival to the end, and returns the one with the lowest score.
func (s *state) race(j int32) (verdict, error) {
	rivals := s.rivals(j)
	copies, errs := make([]state, len(rivals)), make([]error, len(rivals))
	share := s.budget / int64(len(rivals))
	s.cfg.runAll(len(rivals), func(i int) {
		c := s.lookAhead(&copies[i])
		c.budget = share
		rivals[i].apply(c)
		c.armCutoff()
		c.wakeAll()
		errs[i] = c.run()
	})
	s.record.LookAheads += len(rivals)
	scores := make([]float64, len(rivals))
	for i := range copies {
		c := &copies[i]
		s.budget -= share - c.budget
		switch {
		case errors.Is(errs[i], ErrStopped):
			return nil, ErrStopped
		case errs[i] != nil, s.cfg.Race.NeverDegrade && c.slowsAJobOf(&copies[0]):
			scores[i] = math.Inf(1)
		default:
			scores[i] = s.cfg.Race.Metric.score(c.jobs)
		}
	}
	best := slices.Index(scores, slices.Min(scores))
	global := s.cfg.Scheduler == RaceLockstep || s.cfg.Scheduler == RaceContinuous
	if global && s.elastic && scores[0] == scores[1] {
		best = 1
	}
	s.decided(j, rivals[best].name, scores)
	return rivals[best].apply, nil
}

func (s *state) slowsAJobOf(regular *state) bool {
	for j := range s.jobs {
		if regular.jobs[j].phase == done && s.jobs[j].ended > regular.jobs[j].ended {
			return true
		}
	}
	return false
}

func (m Metric) score(jobs []job) float64 {
	times := make([]int64, len(jobs))
	total, first, last := 0.0, int64(endOfTime), int64(0)
	for i := range jobs {
		job := &jobs[i]
		times[i] = job.ended - job.arrived
		total, first, last = total+float64(times[i]), min(first, job.arrived), max(last, job.ended)
	}
	switch m {
	case TotalJobTime:
		return total
	case Makespan:
		return float64(last - first)
	}
	slices.Sort(times)
	return Percentile(times, [...]int{CDF50: 50, CDF75: 75, CDF90: 90, CDF99: 99}[m])
}

// Percentile is, with k = percent·n/100, the ceil(k)-th of n sorted times,
// averaged with the next if k is whole. percent is from 1 to 99.
func Percentile(sorted []int64, percent int) float64 {
	k := percent * len(sorted)
	if k%100 == 0 {
		return float64(sorted[k/100-1]+sorted[k/100]) / 2
	}
	return float64(sorted[k/100])
}

// armCutoff works out after how many grants this look-ahead drops the other tasks.
func (s *state) armCutoff() {
	if s.cfg.Race.Cutoff == 0 {
		return
	}
	pending := 0
	for _, j := range s.queue {
		job := &s.jobs[j]
		if job.next().Kind != Master {
			pending += int(job.left)
		}
		for _, class := range job.classes[job.class+1:] {
			pending += class.Count
		}
	}
	s.untilCutoff = int(math.Ceil(float64(pending) * s.cfg.Race.Cutoff / 100))
}

// cutOff drops every task not yet granted. Jobs still need their masters in order to end.
func (s *state) cutOff() {
	s.queue = slices.DeleteFunc(s.queue, func(j int32) bool {
		job := &s.jobs[j]
		if job.phase == masterWanted {
			job.plan = &plan{Job: job.Job, classes: job.classes[:1]}
			return false
		}
		job.class = int32(len(job.classes))
		s.wakeMaster(j)
		return true
	})
	s.wakeAll()
}
