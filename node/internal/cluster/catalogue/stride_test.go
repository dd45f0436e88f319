package catalogue

import (
	"testing"
	"time"
)

func TestConcurrentWritesAfterAFastClockHaveDifferentTimes(t *testing.T) {
	now := time.Unix(1e9, 0)
	fast, err := newReplica("fast").write("key", nil, false, now.Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	taken := map[int64]bool{}
	for _, node := range []string{"a", "b", "c"} {
		r := newReplica(node)
		r.apply([]Entry{fast}, now)
		e, err := r.write("key", nil, false, now)
		if err != nil || e.Stamp.Time <= fast.Stamp.Time || taken[e.Stamp.Time] {
			t.Errorf("%s wrote at %d (%v), after %d; others at %v", node, e.Stamp.Time, err, fast.Stamp.Time, taken)
		}
		taken[e.Stamp.Time] = true
	}
}
