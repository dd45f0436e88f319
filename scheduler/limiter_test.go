package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// closedLoop has clients that each call again soon after an answer, and a function with a pool of workers.
type closedLoop struct {
	*rig
	now time.Duration
	rng *rand.Rand
	// events are in order of time. One without a call is a client's next call.
	events []loopEvent
	// free says when each worker is.
	free    []time.Duration
	service time.Duration
}

type loopEvent struct {
	at   time.Duration
	ends *Call
}

func (l *closedLoop) schedule(e loopEvent) {
	at, _ := slices.BinarySearchFunc(l.events, e.at, func(e loopEvent, at time.Duration) int { return int(e.at - at) })
	l.events = slices.Insert(l.events, at, e)
}

func (l *closedLoop) start(c *Call) {
	worker := slices.Index(l.free, slices.Min(l.free))
	l.free[worker] = max(l.free[worker], l.now) + time.Duration(float64(l.service)*(0.9+0.2*l.rng.Float64()))
	l.schedule(loopEvent{l.free[worker], c})
}

// play goes on with another pool for that long, and returns the limit then.
func (l *closedLoop) play(workers int, service, length time.Duration) int {
	l.free, l.service = make([]time.Duration, workers), service
	for end := l.now + length; l.now < end; {
		e := l.events[0]
		l.now, l.events = e.at, l.events[1:]
		if e.ends != nil {
			l.Release(l.now, e.ends, Succeeded)
			l.schedule(loopEvent{at: l.now + time.Duration(l.rng.Int64N(int64(service)))})
		} else if c, step := l.offer(l.now, Call{Function: l.f}); step.Kind == StepRun {
			l.start(c)
		}
		for c := l.Woken(); c != nil; c = l.Woken() {
			l.start(c)
		}
	}
	return l.Limit(l.f).Calls
}

// A stall looks like a pool of one. The calls after it are too quick to have been given a limit.
func TestALimitFromAStallDoesNotOutlastIt(t *testing.T) {
	const clients = 32
	for _, c := range []struct {
		name        string
		workers     int
		service     time.Duration
		least, most int
	}{
		{"a quick server", 1, 50 * time.Microsecond, clients / 2, 1 << 20},
		{"short waits", clients, 5 * ms, clients * 3 / 4, 1 << 20},
		{"a true pool of short calls", 2, 3 * ms, 2, 8},
	} {
		for seed := range uint64(10) {
			l := &closedLoop{rig: newRig(t, 0, AutoQueue, 0, LocalPolicy{}), rng: rand.New(rand.NewPCG(seed, 2))}
			for i := range clients {
				l.schedule(loopEvent{at: time.Duration(i) * 10 * ms})
			}
			if limit := l.play(1, 20*ms, 4*time.Second); limit > 2 {
				t.Fatalf("seed %d: the stall left a limit of %d", seed, limit)
			}
			if limit := l.play(c.workers, c.service, 2*time.Second); limit < c.least || limit > c.most {
				t.Errorf("%s, seed %d: the limit is %d, want %d to %d", c.name, seed, limit, c.least, c.most)
			}
		}
	}
}
