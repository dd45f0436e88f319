package host

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// hosted is an instance of a deployed function. The first group of fields never
// changes, and the rest is guarded by Host.mu.
type hosted struct {
	id, app, revision string
	appRevision       int32
	spec              manifest.Function
	secrets           map[string][]byte // sealed
	sources           []string
	born              time.Time

	// life is nil while the instance is cold.
	life *life
	// awaitsState is set on a migration's target until it has the state, and
	// restoring while it takes it. Migrating is set on the source.
	awaitsState, restoring, migrating bool
	// withheld keeps calls from a source while its state is handed over.
	withheld, paused, stopping bool

	failure  *instance.Failure
	failures int32
	inFlight float64
}

func (i *hosted) state() placement.State {
	switch {
	case i.stopping:
		return placement.StateStopping
	case i.migrating || i.awaitsState:
		return placement.StateMigrating
	case i.life == nil:
		return placement.StateCold
	case i.paused && i.life.frozen:
		return placement.StatePaused
	case i.life.claim.lost():
		return placement.StateFailed
	case i.life.backend != nil:
		return placement.StateReady
	case i.life.failed:
		return placement.StateFailed
	}
	return placement.StateStarting
}

// serving returns the backend that may take calls now, if any.
func (i *hosted) serving() *dispatch.Backend {
	if i.life == nil || i.stopping || i.awaitsState || i.withheld || i.paused || i.life.claim.lost() {
		return nil
	}
	return i.life.backend
}

// changed follows any change to i: it points the dispatcher at the function's
// newest instance that can serve, and tells the app's owner. Locked.
func (h *Host) changed(i *hosted) {
	h.Cluster.Changed(i.app)
	name := i.spec.Name
	var hosting dispatch.Hosting
	for _, other := range h.functions[name] {
		backend := other.serving()
		if other.stopping || other.paused || backend == nil && hosting.Backend != nil {
			continue
		}
		next := dispatch.Hosting{
			Terms: dispatch.TermsOf(other.spec.Config(h.Config.Timeout)), Stateful: other.spec.Stateful,
			MaxConcurrency: other.spec.MaxConcurrency, Backend: backend, Standby: peerlink.Coming,
		}
		switch {
		case other.life == nil:
			next.Wake = func() { h.wakeOnDemand(other) }
		case other.life.failed || other.life.claim.lost():
			next.Standby = peerlink.Failed
		case backend != nil:
			next.GPU = other.life.onGPU()
		}
		if hosting.Standby != peerlink.Coming || backend != nil {
			hosting = next
		}
	}
	if hosting.Terms.Name == "" {
		h.Dispatcher.Unhost(name)
	} else {
		h.Dispatcher.Host(name, hosting)
	}
}

// Run implements HostService.
func (h *Host) Run(ctx context.Context, r *hostv1.RunRequest) (*hostv1.RunResponse, error) {
	i, err := h.create(r, survivor{})
	if err == nil && r.GetAwaitState() {
		err = h.awaitReady(ctx, i)
	}
	return &hostv1.RunResponse{}, err
}

// create adds an instance. It adopts the survivor, unless that is zero.
func (h *Host) create(r *hostv1.RunRequest, from survivor) (*hosted, error) {
	i := &hosted{
		id: r.GetId(), app: r.GetApp(), revision: r.GetRevision(), secrets: r.GetSecrets(), sources: r.GetFileSources(),
		born: time.Now().Add(-time.Duration(r.GetAgeNs())), awaitsState: r.GetAwaitState(), appRevision: r.GetAppRevision(),
	}
	err := json.Unmarshal(r.GetFunction(), &i.spec)
	if err == nil {
		err = manifest.App{Name: i.app, Functions: []manifest.Function{i.spec}}.Validate()
	}
	if err != nil || i.id == "" {
		return nil, status.Errorf(codes.InvalidArgument, "instance %q cannot be run: %v", i.id, err)
	}
	name := i.spec.Name

	h.mu.Lock()
	defer h.mu.Unlock()
	// Two nodes may both take themselves for the owner for a moment.
	twin := slices.ContainsFunc(h.functions[name], func(other *hosted) bool {
		return other.app == i.app && other.revision == i.revision && !other.stopping
	})
	switch {
	case h.isConfigured(name):
		return nil, status.Errorf(codes.FailedPrecondition, "its configuration has a function named %s too; rename one of them", name)
	case h.leaving || h.alive.Err() != nil:
		return nil, status.Error(codes.Unavailable, "it is shutting down")
	case twin || h.instances[i.id] != nil:
		return nil, status.Errorf(codes.AlreadyExists, "it runs %s already", name)
	}
	if !r.GetCold() {
		if err := h.startLife(i, from); err != nil {
			return nil, err
		}
	}
	h.instances[i.id], h.functions[name] = i, append(h.functions[name], i)
	h.changed(i)
	return i, nil
}

