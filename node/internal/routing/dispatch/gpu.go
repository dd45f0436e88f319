package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/gpuqueue"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// A call that waits for a device keeps its slot. The slots thus bound the devices'
// queues, and the wait is part of the load and the run time that routing sees.

// Device is a GPU that functions share.
type Device struct {
	dispatcher *Dispatcher
	state      *gpuqueue.Device // guarded by Dispatcher.mu
}

// NewDevice returns a device that no function uses yet.
func (d *Dispatcher) NewDevice() *Device {
	return &Device{d, gpuqueue.NewDevice(gpuqueue.Policy(d.config.GPUPolicy), d.config.GPUAlpha, d.config.GPUCalls)}
}

// Observe takes the device's utilisation, from 0 to 1.
func (g *Device) Observe(utilisation float64) {
	g.dispatcher.mu.Lock()
	defer g.dispatcher.mu.Unlock()
	g.state.Observe(g.dispatcher.now(), utilisation)
}

// Load counts the calls that run on the device, and those that wait for it.
func (g *Device) Load() (running, queued int) {
	g.dispatcher.mu.Lock()
	defer g.dispatcher.mu.Unlock()
	return g.state.Load()
}

// lane is a function's way to its device. Guarded by Dispatcher.mu.
type lane struct {
	queue  *gpuqueue.Queue
	device *Device // that the queue has joined, if any
	// onGPU and onCPU count completed calls.
	onGPU, onCPU uint64
}

// waiter is a call in a lane. Its channel is closed once it has been handed to
// the GPU variant, or must choose again.
type waiter struct {
	gpuqueue.Call
	call *call
	done chan struct{}
}

// changeLane follows a change of f.endpoints. Locked.
func (f *function) changeLane(name string) {
	var device *Device
	if at := slices.IndexFunc(f.endpoints, func(e *Endpoint) bool { return e.device != nil }); at >= 0 {
		if device = f.endpoints[at].device; f.lane == nil {
			f.lane = &lane{queue: gpuqueue.NewQueue(name, len(f.series))}
		}
	}
	l := f.lane
	if l == nil || l.device == device {
		return
	}
	if l.device != nil {
		for _, c := range l.device.state.Leave(l.queue) {
			close(c.Owner.(*waiter).done)
		}
	}
	if l.device = device; device != nil {
		device.state.Join(l.queue)
	}
}

// end learns from a call that leaves its endpoint, and passes its device on. Locked.
func (l *lane) end(now time.Duration, c *call, completed bool) {
	ended := gpuqueue.Ended{Type: c.state.Type, Arrived: c.arrived, Started: c.sent, Completed: completed}
	device, count := c.endpoint.device, &l.onCPU
	if device == nil {
		l.queue.EndOnCPU(now, ended)
	} else {
		count = &l.onGPU
		device.state.End(now, l.queue, ended)
		for next := device.state.Next(now); next != nil; next = device.state.Next(now) {
			w := next.Owner.(*waiter)
			w.call.handTo(now, w.call.function.pick(w.call, device))
			close(w.done)
		}
	}
	if completed {
		*count++
	}
}

// usesGPU reports whether one of the endpoints is on a device. Locked.
func (f *function) usesGPU() bool { return f.lane != nil && f.lane.device != nil }

// sendToVariant is send for a function that has a GPU variant.
func (c *call) sendToVariant() (*proxy.Response, error) {
	if err := c.chooseVariant(); err != nil {
		return nil, err
	}
	response, err := c.exchange()
	if err == nil || c.endpoint.device == nil || !c.mayRetry(err) || !c.fallBack(err) {
		return response, err
	}
	return c.exchange()
}

// fallBack moves a call that the GPU variant could not take to the CPU one, if
// there is one.
func (c *call) fallBack(err error) bool {
	c.d.mu.Lock()
	defer c.d.mu.Unlock()
	onCPU, now := c.function.pick(c, nil), c.d.now()
	if onCPU == nil {
		return false
	}
	c.takeBack(now, scheduler.Unstarted, err)
	c.handTo(now, onCPU)
	return true
}

// chooseVariant hands the call to one of its function's endpoints, perhaps after
// a wait for the device.
func (c *call) chooseVariant() error {
	c.d.mu.Lock()
	defer c.d.mu.Unlock()
	f := c.function
	for waited := false; c.endpoint == nil; waited = true {
		if err := c.interrupted(); err != nil {
			return err
		}
		if len(f.endpoints) == 0 {
			return errWithdrawn
		}
		now, onCPU := c.d.now(), f.pick(c, nil)
		if !f.usesGPU() || waited && onCPU != nil {
			c.handTo(now, onCPU)
			break
		}
		device, queue := f.lane.device.state, f.lane.queue
		queue.SLA = f.terms.SLA
		switch verdict, patience := device.Choose(now, queue, c.state.Type, c.untilDeadline(now), onCPU != nil); verdict {
		case gpuqueue.Run:
			device.Start(now, queue, c.state.Type)
			c.handTo(now, f.pick(c, f.lane.device))
		case gpuqueue.UseCPU:
			c.handTo(now, onCPU)
		case gpuqueue.Wait:
			c.awaitDevice(queue, min(patience, c.cutoff-now))
		}
	}
	return nil
}

// awaitDevice lets go of the lock meanwhile. Locked.
func (c *call) awaitDevice(queue *gpuqueue.Queue, patience time.Duration) {
	w := &waiter{call: c, done: make(chan struct{})}
	w.Call = gpuqueue.Call{Type: c.state.Type, Arrived: c.arrived, Owner: w}
	queue.Enqueue(&w.Call)
	c.d.mu.Unlock()
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-w.done:
	case <-timer.C:
	case <-c.request.Context().Done():
	}
	c.d.mu.Lock()
	queue.Withdraw(&w.Call)
}

// untilDeadline is 0 for a call that has none, or has missed it.
func (c *call) untilDeadline(now time.Duration) time.Duration {
	left := c.state.Deadline
	if c.fromPeer && left > 0 {
		left = c.offer.Left
	}
	return max(0, left-(now-c.arrived))
}

// forecastGPU raises the run times that peers are told to what the device's queue
// and its other users make of them now. Locked.
func (f *function) forecastGPU(now time.Duration, news *scheduler.News) {
	for taskType := range news.Runs {
		run := &news.Runs[taskType]
		if expected := f.lane.device.state.Forecast(now, f.lane.queue, taskType, f.pick(nil, nil) != nil); run.Mean > 0 && expected > run.Mean {
			run.Mean = expected
		}
	}
}

// VariantCalls counts the calls that a function with a GPU variant completed here.
type VariantCalls struct {
	Function     string
	OnGPU, OnCPU uint64
}

// VariantCalls lists the functions that have had a GPU variant here, by name.
func (ms *Meters) VariantCalls() (list []VariantCalls) {
	ms.d.mu.Lock()
	defer ms.d.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(ms.d.functions)) {
		if l := ms.d.functions[name].lane; l != nil {
			list = append(list, VariantCalls{name, l.onGPU, l.onCPU})
		}
	}
	return list
}
