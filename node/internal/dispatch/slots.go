package dispatch

import "github.com/dunlin-faas/dunlin/scheduler"

// Load describes this node's slots and queue.
func (d *Dispatcher) Load() scheduler.Load { return d.load() }

// Resize sets the slots, at least one, and the length of the queue, at once. Calls
// that run or wait beyond the new limits are still served.
func (d *Dispatcher) Resize(slots, queue int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sched.Resize(d.now(), slots, queue)
	d.queue = queue
	d.wake()
}