func (h *Host) find(id string) (*hosted, error) {
	if i := h.instances[id]; i != nil && !i.stopping {
		return i, nil
	}
	return nil, status.Errorf(codes.NotFound, "it has no instance %.80q", id)
}

// Act implements HostService.
func (h *Host) Act(ctx context.Context, r *hostv1.ActRequest) (*hostv1.ActResponse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, err := h.find(r.GetId())
	if err != nil {
		return nil, err
	}
	switch action := placement.Kind(r.GetAction()); {
	case action == placement.Kill:
		h.remove(i)
	case i.migrating || i.awaitsState:
		err = status.Error(codes.FailedPrecondition, "the instance is migrating")
	case action == placement.Sleep:
		h.sleep(i)
	case action == placement.Wake:
		err = h.wake(i)
	case action == placement.Pause, action == placement.Resume:
		err = h.setPaused(ctx, i, action == placement.Pause)
	default:
		err = status.Errorf(codes.InvalidArgument, "unknown action %.40q", action)
	}
	return &hostv1.ActResponse{}, err
}

// remove stops the instance once its calls have ended. Locked.
func (h *Host) remove(i *hosted) {
	if i.stopping {
		return
	}
	i.stopping = true
	h.changed(i)
	h.endLife(i.life, func() {
		name := i.spec.Name
		delete(h.instances, i.id)
		if h.functions[name] = slices.DeleteFunc(h.functions[name], func(other *hosted) bool { return other == i }); len(h.functions[name]) == 0 {
			delete(h.functions, name)
		}
		h.Cluster.Changed(i.app)
	})
}

// sleep leaves a placeholder. A call that comes while the process is still
// stopping starts another. Locked.
func (h *Host) sleep(i *hosted) {
	l := i.life
	i.life, i.inFlight, i.paused = nil, 0, false
	h.changed(i)
	h.endLife(l, func() { h.Cluster.Changed(i.app) })
}

// wake starts a placeholder's process. Locked.
func (h *Host) wake(i *hosted) error {
	if i.life != nil || i.stopping {
		return nil
	}
	if err := h.startLife(i, survivor{}); err != nil {
		h.Cluster.Changed(i.app) // The owner moves a placeholder that no longer fits.
		return err
	}
	h.changed(i)
	return nil
}

func (h *Host) wakeOnDemand(i *hosted) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i.life == nil && h.wake(i) == nil && i.life != nil {
		h.Journal.Record(i.app, i.spec.Name, "wake", "a call started instance %s", i.id)
	}
}

// pauseGrace is how long a pause waits for calls to end. Longer ones are frozen
// with the process.
const pauseGrace = 5 * time.Second

// setPaused lets go of the lock meanwhile. Locked.
func (h *Host) setPaused(ctx context.Context, i *hosted, paused bool) error {
	l := i.life
	if l == nil {
		return nil
	}
	if paused {
		i.paused = true
		h.changed(i)
	}
	backend, onGPU := l.backend, l.onGPU()
	h.mu.Unlock()
	if paused {
		grace, cancel := context.WithTimeout(ctx, pauseGrace)
		_ = backend.Quiet(grace, false)
		_ = onGPU.Quiet(grace, false)
		cancel()
	}
	err := h.setFrozen(ctx, l, paused)
	h.mu.Lock()
	i.paused = l.frozen && i.life == l
	h.changed(i)
	return err
}
