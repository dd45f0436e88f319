// Package logstore keeps series of records on disk, such as a function's output. Adding
// a record never waits for the disk: one goroutine writes batches, at a bounded rate for
// each series, and nothing while there is nothing new. It does not sync, so the kernel
// may gather its writes further.
//
// The oldest records go when a series, or the whole store, is full. A series that
// grows fast pushes out only its own.
package logstore

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	maxTotalBytes, maxSeriesBytes, maxSegments = 64 << 20, 8 << 20, 128
	// In a full store, what is older than staleAfter goes first.
	staleAfter = 14 * 24 * time.Hour
	// A series may write writeRate bytes a second, after a burst of writeBurst's worth.
	writeRate, writeBurst = 8 << 10, 2 * time.Minute
	// retryAfter is the wait of a series that is over its rate, or could not be written.
	retryAfter = 10 * time.Second
)

// Record is a line of output, or an event. Its JSON is the stored format.
type Record struct {
	Time     time.Time `json:"time"`
	App      string    `json:"app,omitempty"`
	Function string    `json:"function,omitempty"`
	Instance string    `json:"instance,omitempty"`
	Revision int32     `json:"revision,omitempty"`
	// Kind is a line's stream, or an event's kind.
	Kind   string `json:"kind"`
	Text   string `json:"text"`
	Cause  string `json:"cause,omitempty"`
	Author string `json:"author,omitempty"`
}

// Size is about what the record takes in memory, or in a message.
func (r Record) Size() int { return 160 + len(r.Text) + len(r.Cause) }

// Store is safe for concurrent use.
type Store struct {
	dir        string
	onError    func(error)
	totalLimit int64
	timer      *time.Timer

	// flushing is held while files change. It comes before mu.
	flushing sync.Mutex
	failing  bool

	mu        sync.Mutex
	series    map[string]*series
	followers map[*View]bool
	due       time.Time // of the timer, or zero
	closed    bool
}

// series has its records in segments, then in batch, then in waiting. Changing the
// first two takes both of the store's locks.
type series struct {
	name     string
	segments []segment
	batch    []Record
	waiting  queue
	// paidUntil is when what it has written will have been due at writeRate.
	paidUntil time.Time
}

// Open finds what dir holds. The folder is made by the first write. A store that cannot
// use the disk keeps its newest records in memory, and tells onError once for each spell.
func Open(dir string, onError func(error)) *Store {
	s := &Store{dir: dir, onError: onError, totalLimit: maxTotalBytes, series: map[string]*series{}, followers: map[*View]bool{}}
	s.timer = time.AfterFunc(time.Hour, func() { s.flush(false) })
	s.timer.Stop()
	found, err := findSegments(dir)
	if err != nil {
		onError(err)
	}
	for name, segments := range found {
		s.series[name] = &series{name: name, segments: segments}
	}
	return s
}

// Append adds records to a series, whose name must be fit for a file's. They can be
// read at once, and are written within the delay unless the series is over its rate.
func (s *Store) Append(name string, delay time.Duration, records ...Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.series[name]
	if to == nil {
		to = &series{name: name}
		s.series[name] = to
	}
	const half = maxQueueBytes / 2
	before := to.waiting.bytes
	if to.waiting.add(records); before < half && to.waiting.bytes >= half {
		delay = 0
	}
	for v := range s.followers {
		if v.follows(name) {
			v.news.add(records)
		}
	}
	s.flushWithin(delay)
}

// flushWithin needs s.mu.
func (s *Store) flushWithin(delay time.Duration) {
	if due := time.Now().Add(delay); !s.closed && (s.due.IsZero() || due.Before(s.due)) {
		s.due = due
		s.timer.Reset(delay)
	}
}

// Close writes what is left, whatever the rate.
func (s *Store) Close() { s.flush(true) }

func (s *Store) flush(last bool) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.timer.Stop()
	s.due, s.closed = time.Time{}, last
	var failure error
	for _, each := range slices.Collect(maps.Values(s.series)) {
		if last || time.Until(each.paidUntil) < writeBurst {
			failure = cmp.Or(failure, s.write(each))
		}
		if len(each.batch)+len(each.waiting.records) > 0 {
			s.flushWithin(retryAfter)
		}
	}
	for victim := s.overfull(); victim != nil; victim = s.overfull() {
		path := victim.segments[0].path(s.dir, victim.name)
		victim.segments = victim.segments[1:]
		if len(victim.segments)+len(victim.batch)+len(victim.waiting.records) == 0 {
			delete(s.series, victim.name)
		}
		s.unlocked(func() { failure = cmp.Or(failure, os.RemoveAll(path)) })
	}
	if failure != nil && !s.failing {
		s.unlocked(func() { s.onError(failure) })
	}
	s.failing = failure != nil
}

func (s *Store) unlocked(work func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	work()
}

// write stores a batch that failed earlier, if there is one, and then what waits. It needs both locks.
func (s *Store) write(each *series) (err error) {
	for fresh := false; !fresh; {
		if fresh = len(each.batch) == 0; fresh {
			each.batch = each.waiting.take()
		}
		if len(each.batch) == 0 {
			break
		}
		var segments []segment
		var cost int64
		if s.unlocked(func() { segments, cost, err = appendBatch(s.dir, each.name, each.segments, each.batch) }); err != nil {
			return err
		}
		each.segments, each.batch = segments, nil
		each.paidUntil = time.Now().Add(max(time.Until(each.paidUntil), 0) + time.Duration(cost)*time.Second/writeRate)
	}
	return nil
}

// overfull returns a series that must give up its oldest segment, or nil. It needs s.mu.
func (s *Store) overfull() *series {
	var largest, stalest *series
	var total, most int64
	oldest := time.Now().Add(-staleAfter)
	for _, each := range s.series {
		var bytes int64
		for _, g := range each.segments {
			bytes += max(g.size, blockSize)
		}
		if total += bytes; bytes > maxSeriesBytes || len(each.segments) > maxSegments {
			return each
		}
		if bytes > most {
			largest, most = each, bytes
		}
		if bytes > 0 && each.segments[0].modified.Before(oldest) {
			stalest, oldest = each, each.segments[0].modified
		}
	}
	if total <= s.totalLimit {
		return nil
	}
	return cmp.Or(stalest, largest)
}
