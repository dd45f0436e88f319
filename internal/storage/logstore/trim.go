package logstore

import (
	"cmp"
	"math"
	"os"
	"syscall"
	"time"
)

// stored is what the series counts for against the limit. A finished segment counts as
// full, which bounds the number of files, and the text that a reader has to unpack.
func (e *series) stored() (bytes int64) {
	for i, g := range e.segments {
		if i < len(e.segments)-1 {
			bytes += max(g.size, segmentBytes)
		} else {
			bytes += max(g.size, blockSize)
		}
	}
	return bytes
}

func (e *series) unwritten() int {
	bytes := e.waiting.bytes
	for _, r := range e.batch {
		bytes += r.Size()
	}
	return bytes
}

func freeBytes(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64 / 2 // A write will tell.
	}
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), math.MaxInt64/2))
}

// trimDisk removes segments until the rest fit. It needs both locks.
func (s *Store) trimDisk() (failure error) {
	var free int64
	s.unlocked(func() { free = s.free() })
	total, victim := s.measure()
	room := min(s.limit, max(s.reached, (total+free)/diskShare))
	for ; total > room; total, victim = s.measure() {
		path := victim.segments[0].path(s.dir, victim.name)
		victim.segments = victim.segments[1:]
		s.forgetIfEmpty(victim)
		s.unlocked(func() { failure = cmp.Or(failure, os.RemoveAll(path)) })
	}
	s.reached = max(s.reached, total)
	return failure
}

// measure also returns the series that would give up its oldest segment. It needs s.mu.
func (s *Store) measure() (total int64, victim *series) {
	var largest, stalest *series
	var most int64
	oldest := time.Now().Add(-staleAfter)
	for _, each := range s.series {
		bytes := each.stored()
		if total += bytes; bytes > most {
			largest, most = each, bytes
		}
		if bytes > 0 && each.segments[0].modified.Before(oldest) {
			stalest, oldest = each, each.segments[0].modified
		}
	}
	return total, cmp.Or(stalest, largest)
}

// trimMemory halves the largest backlog until all fit. It needs both locks.
func (s *Store) trimMemory() {
	for {
		var largest *series
		var total, most int
		for _, each := range s.series {
			bytes := each.unwritten()
			if total += bytes; bytes > most {
				largest, most = each, bytes
			}
		}
		if total <= maxUnwritten {
			return
		}
		if len(largest.batch) > 0 {
			var joined queue
			joined.add(largest.batch)
			joined.add(largest.waiting.take())
			largest.batch, largest.waiting = nil, joined
		}
		largest.waiting.trim(most / 2)
		s.forgetIfEmpty(largest)
	}
}

func (s *Store) forgetIfEmpty(each *series) {
	if len(each.segments)+len(each.batch)+len(each.waiting.records) == 0 {
		delete(s.series, each.name)
	}
}
