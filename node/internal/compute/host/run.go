package host

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// run is one of a replica's programs, from a start or wake to a stop or sleep. Every
// program on the node goes through these steps, whoever asked for it: reserve, launch,
// follow its crashes and restarts, stop, release. The first group of fields never
// changes, and the rest is guarded by Host.mu.
type run struct {
	of *replica
	id string // in the runtime and the reservations
	// memory is reserved on the node, and gpuMemory on a device. Either may be 0.
	memory, gpuMemory int64
	// floats is set for a program on a GPU that no app's owner has placed. It waits
	// for a device with room, and moves to another if that one fails.
	floats bool
	// adopts is set if its container has outlived the node.
	adopts bool
	log    *instance.Log
	cancel context.CancelFunc
	ended  chan struct{} // closed once it has stopped, and released all
	// freezing orders its launches against pauses and resumes. It comes before Host.mu.
	freezing sync.Mutex

	// changed is closed, and replaced, at each launch, readiness, failure and pause.
	changed   chan struct{}
	claim     *claim
	running   *instance.Instance
	launchErr error // of the last launch
	endpoint  *dispatch.Endpoint
	server    instance.State
	readyAt   time.Time
	trouble   error // why there is no endpoint, unless it is only starting
	frozen    bool  // changing it takes both locks
	usage     instance.Usage
	health    health
	state     keeping
	// followed is set from its first readiness or failure on.
	followed bool
	// oomKillsReported counts those of usage.OOMKills that have had their event.
	oomKillsReported int64
}

// relaunches spaces out the attempts to fetch a program's files and start it.
var relaunches = backoff.Policy{Min: 250 * time.Millisecond, Max: 10 * time.Second}

// steadyRun is how long a program must have lasted for those waits to start over.
const steadyRun = time.Minute

// ready reports whether r, which may be nil, can take calls.
func (r *run) ready() bool {
	return r != nil && r.endpoint != nil && !r.claim.lost() && r.health.out == nil && r.state.serves()
}

func (r *run) failed() bool { return r.trouble != nil || r.claim.lost() || r.state.Lasting }

