package history

import (
	"strconv"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

var epoch = time.Now()

// One call in ten misses, so the ring of those reaches much further back.
func TestSampleKeepsTheShareOfMissedCalls(t *testing.T) {
	for _, c := range []struct{ size, calls, from, want int }{
		{0, 100, 0, 0}, {2048, 100, 0, 100}, {2048, 100, 60, 40}, {2048, 10_000, 0, 569}, {120, 10_000, 0, 99},
	} {
		h := New(c.size, epoch, nil)
		for i := range c.calls {
			ended := &Call{Arrived: time.Duration(i)}
			if i%10 == 0 {
				ended.Outcome = metrics.Rejected
			}
			h.Add(ended, nil, nil)
		}
		sample, missed := h.Sample(epoch.Add(time.Duration(c.from))), 0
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

// A reader lets go of the lock on its way, and must then not take a new call for an old one.
func TestReadersSeeWholeCallsWhileOthersAreAdded(t *testing.T) {
	h, done := New(8*stride, epoch, func(id string) string { return id }), make(chan struct{})
	go func() {
		defer close(done)
		for i := range 20_000 {
			h.Add(&Call{ID: strconv.Itoa(i), Arrived: time.Duration(i), Status: i}, []scheduler.Decision{{ID: uint64(i)}},
				[]scheduler.View{{State: []int{i}, Places: make([]scheduler.PlaceView, 1)}})
		}
	}()
	for more := true; more; {
		select {
		case <-done:
			more = false
		default:
		}
		list := h.Calls(1<<30, false)
		for i, c := range list {
			if c.Status != list[0].Status-i {
				t.Fatalf("call %d of the list is %d, and the first is %d", i, c.Status, list[0].Status)
			}
		}
		if len(list) == 0 {
			continue
		}
		want := list[len(list)/2]
		got, found := h.Explain(want.ID)
		if found && (got.Decisions[0].ID != uint64(want.Status) || got.Decisions[0].State[0] != want.Status) || !found && !more {
			t.Fatalf("call %s is explained as %+v", want.ID, got)
		}
	}
}

func BenchmarkSample(b *testing.B) {
	h := New(2048, epoch, nil)
	for i := range 4096 {
		h.Add(&Call{Arrived: time.Duration(i), Outcome: metrics.Outcome(i % 2)}, nil, nil)
	}
	for b.Loop() {
		h.Sample(epoch)
	}
}
