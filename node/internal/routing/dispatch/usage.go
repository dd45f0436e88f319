package dispatch

import (
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// SetCores says how many cores the functions may use together. From then on the caller
// must measure the functions that are [Dispatcher.Due].
func (d *Dispatcher) SetCores(cores float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sched.SetCores(cores)
}

// SetIdle says how many of the machine's cores have lately stood idle.
func (d *Dispatcher) SetIdle(cores float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sched.SetIdle(cores)
}

// Roused is ready when a function has become due sooner than was last said.
func (d *Dispatcher) Roused() <-chan struct{} { return d.roused }

// Due returns the functions to measure now, and how soon to ask again. hostings
// changes whenever any function's instance may have.
func (d *Dispatcher) Due() (names []string, next time.Duration, hostings int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	due, at := d.sched.Due(now, nil)
	for _, state := range due {
		if f := d.functions[state.Name()]; f != nil && f.state == state {
			names = append(names, state.Name())
		} else {
			d.sched.Measure(now, state, scheduler.Usage{Remote: true}) // It is gone, but for its last calls.
		}
	}
	d.wake()
	return names, at - now, d.hostings
}

// Measure takes what the function's instance has used.
func (d *Dispatcher) Measure(name string, u scheduler.Usage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[name]; f != nil {
		now := d.now()
		u.Quota, u.MaxQuota = f.meter.throttle.Quota, f.meter.throttle.Limit
		d.sched.Measure(now, f.state, u)
		d.updateSpeed(now, f)
		d.wake()
	}
}

// Limit returns how many of the function's calls may run here at once, and why.
func (d *Dispatcher) Limit(name string) scheduler.Limit {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[name]; f != nil {
		return d.sched.Limit(f.state)
	}
	return scheduler.Limit{}
}