func (r *run) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// begin keeps r going in the background until it is cancelled. What there is room for
// is reserved before this returns, on the device if one is named. Locked.
func (h *Host) begin(r *run, device string) error {
	if r.trouble = h.reserve(r, device); r.trouble != nil {
		if !r.floats {
			return r.trouble
		}
		if r.of.origin == configured || len(h.gpus.list) > 0 {
			h.Journal.Record(r.of.App, r.of.Name, "gpu", "it takes no calls on a GPU for now: %v", r.trouble)
		}
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(h.alive)
	r.changed, r.ended, r.log = make(chan struct{}), make(chan struct{}), h.newLog(r.of)
	h.background.Go(func() { h.keep(ctx, r) })
	return nil
}

// reserve sets r's memory aside, all of it or none. Locked.
func (h *Host) reserve(r *run, device string) (err error) {
	// That the node has no GPU is the better reason to give.
	if r.memory > 0 && (r.gpuMemory == 0 || len(h.gpus.list) > 0) {
		err = h.reservations.Reserve(r.id, r.memory)
	}
	if err == nil && r.gpuMemory > 0 {
		if r.claim, err = h.gpus.claim(r.of.Name, r.gpuMemory, device); err != nil {
			h.release(r)
		}
	}
	return err
}

// release undoes reserve. Locked.
func (h *Host) release(r *run) {
	if r.memory > 0 {
		h.reservations.Release(r.id)
	}
	h.gpus.release(r.claim)
	r.claim = nil
}

func (h *Host) keep(ctx context.Context, r *run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer close(r.ended)
	defer h.release(r)
	for wait := time.Duration(0); ctx.Err() == nil; {
		if r.floats && r.claim == nil {
			if wait = 0; !h.awaitDevice(ctx, r) {
				return
			}
		}
		began := time.Now()
		if h.serve(ctx, r); r.floats {
			h.release(r)
		}
		if time.Since(began) > steadyRun {
			wait = 0
		}
		wait = relaunches.Next(wait)
		h.unlocked(func() { backoff.Sleep(ctx, wait) })
		if r.floats && !r.frozen {
			if err := h.reserve(r, ""); err != nil {
				r.trouble = err
			}
		}
	}
}

// awaitDevice reports whether r has a claim, which it may never get. Locked.
func (h *Host) awaitDevice(ctx context.Context, r *run) bool {
	for len(h.gpus.list) > 0 || h.gpus.watched {
		if h.awaitChange(ctx, r, time.After(gpuInterval)); ctx.Err() != nil {
			break
		}
		if r.frozen {
			continue
		}
		if r.trouble = h.reserve(r, ""); r.trouble == nil {
			h.runChanged(r)
			return true
		}
	}
	return false
}

// serve launches r. It returns once that has failed, or r has been stopped because it
// is cancelled, has hung, has lost its state or must leave its device. It lets go of the
// lock meanwhile. Locked.
func (h *Host) serve(ctx context.Context, r *run) {
	device := r.claim.deviceID()
	var err error
	h.unlocked(func() { err = h.launch(ctx, r, device) })
	if r.launchErr = err; err != nil {
		if ctx.Err() == nil {
			h.fail(r, err)
		}
		return
	}
	r.announce()
	h.await(ctx, r, func() bool { return r.health.hung || r.state.Final && !r.of.stopping || r.floats && r.claim.lost() })
	switch {
	case ctx.Err() != nil:
	case r.health.hung:
		h.fail(r, fmt.Errorf("%w: %w", errHung, r.health.out))
	case r.state.Final:
		h.leaveState(ctx, r)
	default:
		h.fail(r, errors.New(r.claim.device.Fault))
	}
	running := r.running
	r.running = nil
	h.unlocked(running.Stop)
	r.health.reset(r.of)
	r.endpoint = nil
	if h.keepState(r); ctx.Err() == nil {
		h.runChanged(r)
	}
}

func (h *Host) launch(ctx context.Context, r *run, device string) error {
	spec, err := h.specOf(ctx, r, device)
	if err != nil {
		return err
	}
	r.freezing.Lock()
	defer r.freezing.Unlock()
	spec.Paused = r.frozen
	running, err := h.runtime.Start(ctx, spec, func(s instance.State) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.follow(r, s)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	r.running = running
	return err
}

// fail takes a failure that the host has found, of which the program's driver knows nothing. Locked.
func (h *Host) fail(r *run, cause error) {
	r.log.Note(cause.Error())
	h.follow(r, instance.State{Failure: &instance.Failure{Cause: cause}})
}

// follow takes a readiness or a failure. Locked.
func (h *Host) follow(r *run, s instance.State) {
	r.endpoint, r.server, r.readyAt, r.trouble = r.claim.follow(s, r.of.calls), s, time.Now(), nil
	h.keepState(r)
	if r.health.reset(r.of); s.Failure != nil {
		r.trouble = s.Failure.Cause
	}
	switch i := r.of; {
	case i.origin == task:
		select {
		case i.states <- s:
		default:
		}
	case r.floats && s.Failure == nil:
		h.Journal.Record(i.App, i.Name, "gpu", "its variant on GPU %s is ready", r.claim.id)
	case r.floats:
		r.trouble = fmt.Errorf("its variant on GPU %s failed: %w", r.claim.id, r.trouble)
		h.Journal.Record(i.App, i.Name, "gpu", "%v", r.trouble)
	case i.origin == configured && errors.Is(r.trouble, errHung):
		h.noteFailure(i, s.Failure)
	case i.origin == configured || i.main != r || i.stopping || r.state.holder != nil:
	case s.Failure == nil:
		h.Journal.Record(i.App, i.Name, "ready", "instance %s is ready", i.id)
	default:
		if h.noteFailure(i, s.Failure); s.Failure.OOM {
			r.oomKillsReported++
		}
	}
	h.runChanged(r)
}

// runChanged passes a change on, unless r is on its way out. Locked.
func (h *Host) runChanged(r *run) {
	r.announce()
	if i := r.of; (r == i.main || r == i.variant) && !i.stopping && i.origin != task {
		h.changed(i)
	}
}

// await returns once done is true, or r or ctx has ended. It lets go of the lock
// meanwhile. Locked.
func (h *Host) await(ctx context.Context, r *run, done func() bool) {
	for going := true; going && !done(); {
		going = h.awaitChange(ctx, r, nil)
	}
}

// awaitChange returns false if r or ctx ends first. Locked.
func (h *Host) awaitChange(ctx context.Context, r *run, due <-chan time.Time) bool {
	var devices chan struct{}
	if r.floats {
		devices = h.gpus.changed
	}
	changed := r.changed
	h.mu.Unlock()
	defer h.mu.Lock()
	select {
	case <-changed:
	case <-devices:
	case <-due:
	case <-r.ended:
		return false
	case <-ctx.Done():
		return false
	}
	return true
}

// setFrozen returns once r, which may be nil, is frozen or thawed. One that is yet to
// be launched starts that way.
func (h *Host) setFrozen(r *run, frozen bool) error {
	if r == nil {
		return nil
	}
	r.freezing.Lock()
	defer r.freezing.Unlock()
	h.mu.Lock()
	running := r.running
	h.mu.Unlock()
	if running != nil {
		if err := running.SetPaused(frozen); err != nil && !errors.Is(err, instance.ErrStopped) {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r.frozen = frozen
	r.health.reset(r.of)
	r.announce()
	return nil
}

// problem says why r, which floats, takes no calls, if it does not. Locked.
func (r *run) problem() string {
	switch {
	case r.health.out != nil:
		return validText(r.health.out.Error())
	case r.endpoint != nil:
		return ""
	case r.trouble == nil:
		return "its variant is starting"
	}
	return validText(r.trouble.Error())
}
