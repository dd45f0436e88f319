package dispatch

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// One call in ten misses, so the ring of those reaches much further back.
func TestSampleKeepsTheShareOfMissedCalls(t *testing.T) {
	for _, c := range []struct{ size, calls, from, want int }{
		{0, 100, 0, 0}, {2048, 100, 0, 100}, {2048, 100, 60, 40}, {2048, 10_000, 0, 569}, {120, 10_000, 0, 99},
	} {
		h := newHistory(c.size)
		for i := range c.calls {
			ended := &call{trip: trip{arrived: time.Duration(i)}}
			if i%10 == 0 {
				ended.outcome = metrics.Rejected
			}
			h.add(ended, new(scheduler.Outcome))
		}
		sample, missed := h.sample(time.Duration(c.from), nil), 0
		for _, ended := range sample {
			if !ended.Answered {
				missed++
			}
		}
		if len(sample) < c.want-1 || len(sample) > c.want || missed != len(sample)/10 {
			t.Errorf("%+v: %d of %d sampled calls missed", c, missed, len(sample))
		}
	}
}

func BenchmarkSample(b *testing.B) {
	h := newHistory(2048)
	for i := range 4096 {
		h.add(&call{trip: trip{arrived: time.Duration(i), outcome: metrics.Outcome(i % 2)}}, new(scheduler.Outcome))
	}
	into := make([]Ended, 0, 2*maxSampled)
	for b.Loop() {
		h.sample(0, into)
	}
}
