package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// Traits are those of the driver that runs the function.
func (h *Host) Traits(r *Runnable) instance.Traits { return h.runtime.Driver(r.Function).Traits() }

// CanRun says why this machine cannot run the function's tasks, if it cannot.
func (h *Host) CanRun(r *Runnable) error {
	switch archs, driver := r.Architectures(), h.Traits(r); {
	case driver.Remote:
		return errors.New("the function is a url, and a task needs a command or an image")
	case r.Stateful:
		return errors.New("the function is stateful, and a task would not have its state")
	case r.GPU.Only():
		return errors.New("the function needs a GPU, and tasks are given none")
	case len(archs) > 0 && !slices.Contains(archs, runtime.GOARCH):
		return fmt.Errorf("the function has no build for %s", runtime.GOARCH)
	case driver.Lacks != "":
		return errors.New("the node has no " + driver.Lacks)
	case r.App != "" && !driver.OwnFiles && h.runtime.Capabilities().NoCommands != instance.Gap{}:
		return errors.New("the node cannot keep commands apart; 'dunlin nodes' says why, and the node setting isolation: off runs them anyway")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Constraints)) {
		if value, has := h.Config.Labels[key]; !has || value != r.Constraints[key] {
			return fmt.Errorf("the node lacks the label %s=%s", key, r.Constraints[key])
		}
	}
	return nil
}

// Memory returns what is free of the node's memory, and all of it.
func (h *Host) Memory() (free, total int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if free = h.reservations.Free() - h.Config.MemoryReserve; h.available >= 0 {
		free = min(free, h.available)
	}
	return free, h.memory - h.Config.MemoryReserve
}

// Reserve sets a task's memory aside until Release. It leaves the node its
// memory_reserve, so that no instance is moved away for a task's sake.
func (h *Host) Reserve(id string, memory int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if free := h.reservations.Free() - h.Config.MemoryReserve; free < memory {
		return fmt.Errorf("it needs %d bytes, and the node has %d free", memory, free)
	}
	// A reservation wants a byte to spare, but two tasks of 1 GiB should fit in 2 GiB.
	return h.reservations.Reserve(id, memory-1)
}

// Release undoes Reserve.
func (h *Host) Release(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reservations.Release(id)
}

// Lend charges the instances of functions that are used for jobs, and not for
// calls, only the memory that they use. Any other gets its reservation back as
// soon as there is room. usedForJobs is called with the host's lock held.
func (h *Host) Lend(usedForJobs func(manifest.Function) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, i := range h.instances {
		if i.main == nil || i.stopping || i.Memory == 0 {
			continue
		}
		reserved := i.Memory
		if !i.Stateful && usedForJobs(i.Function) {
			if total, idle := i.calls.Demand(); total == 0 || idle > time.Duration(i.Idle) {
				reserved = 0
			}
		}
		_ = h.reservations.Reserve(i.main.id, reserved) // The next call tries again.
	}
}

// TaskCores returns the cores that running tasks have been granted.
func (h *Host) TaskCores() float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return float64(h.taskMillicores) / 1000
}

// RunTask runs the function once, with a limit on its memory and these variables
// besides its own. The caller has reserved the memory.
func (h *Host) RunTask(ctx context.Context, id string, f *Runnable, memory int64, env map[string]string, t instance.Task) instance.Outcome {
	// There is room for its readiness, and its first failure.
	i := &replica{Runnable: *f, origin: task, id: id, states: make(chan instance.State, 2)}
	i.Memory, i.Env, i.dir, i.scratch = memory, maps.Clone(env), cmp.Or(f.dir, "/"), t.Scratch
	maps.Copy(i.Env, f.Env)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.start(i, survivor{}); err != nil {
		return instance.Outcome{Err: err}
	}
	r, millicores := i.main, int(math.Round(t.Cores*1000))
	h.taskMillicores += millicores
	h.await(ctx, r, func() bool { return r.launchErr != nil || r.running != nil && len(i.states) > 0 })
	outcome, running := instance.Outcome{Err: cmp.Or(context.Cause(ctx), r.launchErr)}, r.running
	if outcome.Err == nil && running == nil {
		outcome.Err = instance.ErrStopped
	}
	h.unlocked(func() {
		if outcome.Err == nil {
			outcome = running.RunTask(ctx, t, i.states)
		}
		r.cancel()
		<-r.ended
	})
	h.taskMillicores -= millicores
	return outcome
}
