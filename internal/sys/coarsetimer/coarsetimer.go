// Package coarsetimer puts off work that only a slow call needs, such as watching its
// client, so that a quick call never pays for it.
//
// A runtime timer for each call would cost as much as the work: setting one often
// wakes another thread. Here all timers share one, which runs only while some are set.
package coarsetimer

import (
	"sync"
	"time"
)

// Delay is the longest that a timer waits. It may fire at any time before that.
const Delay = 20 * time.Millisecond

// Timer runs its function once after each Start, unless it is stopped first.
type Timer struct {
	fire func()
	// place is 1 more than its index in the list, or 0.
	place int
}

var list struct {
	sync.Mutex
	timers  []*Timer
	pending bool
}

// New returns a stopped timer. The function runs under the lock of all timers, so
// it must be brief and use none of them.
func New(fire func()) *Timer { return &Timer{fire: fire} }

// Start does nothing if the timer is already set.
func (t *Timer) Start() {
	list.Lock()
	defer list.Unlock()
	if t.place == 0 {
		list.timers = append(list.timers, t)
		t.place = len(list.timers)
	}
	if !list.pending {
		list.pending = true
		time.AfterFunc(Delay, fireAll)
	}
}

// Stop returns once the function has either run to its end, or will not run.
func (t *Timer) Stop() {
	list.Lock()
	defer list.Unlock()
	if t.place == 0 {
		return
	}
	end := len(list.timers) - 1
	last := list.timers[end]
	list.timers[t.place-1], last.place = last, t.place
	list.timers[end], list.timers, t.place = nil, list.timers[:end], 0
}

func fireAll() {
	list.Lock()
	defer list.Unlock()
	for _, t := range list.timers {
		t.place = 0
		t.fire()
	}
	clear(list.timers)
	list.timers, list.pending = list.timers[:0], false
}
