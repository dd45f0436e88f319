package jobmodel

import "slices"

// precedes is the order of the queue. The fair order is total. Under SRTF jobs
// with equal work tie, and the one that got there first stays ahead.
func (s *state) precedes(a, b *job) bool {
	switch {
	case a.Rank != b.Rank:
		return a.Rank < b.Rank
	case s.cfg.Scheduler == SRTF:
		return a.work < b.work
	case a.consumption != b.consumption:
		return a.consumption < b.consumption
	case a.arrived != b.arrived:
		return a.arrived < b.arrived
	}
	return a.Number < b.Number
}

func (s *state) enqueue(j int32) {
	low, high := 0, len(s.queue)
	for low < high {
		if mid := (low + high) / 2; s.precedes(&s.jobs[j], &s.jobs[s.queue[mid]]) {
			high = mid
		} else {
			low = mid + 1
		}
	}
	s.queue = slices.Insert(s.queue, low, j)
}

func (s *state) dequeue(j int32) {
	i := slices.Index(s.queue, j)
	s.queue = slices.Delete(s.queue, i, i+1)
}

// consume changes the memory that job j is charged with.
func (s *state) consume(j int32, mb int64) {
	s.jobs[j].consumption += mb
	if s.jobs[j].queued() && s.cfg.Scheduler != SRTF {
		s.dequeue(j)
		s.enqueue(j)
	}
}

// advance takes the next container, granted with mb, off what job j still wants.
func (s *state) advance(j int32, mb int64) {
	job := &s.jobs[j]
	duration := job.next().Duration
	job.work -= duration
	if job.left--; job.left == 0 {
		if job.class++; job.queued() {
			job.left = int32(job.next().Count)
		}
	}
	job.consumption += mb
	if !job.queued() {
		s.dequeue(j)
	} else if s.cfg.Scheduler != SRTF || duration > 0 {
		s.dequeue(j)
		s.enqueue(j)
	}
}
