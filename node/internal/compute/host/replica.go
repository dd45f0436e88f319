package host

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// origin is who asked for a replica.
type origin int

const (
	deployed   origin = iota // an app's owner
	configured               // the node's configuration
	task                     // a job, for one input
)

// replica is what users call an instance: one copy of a function on this node, running
// or cold. The first group of fields never changes, and the rest is guarded by Host.mu.
type replica struct {
	Runnable
	origin       origin
	id, revision string
	born         time.Time
	states       chan instance.State // for a task

	// calls is its place in routing, from its first start on.
	calls *dispatch.Instance
	// main runs the function's own program, and is nil while the replica is cold.
	// variant runs the one that it has for a GPU, if any.
	main, variant *run
	// awaitsState is set on a migration's target until it has the state, and
	// restoring while it takes it. Migrating is set on the source.
	awaitsState, restoring, migrating bool
	// withheld keeps calls from a source while its state is handed over.
	withheld, paused, stopping bool

	failure  *instance.Failure
	failures int32
	// These are means over the last sample: its calls, and the cores that it used.
	inFlight, cores float64
}

func (i *replica) state() placement.State {
	switch {
	case i.stopping:
		return placement.StateStopping
	case i.migrating || i.awaitsState:
		return placement.StateMigrating
	case i.main == nil:
		return placement.StateCold
	case i.paused && i.main.frozen:
		return placement.StatePaused
	case i.main.ready():
		return placement.StateReady
	case i.main.failed():
		return placement.StateFailed
	}
	return placement.StateStarting
}

func (i *replica) runs() (list []*run) {
	for _, r := range []*run{i.variant, i.main} {
		if r != nil {
			list = append(list, r)
		}
	}
	return list
}

// endpoints lists those that may have calls.
func (i *replica) endpoints() (list []*dispatch.Endpoint) {
	for _, r := range i.runs() {
		if r.endpoint != nil {
			list = append(list, r.endpoint)
		}
	}
	return list
}

// serving reports whether it may take calls now.
func (i *replica) serving() bool {
	return i.main.ready() && !i.stopping && !i.awaitsState && !i.withheld && !i.paused
}

// standby returns the replica that a function's calls wait for while none serves: the
// oldest that is starting or cold, else the newest that has failed. Locked.
func (h *Host) standby(function string) (best *replica) {
	for _, i := range h.functions[function] {
		if !i.stopping && !i.paused && (best == nil || best.main != nil && best.main.failed()) {
			best = i
		}
	}
	return best
}

// serving lists the replicas that share a function's calls, oldest first. Of a stateful
// function's, only the newest has them. Locked.
func (h *Host) serving(function string) []*replica {
	list := slices.DeleteFunc(slices.Clone(h.functions[function]), func(i *replica) bool { return !i.serving() })
	if slices.ContainsFunc(list, func(i *replica) bool { return i.Stateful }) {
		return list[len(list)-1:]
	}
	return list
}

// changed follows any change to i: it tells the dispatcher, and the app's owner. Locked.
func (h *Host) changed(i *replica) {
	if i.origin == deployed {
		h.Cluster.Changed(i.App)
	}
	var hosting dispatch.Hosting
	c := h.standby(i.Name)
	for _, c = range h.serving(i.Name) {
		for _, r := range c.runs() {
			if r.endpoint != nil && r.health.out == nil {
				hosting.Endpoints = append(hosting.Endpoints, r.endpoint)
			}
		}
	}
	if c != nil {
		hosting.Terms, hosting.Stateful, hosting.Standby = dispatch.TermsOf(c.Config(h.Config.Timeout)), c.Stateful, peerlink.Coming
		switch {
		case c.main == nil:
			hosting.Wake = func() { h.wakeOnDemand(c) }
		case c.main.failed():
			hosting.Standby = peerlink.Failed
		default:
			hosting.Busy = c.main.health.out != nil
		}
	}
	h.Dispatcher.Host(i.Name, hosting)
}

// start begins a cold replica's runs. It adopts the survivor, unless that is zero. Locked.
func (h *Host) start(i *replica, from survivor) error {
	if h.alive.Err() != nil {
		return errLeaving
	}
	if i.calls == nil {
		i.calls = h.Dispatcher.NewInstance(i.Name, i.revision, i.MaxConcurrency)
	}
	main := &run{of: i, id: i.id, frozen: from.paused, adopts: from.runID != ""}
	// A configured function is outside the node's budget, and a job has reserved for its task.
	if i.origin == deployed {
		if main.id, main.memory = from.runID, i.Memory; main.id == "" {
			main.id = i.id + "-" + strings.ToLower(rand.Text()[:4])
		}
	}
	if i.GPU.Only() {
		main.gpuMemory, main.floats = i.GPU.Memory, i.origin == configured
	}
	if err := h.begin(main, from.device); err != nil {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	if i.main, i.paused = main, from.paused; !i.GPU.Beside() || i.origin == task {
		return nil
	}
	// No function's name has a dot.
	i.variant = &run{of: i, id: main.id + ".gpu", gpuMemory: i.GPU.Memory, floats: true, frozen: from.paused}
	if i.origin == deployed {
		i.variant.memory = i.OnGPU().Memory
	}
	return h.begin(i.variant, "")
}

// stop ends i's runs once their calls have ended. It then calls done with the lock
// held. The caller sees to it that no new call comes. Locked.
func (h *Host) stop(i *replica, done func()) {
	if i.main == nil {
		done()
		return
	}
	runs, endpoints, frozen, flush := i.runs(), i.endpoints(), i.main.frozen, i.main.flusher()
	h.spawn(func() {
		if !frozen {
			// Calls end by their own timeout. Upgraded connections need not.
			_ = dispatch.Drain(h.alive, endpoints, false)
			grace, cancel := context.WithTimeout(h.alive, h.Config.DrainTimeout)
			_ = dispatch.Drain(grace, endpoints, true)
			cancel()
			flush(h.alive)
		}
		for _, r := range runs {
			r.cancel()
		}
		for _, r := range runs {
			<-r.ended
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		done()
	})
}

// pauseGrace is how long a pause waits for calls to end. Longer ones are frozen
// with the process.
const pauseGrace = 5 * time.Second

// setPaused lets go of the lock meanwhile. Locked.
func (h *Host) setPaused(ctx context.Context, i *replica, paused bool) (err error) {
	main, variant, endpoints := i.main, i.variant, i.endpoints()
	if main == nil {
		return nil
	}
	flush := main.flusher()
	if paused {
		i.paused = true
		h.changed(i)
	}
	h.unlocked(func() {
		if paused {
			grace, cancel := context.WithTimeout(ctx, pauseGrace)
			_ = dispatch.Drain(grace, endpoints, false)
			cancel()
			flush(ctx)
		}
		if err = h.setFrozen(variant, paused); err != nil {
			err = fmt.Errorf("its GPU variant: %w", err)
		} else if err = h.setFrozen(main, paused); err != nil {
			err = errors.Join(err, h.setFrozen(variant, !paused))
		}
	})
	i.paused = main.frozen && i.main == main
	h.changed(i)
	return err
}

// noteFailure records a failure. The event leaves out stderr, which may hold a
// secret. Locked.
func (h *Host) noteFailure(i *replica, f *instance.Failure) {
	kind := "failed"
	if f.OOM {
		kind = "oom"
	} else if errors.Is(f.Cause, errHung) {
		kind = "hung"
	}
	i.failure, i.failures = f, i.failures+1
	h.Journal.Record(i.App, i.Name, kind, "instance %s: %v", i.id, f.Cause)
}
