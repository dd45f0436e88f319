package dispatch

import (
	"fmt"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// declared follows a growth of the task types. Locked.
func (d *Dispatcher) declared(types []scheduler.TaskType) {
	d.types = types
	for name, f := range d.functions {
		d.fit(f)
		d.earlierRuns.recall(d.now(), name, f, types)
	}
}

// fit makes room in f for every task type. Locked.
func (d *Dispatcher) fit(f *function) {
	d.sched.Fit(f.state)
	f.series = append(f.series, make([]*metrics.Calls, len(d.types)-len(f.series))...)
	if f.lane != nil {
		f.lane.queue.Fit(len(d.types))
	}
}

// taskType reads a type's name or number. A configured type takes no lock.
func (c *call) taskType(text string) (int, error) {
	for i := range c.d.config.TaskTypes {
		if c.d.config.TaskTypes[i].Name == text {
			return i, nil
		}
	}
	// P2PFaaS clients write the number as 1.000000.
	n, err := strconv.ParseFloat(text, 64)
	whole := err == nil && n >= 0 && n < config.MaxTaskTypes && n == float64(int(n))
	if whole && int(n) < len(c.d.config.TaskTypes) {
		return int(n), nil
	}

	c.d.mu.Lock()
	types := c.d.types
	c.d.fit(c.function) // It may have been removed before the types were declared.
	c.d.mu.Unlock()
	if whole && int(n) < len(types) {
		return int(n), nil
	}
	if err == nil {
		return 0, fmt.Errorf("there is no task type %.40q; this node's task_types go from 0 to %d", text, len(types)-1)
	}
	names := make([]string, len(types))
	for i, t := range types {
		if names[i] = t.Name; t.Name == text {
			return i, nil
		}
	}
	return 0, fmt.Errorf("there is no task type %.40q; %s", text, suggest.Hint(text[:min(len(text), 80)], names))
}
