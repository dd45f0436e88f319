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
)

var errLeaving = status.Error(codes.Unavailable, "it is shutting down")

// Run implements HostService.
func (h *Host) Run(ctx context.Context, r *hostv1.RunRequest) (*hostv1.RunResponse, error) {
	i, err := h.create(r, survivor{})
	if err == nil && r.GetAwaitState() {
		err = h.awaitReady(ctx, i)
	}
	return &hostv1.RunResponse{}, err
}

// create adds an instance. It adopts the survivor, unless that is zero.
func (h *Host) create(r *hostv1.RunRequest, from survivor) (*replica, error) {
	i := &replica{
		Runnable: Runnable{App: r.GetApp(), AppRevision: r.GetAppRevision(), SealedSecrets: r.GetSecrets(), FileSources: r.GetFileSources(), dir: "/"},
		id:       r.GetId(), revision: r.GetRevision(), born: time.Now().Add(-time.Duration(r.GetAgeNs())), awaitsState: r.GetAwaitState(),
	}
	err := json.Unmarshal(r.GetFunction(), &i.Function)
	if err == nil {
		err = manifest.App{Name: i.App, Functions: []manifest.Function{i.Function}}.Validate()
	}
	if err != nil || i.id == "" {
		return nil, status.Errorf(codes.InvalidArgument, "instance %q cannot be run: %v", i.id, err)
	}
	name := i.Name

	h.mu.Lock()
	defer h.mu.Unlock()
	// Two nodes may both take themselves for the owner for a moment. A later round removes
	// the surplus of a function whose instances can share a node.
	twin := slices.ContainsFunc(h.functions[name], func(other *replica) bool {
		return other.App == i.App && other.revision == i.revision && !other.stopping && (i.Stateful || i.GPU.Memory > 0 || r.GetCold())
	})
	switch {
	case h.Configured(name) != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "its configuration has a function named %s too; rename one of them", name)
	case h.leaving || h.alive.Err() != nil:
		return nil, errLeaving
	case twin || h.instances[i.id] != nil:
		return nil, status.Errorf(codes.AlreadyExists, "it runs %s already", name)
	}
	if !r.GetCold() {
		if err := h.start(i, from); err != nil {
			return nil, err
		}
	}
	h.instances[i.id], h.functions[name] = i, append(h.functions[name], i)
	h.changed(i)
	return i, nil
}

func (h *Host) find(id string) (*replica, error) {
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
func (h *Host) remove(i *replica) {
	if i.stopping {
		return
	}
	i.stopping = true
	h.changed(i)
	h.stop(i, func() {
		name := i.Name
		delete(h.instances, i.id)
		if h.functions[name] = slices.DeleteFunc(h.functions[name], func(other *replica) bool { return other == i }); len(h.functions[name]) == 0 {
			delete(h.functions, name)
		}
		h.Cluster.Changed(i.App)
	})
}

// sleep leaves a placeholder. A call that comes while the process is still
// stopping starts another. Locked.
func (h *Host) sleep(i *replica) {
	was := *i // Its runs may stop only once the dispatcher has let go of them.
	i.main, i.variant, i.inFlight, i.cores, i.paused = nil, nil, 0, 0, false
	h.changed(i)
	h.stop(&was, func() { h.Cluster.Changed(i.App) })
}

// wake starts a placeholder's process. Locked.
func (h *Host) wake(i *replica) error {
	if i.main != nil || i.stopping {
		return nil
	}
	if err := h.start(i, survivor{}); err != nil {
		h.Cluster.Changed(i.App) // The owner moves a placeholder that no longer fits.
		return err
	}
	h.changed(i)
	return nil
}

func (h *Host) wakeOnDemand(i *replica) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i.main == nil && h.wake(i) == nil && i.main != nil {
		h.Journal.Record(i.App, i.Name, "wake", "a call started instance %s", i.id)
	}
}
