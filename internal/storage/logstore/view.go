package logstore

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"path/filepath"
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

// Span is the times from Since up to and including Until. A zero time is no bound.
type Span struct{ Since, Until time.Time }

// Holds reports whether the time is in the span.
func (s Span) Holds(t time.Time) bool { return !t.Before(s.Since) && !s.isOver(t) }

func (s Span) isOver(t time.Time) bool { return !s.Until.IsZero() && t.After(s.Until) }

// Forward gives a series' records within the span, in the order of their adding.
func (v *View) Forward(name string, span Span) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for _, g := range v.series[name].segments {
			for _, line := range v.lines(name, g, span) {
				if r, ok := decode(line); ok && span.Holds(r.Time) && !yield(r) {
					return
				}
			}
		}
		for _, r := range v.series[name].unwritten {
			if span.Holds(r.Time) && !yield(r) {
				return
			}
		}
	}
}

// Backward gives the same records as Forward, the last first.
func (v *View) Backward(name string, span Span) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for _, r := range slices.Backward(v.series[name].unwritten) {
			if span.Holds(r.Time) && !yield(r) {
				return
			}
		}
		for _, g := range slices.Backward(v.series[name].segments) {
			for _, line := range slices.Backward(v.lines(name, g, span)) {
				if r, ok := decode(line); ok && span.Holds(r.Time) && !yield(r) {
					return
				}
			}
		}
	}
}

// Latest returns up to limit of the newest records of all the view's series, oldest first.
// It reads the series that changed last first, and seldom has to open the others.
func (v *View) Latest(span Span, limit int) (latest []Record) {
	names := v.Names()
	slices.SortStableFunc(names, func(a, b string) int { return v.series[b].changed().Compare(v.series[a].changed()) })
	for _, name := range names {
		had := len(latest)
		for r := range v.Backward(name, span) {
			if latest = append(latest, r); len(latest)-had >= limit {
				break
			}
		}
		if len(latest) == had {
			continue
		}
		slices.Reverse(latest[had:])
		slices.SortStableFunc(latest, func(a, b Record) int { return a.Time.Compare(b.Time) })
		if latest = latest[max(0, len(latest)-limit):]; len(latest) == limit && limit > 0 {
			span.Since = latest[0].Time
		}
	}
	return latest
}

func (f frozen) changed() (last time.Time) {
	if n := len(f.unwritten); n > 0 {
		return f.unwritten[n-1].Time
	} else if n := len(f.segments); n > 0 {
		return f.segments[n-1].modified
	}
	return last
}

// stampSlack allows for file systems whose times are coarse.
const stampSlack = 2 * time.Second

// lines returns what is intact of a segment, and then a note if that is not all.
func (v *View) lines(name string, g segment, span Span) [][]byte {
	if g.modified.Add(stampSlack).Before(span.Since) {
		return nil
	}
	text, intact := g.read(v.store.dir, name)
	lines, first := slices.Collect(bytes.Lines(text)), Record{}
	if len(lines) > 0 {
		if first, _ = decode(lines[0]); span.isOver(first.Time.Add(-stampSlack)) {
			return nil
		}
	}
	if !intact {
		note, _ := json.Marshal(Record{ // A line that is empty is passed over.
			Time: g.modified, App: first.App, Function: first.Function, Kind: NoteKind,
			Text: "lines are missing here: " + filepath.Base(g.path("", name)) + " is damaged or cannot be read",
		})
		lines = append(lines, note)
	}
	return lines
}

func decode(line []byte) (r Record, ok bool) {
	err := json.Unmarshal(line, &r)
	return r, err == nil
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
