package catalogue

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// maxValue is the largest value, in bytes.
const maxValue = 32 << 20

const (
	maxKey    = 512
	maxNodeID = 128
	maxSeen   = 256

	// maxTime is the start of the year 2200. The limit is a fixed date rather than
	// a distance from the local clock, so that all nodes accept the same entries,
	// even one that has no battery and starts in 1970.
	maxTime = 7_258_118_400_000_000
	// maxWall is the most that a local clock counts for. It leaves a year of
	// microseconds for overwriting what a node with a wild clock wrote.
	maxWall = maxTime - int64(365*24*time.Hour/time.Microsecond)
)

// Stamp orders the writes to a key.
type Stamp struct {
	// Time is a hybrid logical clock in microseconds since 1970: the wall clock,
	// or just past the latest write that the node knew of.
	Time int64
	// Node is the ID of the node that wrote, and breaks ties.
	Node string
}

func (s Stamp) compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Time, other.Time), cmp.Compare(s.Node, other.Node))
}

func (s Stamp) check() error {
	if s.Time <= 0 || s.Time > maxTime {
		return fmt.Errorf("the stamp %d is not a time from 1970 to 2200", s.Time)
	}
	return checkText("node ID", s.Node, maxNodeID)
}

// Entry is one write to a key. Value is shared: nobody may change its bytes.
type Entry struct {
	Key     string
	Value   []byte
	Deleted bool
	Stamp   Stamp

	// seen is the last write of each other node in the chain that this one
	// replaced, newest first.
	seen []Stamp
	// sum is a hash of the fields above.
	sum uint64
	// serial numbers the writes of this process, and is set only in what they return.
	serial uint64
}

// version is what decides between two entries for a key.
type version struct {
	stamp Stamp
	// sum settles equal stamps, which a node restored from a backup can issue.
	sum uint64
}

func (e Entry) version() version { return version{e.Stamp, e.sum} }

// beats is a total order, in which the zero version is last.
func (v version) beats(other version) bool {
	return cmp.Or(v.stamp.compare(other.stamp), cmp.Compare(v.sum, other.sum)) > 0
}

// follows reports whether e comes from a chain of overwrites that includes old.
func (e Entry) follows(old Entry) bool {
	if e.Stamp.Node == old.Stamp.Node {
		return e.Stamp.Time > old.Stamp.Time
	}
	for _, stamp := range e.seen {
		if stamp.Node == old.Stamp.Node {
			return stamp.Time >= old.Stamp.Time
		}
	}
	// A full list has forgotten the oldest writers.
	return len(e.seen) == maxSeen && old.Stamp.compare(e.seen[maxSeen-1]) < 0
}

// seenAfter returns the seen list of a write by node that replaces e.
func (e Entry) seenAfter(node string) []Stamp {
	seen := slices.DeleteFunc(append([]Stamp{e.Stamp}, e.seen...), func(s Stamp) bool { return s.Node == node })
	return seen[:min(len(seen), maxSeen)]
}

func (e Entry) withSum() Entry {
	head := fmt.Appendf(nil, "%d:%s %t %d", len(e.Key), e.Key, e.Deleted, len(e.seen))
	for _, stamp := range append([]Stamp{e.Stamp}, e.seen...) {
		head = fmt.Appendf(head, " %d %d:%s", stamp.Time, len(stamp.Node), stamp.Node)
	}
	h := sha256.New()
	h.Write(head)
	h.Write(e.Value)
	e.sum = binary.BigEndian.Uint64(h.Sum(nil))
	return e
}

func (e Entry) check() error {
	if err := checkText("key", e.Key, maxKey); err != nil {
		return err
	}
	switch {
	case len(e.Value) > maxValue:
		return fmt.Errorf("the value has %d bytes, over the limit of %d MiB", len(e.Value), maxValue>>20)
	case e.Deleted && len(e.Value) > 0:
		return errors.New("a deleted entry has a value")
	case len(e.seen) > maxSeen:
		return fmt.Errorf("more than %d earlier writers are listed", maxSeen)
	}
	for _, stamp := range append([]Stamp{e.Stamp}, e.seen...) {
		if err := stamp.check(); err != nil {
			return err
		}
	}
	return nil
}

func checkText(what, text string, limit int) error {
	if text == "" || len(text) > limit || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("the %s %.80q is not 1 to %d bytes of printable text", what, text, limit)
	}
	return nil
}
