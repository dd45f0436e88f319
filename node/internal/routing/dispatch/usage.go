package dispatch

import (
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// Meters is how routing and those who run instances tell each other what functions
// use and need. It is safe for concurrent use.
type Meters struct{ d *Dispatcher }

// SetCores says how many cores the functions may use together. From then on the caller
// must measure the functions that are [Meters.Due].
func (ms *Meters) SetCores(cores float64) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	ms.d.sched.SetCores(cores)
}

// SetIdle says how many of the machine's cores have lately stood idle.
func (ms *Meters) SetIdle(cores float64) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	ms.d.sched.SetIdle(cores)
}

// Roused is ready when a function has become due sooner than was last said.
func (ms *Meters) Roused() <-chan struct{} { return ms.d.roused }

// Due returns the functions to measure now, and how soon to ask again. hostings
// changes whenever any function's instance may have.
func (ms *Meters) Due() (names []string, next time.Duration, hostings int) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	now := ms.d.now()
	due, at := ms.d.sched.Due(now, nil)
	for _, state := range due {
		if f := ms.d.functions[state.Name()]; f != nil && f.state == state {
			names = append(names, state.Name())
		} else {
			ms.d.sched.Measure(now, state, scheduler.Usage{Remote: true}) // It is gone, but for its last calls.
		}
	}
	ms.d.wake()
	return names, at - now, ms.d.hostings
}

// Measure takes what the function's instances have used.
func (ms *Meters) Measure(name string, used map[*Instance]scheduler.Usage) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	f, now := ms.d.functions[name], ms.d.now()
	if f == nil {
		return
	}
	all := scheduler.Usage{Remote: true, Quota: f.quotas.quota, MaxQuota: f.quotas.limit}
	for _, e := range f.endpoints {
		if u, known := used[e.instance]; known && !u.Remote && f.holdsSlots(e) {
			e.state.Measure(now, u)
			all.Remote, all.CPU = false, all.CPU+u.CPU
		}
	}
	ms.d.sched.Measure(now, f.state, all)
	ms.d.updateSpeed(now, f)
	ms.d.wake()
}
