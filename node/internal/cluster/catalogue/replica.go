package catalogue

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"
)

const (
	// A node writes only within these limits, but takes up to twice as much from
	// peers, so that writes which raced to the limit still reach everyone.
	maxEntries = 100_000
	maxBytes   = 256 << 20

	// maxLead is how far ahead of the wall clock a stamp can pull this node's
	// clock. One wild clock then affects only the keys that it wrote.
	maxLead = int64(24 * time.Hour / time.Microsecond)
	// maxStride bounds, in microseconds, what a write adds to a clock that is ahead.
	maxStride = 4096
)

// errFull means that the catalogue has no room for a write.
var errFull = errors.New("the catalogue is full")

// Conflict is a write of this node that was replaced by one made without
// knowledge of it.
type Conflict struct{ Lost, Won Entry }

// replica is one node's map and its rules, with no I/O, lock or clock. Changes
// take two steps, so that the caller can store them in between: write or merge
// works out the entries, and apply installs them.
type replica struct {
	node    string
	entries map[string]Entry
	clock   int64
	digest  uint64
	bytes   int64
}

func newReplica(node string) *replica {
	return &replica{node: node, entries: make(map[string]Entry)}
}

func wall(now time.Time) int64 { return min(max(now.UnixMicro(), 1), maxWall) }

// next returns the time of a write. Once a fast clock has pulled the logical clocks
// ahead, nodes that each added one would give concurrent writes the same time, which
// clients take as the write's version. So each node has a stride of its own.
func (r *replica) next(old Entry, now time.Time) int64 {
	last := max(r.clock, old.Stamp.Time)
	if wall(now) > last {
		return wall(now)
	}
	stride := 1 + int64(crc32.ChecksumIEEE([]byte(r.node))%maxStride)
	return max(last+1, min(last+stride, maxTime))
}

// write returns a local write that beats the key's entry, whatever the time.
func (r *replica) write(key string, value []byte, deleted bool, now time.Time) (Entry, error) {
	old, exists := r.entries[key]
	e := Entry{Key: key, Value: value, Deleted: deleted, Stamp: Stamp{r.next(old, now), r.node}}
	if exists {
		e.seen = old.seenAfter(r.node)
	}
	if err := e.check(); err != nil {
		return Entry{}, err
	}
	if !exists && len(r.entries) >= maxEntries {
		return Entry{}, fmt.Errorf("%w: it has %d keys, counting deleted ones; reuse a name", errFull, len(r.entries))
	}
	if growth := int64(len(value) - len(old.Value)); growth > 0 && r.bytes+growth > maxBytes {
		return Entry{}, fmt.Errorf("%w: it may hold %d MiB; delete what is no longer used", errFull, maxBytes>>20)
	}
	return e.withSum(), nil
}

// merge returns those of a peer's entries that win, and the writes of this node
// that lose to them. The error is for the first entry refused; the others count.
func (r *replica) merge(incoming []Entry) (winners []Entry, conflicts []Conflict, refused error) {
	won := make(map[string]Entry)
	count, bytes := len(r.entries), r.bytes
	for _, e := range incoming {
		old, exists := won[e.Key]
		if !exists {
			old, exists = r.entries[e.Key]
		}
		growth := int64(len(e.Value) - len(old.Value))
		err := e.check()
		if err == nil && !e.version().beats(old.version()) {
			continue
		}
		if err == nil && (!exists && count >= 2*maxEntries || bytes+growth > 2*maxBytes) {
			err = errFull
		}
		if err != nil {
			if refused == nil {
				refused = fmt.Errorf("refused the entry %.80q: %w", e.Key, err)
			}
			continue
		}
		if !exists {
			count++
		}
		bytes += growth
		won[e.Key] = e
	}
	for _, key := range slices.Sorted(maps.Keys(won)) {
		winners = append(winners, won[key])
		if old := r.entries[key]; old.Stamp.Node == r.node && !won[key].follows(old) {
			conflicts = append(conflicts, Conflict{Lost: old, Won: won[key]})
		}
	}
	return winners, conflicts, refused
}

func (r *replica) apply(entries []Entry, now time.Time) {
	for _, e := range entries {
		old := r.entries[e.Key]
		r.entries[e.Key] = e
		r.digest ^= old.sum ^ e.sum
		r.bytes += int64(len(e.Value) - len(old.Value))
		if e.Stamp.Time <= wall(now)+maxLead {
			r.clock = max(r.clock, e.Stamp.Time)
		}
	}
}

// diff compares a peer's index with this replica. It returns the keys for which
// the peer has the better entry, and those for which this replica has.
func (r *replica) diff(index map[string]version) (pull, push []string) {
	for key, theirs := range index {
		if theirs.beats(r.entries[key].version()) {
			pull = append(pull, key)
		}
	}
	for key, ours := range r.entries {
		if ours.version().beats(index[key]) {
			push = append(push, key)
		}
	}
	slices.Sort(pull)
	slices.Sort(push)
	return pull, push
}

// lookup skips the keys that have no entry.
func (r *replica) lookup(keys []string) []Entry {
	entries := make([]Entry, 0, len(keys))
	for _, key := range keys {
		if e, ok := r.entries[key]; ok {
			entries = append(entries, e)
		}
	}
	return entries
}
