// Package gpuqueue decides which call a shared GPU runs next, and which calls go
// to a function's CPU instance instead.
//
// Each function has a [Queue], which joins the [Device] that its GPU variant is
// on. The caller asks [Device.Choose] where a call belongs, and then calls Start
// or Enqueue. After each End it calls Next until that returns nil.
//
// Nothing here does I/O, reads a clock or takes a lock.
package gpuqueue

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Forever is the patience of a call that has only the device.
const Forever = time.Duration(math.MaxInt64)

// contended is the share of time, taken by other programs, above which even an
// idle device may be the slower place.
const contended = 0.5

// Device is one GPU, and the queues that share it.
type Device struct {
	policy Policy
	alpha  float64
	places int

	queues  []*Queue // by name
	turn    int      // where round-robin goes on
	running []run

	// busy is the time with a call running, from observed up to counted.
	busy, observed, counted time.Duration
	// foreign is the share of the device's time that other programs take.
	foreign float64
}

type run struct {
	queue             *Queue
	started, expected time.Duration
}

// NewDevice returns a device that runs so many calls at once. Alpha is for Need.
func NewDevice(policy Policy, alpha float64, places int) *Device {
	return &Device{policy: policy, alpha: alpha, places: max(places, 1)}
}

// Join adds a queue, which must be on no other device.
func (d *Device) Join(q *Queue) {
	d.queues = append(d.queues, q)
	slices.SortFunc(d.queues, func(a, b *Queue) int { return cmp.Compare(a.name, b.name) })
}

// Leave removes a queue, and returns the calls that waited in it. Those that run
// must still End.
func (d *Device) Leave(q *Queue) (waiting []*Call) {
	d.queues = slices.DeleteFunc(d.queues, func(other *Queue) bool { return other == q })
	waiting, q.waiting = q.waiting, nil
	return waiting
}

// Load counts the calls that run, and those that wait.
func (d *Device) Load() (running, waiting int) {
	for _, q := range d.queues {
		waiting += len(q.waiting)
	}
	return len(d.running), waiting
}

// Observe takes the utilisation, from 0 to 1, since the last time. What the calls
// here do not account for is other programs' doing.
func (d *Device) Observe(now time.Duration, utilisation float64) {
	if d.count(now); now > d.observed {
		own := float64(d.busy) / float64(now-d.observed)
		d.foreign += (max(0, utilisation-own) - d.foreign) / 2
		d.busy, d.observed = 0, now
	}
}

// count must precede any change of d.running.
func (d *Device) count(now time.Duration) {
	if len(d.running) > 0 {
		d.busy += now - d.counted
	}
	d.counted = now
}

// stretch is how much longer a call takes for the other programs. A device slices
// its time evenly, so one that they keep busy runs calls at half speed.
func (d *Device) stretch() float64 { return 1 + d.foreign }

// runTime is 0 while it is unknown.
func (d *Device) runTime(q *Queue, taskType int) time.Duration {
	return time.Duration(float64(q.onGPU[taskType].mean) * d.stretch())
}

// wait is how long a call that joins now may expect to wait.
func (d *Device) wait(now time.Duration) (work time.Duration) {
	if len(d.running) < d.places {
		return 0
	}
	for _, r := range d.running {
		// A call that is overdue is likely to stay so.
		work += (r.started + r.expected - now).Abs()
	}
	for _, q := range d.queues {
		for _, c := range q.waiting {
			work += d.runTime(q, c.Type)
		}
	}
	return work / time.Duration(d.places)
}

// Forecast is how long a call of the queue's function would take from now, on the
// device or, if there is one and it is quicker, on the CPU instance.
func (d *Device) Forecast(now time.Duration, q *Queue, taskType int, hasCPU bool) time.Duration {
	onGPU := d.wait(now) + d.runTime(q, taskType)
	if hasCPU {
		return min(onGPU, q.cpuTime(now, taskType))
	}
	return onGPU
}

// Verdict is where a call goes.
type Verdict uint8

// The verdicts.
const (
	Run Verdict = iota // on the device, now
	Wait
	UseCPU
)

// Choose places a call that has so much time left until its deadline, or 0 if it
// has none. After waiting for its patience in vain, a call is to use the CPU.
func (d *Device) Choose(now time.Duration, q *Queue, taskType int, left time.Duration, hasCPU bool) (_ Verdict, patience time.Duration) {
	idle := len(d.running) < d.places
	gpu, cpu := d.runTime(q, taskType), q.cpuTime(now, taskType)
	switch {
	case idle && (!hasCPU || d.foreign <= contended || gpu <= cpu):
		return Run, 0
	case !hasCPU:
		return Wait, Forever
	case idle || cpu <= left || d.wait(now) >= cpu-gpu:
		// A CPU time that is unknown is 0, so this is also how it becomes known.
		return UseCPU, 0
	}
	return Wait, cpu - gpu
}

// Start takes a place on the device.
func (d *Device) Start(now time.Duration, q *Queue, taskType int) {
	d.count(now)
	d.running = append(d.running, run{q, now, d.runTime(q, taskType)})
}

// End frees the place of the queue's call that started then.
func (d *Device) End(now time.Duration, q *Queue, e Ended) {
	d.count(now)
	if at := slices.IndexFunc(d.running, func(r run) bool { return r.queue == q && r.started == e.Started }); at >= 0 {
		d.running = slices.Delete(d.running, at, at+1)
	}
	if e.Completed {
		q.onGPU[e.Type].add(now, time.Duration(float64(now-e.Started)/d.stretch()))
		q.respond(now - e.Arrived)
	}
}

// Next starts the waiting call that the policy picks, and returns it. It returns
// nil if no place is free or no call waits.
func (d *Device) Next(now time.Duration) *Call {
	if len(d.running) >= d.places {
		return nil
	}
	q := d.pick(now)
	if q == nil {
		return nil
	}
	c := q.waiting[0]
	q.Withdraw(c)
	d.Start(now, q, c.Type)
	return c
}
