package logstore

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"time"
)

// View is some series as they were at one moment. It is for one goroutine.
type View struct {
	store  *Store
	series map[string]frozen
	// follows and news are guarded by the store's lock.
	follows func(series string) bool
	news    queue
}

type frozen struct {
	segments  []segment
	unwritten []Record
}

// View returns the series that are wanted. Unless follows is nil, the view also gathers
// what is added to the series that it picks, and must be closed.
func (s *Store) View(wanted, follows func(series string) bool) *View {
	v := &View{store: s, series: map[string]frozen{}, follows: follows}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, each := range s.series {
		if wanted(name) {
			v.series[name] = frozen{each.segments, slices.Concat(each.batch, each.waiting.all())}
		}
	}
	if follows != nil {
		s.followers[v] = true
	}
	return v
}

// Names lists the view's series, in order.
func (v *View) Names() []string { return slices.Sorted(maps.Keys(v.series)) }

// News returns what has been added since the view was made, or this was last called.
func (v *View) News() []Record {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	return v.news.take()
}

// Close ends the following.
func (v *View) Close() {
	v.store.mu.Lock()
	defer v.store.mu.Unlock()
	delete(v.store.followers, v)
}

// Forward gives a series' records in the order of their adding, less those before since.
func (v *View) Forward(name string, since time.Time) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for _, g := range v.series[name].segments {
			for _, line := range v.lines(name, g, since) {
				if r, ok := decode(line, since); ok && !yield(r) {
					return
				}
			}
		}
		for _, r := range v.series[name].unwritten {
			if !r.Time.Before(since) && !yield(r) {
				return
			}
		}
	}
}

// Backward gives the same records as Forward, the last first.
func (v *View) Backward(name string, since time.Time) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for _, r := range slices.Backward(v.series[name].unwritten) {
			if !r.Time.Before(since) && !yield(r) {
				return
			}
		}
		for _, g := range slices.Backward(v.series[name].segments) {
			for _, line := range slices.Backward(v.lines(name, g, since)) {
				if r, ok := decode(line, since); ok && !yield(r) {
					return
				}
			}
		}
	}
}

// stampSlack allows for file systems whose times are coarse.
const stampSlack = 2 * time.Second

func (v *View) lines(name string, g segment, since time.Time) [][]byte {
	if g.modified.Add(stampSlack).Before(since) {
		return nil
	}
	text, _ := g.read(v.store.dir, name) // What is intact is worth showing.
	return slices.Collect(bytes.Lines(text))
}

func decode(line []byte, since time.Time) (r Record, ok bool) {
	err := json.Unmarshal(line, &r)
	return r, err == nil && !r.Time.Before(since)
}

// Merge interleaves sequences by time, and keeps the order within each.
func Merge[T any](sources []iter.Seq[T], timeOf func(T) time.Time) iter.Seq[T] {
	switch len(sources) {
	case 0:
		return func(func(T) bool) {}
	case 1:
		return sources[0]
	}
	half := len(sources) / 2
	return func(yield func(T) bool) {
		next, stop := iter.Pull(Merge(sources[half:], timeOf))
		defer stop()
		right, more := next()
		for left := range Merge(sources[:half], timeOf) {
			for ; more && timeOf(right).Before(timeOf(left)); right, more = next() {
				if !yield(right) {
					return
				}
			}
			if !yield(left) {
				return
			}
		}
		for more && yield(right) {
			right, more = next()
		}
	}
}
