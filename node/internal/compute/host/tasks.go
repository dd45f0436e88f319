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

// Runnable is a function as the code of a job's tasks.
type Runnable struct {
	manifest.Function
	// These are for a deployed function. Secrets are sealed.
	App         string
	AppRevision int32
	Secrets     map[string][]byte
	FileSources []string
	// dir is a configured function's.
	dir string
}

// Configured returns the function of that name in the node's configuration, or nil.
// It has no Memory, and its Timeout is zero if it is the node's.
func (h *Host) Configured(name string) *Runnable {
	for _, f := range h.Config.Functions {
		if f.Name != name {
			continue
		}
		r := &Runnable{dir: f.Dir, Function: manifest.Function{
			Name: f.Name, URL: f.URL, Command: f.Command, Mode: f.Mode, Env: f.Env, ReadyPath: f.ReadyPath,
			StartTimeout: manifest.Duration(f.StartTimeout), GPU: f.GPU,
		}}
		if f.Timeout != h.Config.Timeout {
			r.Timeout = manifest.Duration(f.Timeout)
		}
		return r
	}
	return nil
}

// CanRun says why this machine cannot run the function's tasks, if it cannot.
func (h *Host) CanRun(r *Runnable) error {
	switch archs := r.Architectures(); {
	case r.URL != "":
		return errors.New("the function is a url, and a task needs a command or an image")
	case r.Stateful:
		return errors.New("the function is stateful, and a task would not have its state")
	case r.GPU.Only():
		return errors.New("the function needs a GPU, and tasks are given none")
	case len(archs) > 0 && !slices.Contains(archs, runtime.GOARCH):
		return fmt.Errorf("the function has no build for %s", runtime.GOARCH)
	case r.Image != "" && !h.runtime.Capabilities().Docker:
		return errors.New("the node has no Docker")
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
	if free = h.ledger.Free() - h.Config.MemoryReserve; h.available >= 0 {
		free = min(free, h.available)
	}
	return free, h.memory - h.Config.MemoryReserve
}

// Reserve sets a task's memory aside until Release. It leaves the node its
// memory_reserve, so that no instance is moved away for a task's sake.
func (h *Host) Reserve(id string, memory int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if free := h.ledger.Free() - h.Config.MemoryReserve; free < memory {
		return fmt.Errorf("it needs %d bytes, and the node has %d free", memory, free)
	}
	// The ledger wants a byte to spare, but two tasks of 1 GiB should fit in 2 GiB.
	return h.ledger.Reserve(id, memory-1)
}

// Release undoes Reserve.
func (h *Host) Release(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ledger.Release(id)
}

// Lend charges the instances of functions that are used for jobs, and not for
// calls, only the memory that they use. Any other gets its reservation back as
// soon as there is room. usedForJobs is called with the host's lock held.
func (h *Host) Lend(usedForJobs func(manifest.Function) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, i := range h.instances {
		if i.life == nil || i.stopping || i.spec.Memory == 0 {
			continue
		}
		reserved := i.spec.Memory
		if !i.spec.Stateful && usedForJobs(i.spec) {
			if total, idle := h.Dispatcher.Demand(i.spec.Name); total == 0 || idle > time.Duration(i.spec.Idle) {
				reserved = 0
			}
		}
		_ = h.ledger.Reserve(i.life.id, reserved) // The next call tries again.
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
func (h *Host) RunTask(ctx context.Context, id string, r *Runnable, memory int64, env map[string]string, t instance.Task) instance.Outcome {
	f := r.Function
	f.Memory, f.Env = memory, maps.Clone(env)
	maps.Copy(f.Env, r.Env)
	h.mu.Lock()
	log, millicores := h.logOf(f.Name), int(math.Round(t.Cores*1000))
	h.taskMillicores += millicores
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.taskMillicores -= millicores
	}()
	spec, err := h.prepare(ctx, &hosted{spec: f, app: r.App, appRevision: r.AppRevision, secrets: r.Secrets, sources: r.FileSources}, id, f, log)
	if err != nil {
		return instance.Outcome{Err: err}
	}
	spec.Dir = cmp.Or(r.dir, spec.Dir)
	if !f.GPU.IsZero() {
		giveDevice(&spec, "")
	}
	return h.runtime.RunTask(ctx, spec, t)
}
