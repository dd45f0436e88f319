package callsim

import (
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// A call that its node has started waits for one of its function's workers, computes,
// and then waits for something outside. The node sees only when it ends and, as it
// would from the kernel, the CPU time that each function has used.

// instance is one function on one node.
type instance struct {
	// busy counts the workers that have a call.
	busy    int
	waiting []*call
	used    float64 // nanoseconds of CPU
}

// processor is a node's cores, which the calls that compute share evenly.
type processor struct {
	computing []*call
	at        time.Duration
	// version counts the forecasts of the next call to finish. An earlier one is void.
	version uint32
	// measureAt is when the node next measures its functions. Any other such event is void.
	measureAt time.Duration
}

// run hands a call that has its slot to the function.
func (w *world) run(c *call) {
	c.epoch++
	n := c.at
	if n.sched.Roused() {
		w.measureAt(n, w.now+1)
	}
	if i := &n.instances[c.Function]; n.Workers > 0 && i.busy >= n.Workers {
		i.waiting = append(i.waiting, c)
	} else {
		i.busy++
		w.work(c)
	}
}

func (w *world) work(c *call) {
	n := c.at
	if c.CPU == 0 {
		w.await(c)
		return
	}
	n.advance(w.now)
	c.toCompute = float64(c.CPU) / n.Speed
	n.cpu.computing = append(n.cpu.computing, c)
	w.forecastCPU(n)
}

func (w *world) await(c *call) {
	w.at(w.now+time.Duration(float64(c.Work-c.CPU)/c.at.Speed), event{kind: runEnds, call: c})
}

// freeWorker passes on the worker of a call that has ended.
func (w *world) freeWorker(n *node, function int) {
	i := &n.instances[function]
	for i.busy--; len(i.waiting) > 0 && i.busy < n.Workers; i.busy++ {
		next := i.waiting[0]
		i.waiting = slices.Delete(i.waiting, 0, 1)
		w.work(next)
	}
}

// pace is the share of a core that each computing call has.
func (n *node) pace() float64 { return min(1, float64(n.Cores)/float64(len(n.cpu.computing))) }

func (n *node) advance(now time.Duration) {
	each := float64(now-n.cpu.at) * n.pace()
	for _, c := range n.cpu.computing {
		c.toCompute -= each
		n.instances[c.Function].used += each
	}
	n.cpu.at = now
}

func (w *world) forecastCPU(n *node) {
	if n.cpu.version++; len(n.cpu.computing) == 0 {
		return
	}
	least := n.cpu.computing[0].toCompute
	for _, c := range n.cpu.computing {
		least = min(least, c.toCompute)
	}
	w.at(w.now+1+time.Duration(max(0, least)/n.pace()), event{kind: computeEnds, node: n, epoch: n.cpu.version})
}

func (w *world) computed(n *node, version uint32) {
	if !n.alive || version != n.cpu.version {
		return
	}
	n.advance(w.now)
	n.cpu.computing = slices.DeleteFunc(n.cpu.computing, func(c *call) bool {
		if c.toCompute <= 0 {
			w.await(c)
		}
		return c.toCompute <= 0
	})
	w.forecastCPU(n)
}

func (w *world) measureAt(n *node, at time.Duration) {
	n.cpu.measureAt = at
	w.at(at, event{kind: measureDue, node: n})
}

func (w *world) measure(n *node) {
	if !n.alive || n.cpu.measureAt != w.now {
		return
	}
	n.advance(w.now)
	var next time.Duration
	n.due, next = n.sched.Due(w.now, n.due[:0])
	for _, f := range n.due {
		used := n.instances[w.functions[f.Name()]].used
		n.sched.Measure(w.now, f, scheduler.Usage{Remote: n.Cores == 0, CPU: time.Duration(used)})
	}
	if next != scheduler.Never {
		w.measureAt(n, next)
	}
	w.wake(n)
}
