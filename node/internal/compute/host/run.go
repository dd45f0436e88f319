package host

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// life is one spell of an instance's running, from a start or wake to a stop or
// sleep. Crashes and restarts happen within it. Guarded by Host.mu.
type life struct {
	id     string // in the runtime and the ledger
	cancel context.CancelFunc
	// launched is closed once running is final: set, or nil for good.
	launched chan struct{}
	running  *instance.Instance
	// changed is closed, and replaced, at each readiness and failure.
	changed chan struct{}
	// freezing orders pauses and resumes. It comes before Host.mu.
	freezing sync.Mutex

	backend        *dispatch.Backend
	server         instance.State
	readyAt        time.Time
	failed, frozen bool
	usage          instance.Usage
	// oomKillsReported counts those of usage.OOMKills that have had their event.
	oomKillsReported int64

	// A function that runs only on a GPU has a claim, and one that has a second
	// program for it has a variant.
	claim   *claim
	variant *variant
}

// survivor is a container that outlived the node, and the device that it has.
type survivor struct {
	lifeID, device string
	paused         bool
}

// The first wait before fetching files or starting again, and the longest.
const minRetry, maxRetry = 250 * time.Millisecond, 10 * time.Second

// startLife sets memory aside, and starts the instance in the background. Locked.
func (h *Host) startLife(i *hosted, from survivor) error {
	id := from.lifeID
	if id == "" {
		id = i.id + "-" + strings.ToLower(rand.Text()[:4])
	}
	if i.spec.Memory > 0 {
		if err := h.ledger.Reserve(id, i.spec.Memory); err != nil {
			return status.Error(codes.ResourceExhausted, err.Error())
		}
	}
	ctx, cancel := context.WithCancel(h.alive)
	l := &life{id: id, cancel: cancel, launched: make(chan struct{}), changed: make(chan struct{}), frozen: from.paused}
	log := h.logOf(i.spec.Name)
	if err := h.equip(ctx, i, l, from.device, log); err != nil {
		cancel()
		h.ledger.Release(id)
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	i.life, i.paused = l, l.frozen
	h.spawn(func() {
		defer close(l.launched)
		for retry := minRetry; ; retry = min(2*retry, maxRetry) {
			running, err := h.launch(ctx, i, l, log, from.paused)
			if err == nil {
				h.mu.Lock()
				l.running = running
				h.mu.Unlock()
				return
			}
			if ctx.Err() != nil {
				return
			}
			h.follow(i, l, instance.State{Failure: &instance.Failure{Cause: err}})
			select {
			case <-time.After(retry):
			case <-ctx.Done():
				return
			}
		}
	})
	return nil
}

// note stays with a container, for the node to know it by after a restart.
type note struct {
	Version  int       `json:"version"`
	ID       string    `json:"id"`
	App      string    `json:"app"`
	Revision string    `json:"revision"`
	Born     time.Time `json:"born"`
	GPU      string    `json:"gpu,omitempty"`
	// AppRevision is in the container's environment, which must match for it to be adopted.
	AppRevision int32 `json:"app_revision,omitempty"`
}

const noteVersion = 1

func (h *Host) launch(ctx context.Context, i *hosted, l *life, log *instance.Log, paused bool) (*instance.Instance, error) {
	f, device := i.spec, l.claim.deviceID()
	if device != "" {
		f = f.OnGPU()
	}
	spec, err := h.prepare(ctx, i, l.id, f, log)
	if err != nil {
		return nil, err
	}
	if !i.spec.GPU.IsZero() {
		giveDevice(&spec, device)
	}
	text, err := json.Marshal(note{noteVersion, i.id, i.app, i.revision, i.born, device, i.appRevision})
	if err != nil {
		return nil, err
	}
	spec.Note, spec.Paused = string(text), paused
	return h.runtime.Start(spec, func(s instance.State) { h.follow(i, l, s) })
}

// prepare gathers what one of the instance's variants needs to start.
func (h *Host) prepare(ctx context.Context, i *hosted, id string, f manifest.Function, log *instance.Log) (spec instance.Spec, err error) {
	spec = instance.SpecOf(id, f.Config(h.Config.Timeout))
	spec.Image, spec.Port, spec.Memory, spec.Log, spec.Dir = f.Image, f.Port, f.Memory, log, "/"
	spec.ReadOnly = f.ReadOnly
	if spec.Image != "" || spec.URL != "" {
		spec.Dir = ""
	}
	if err = h.addVariables(ctx, &spec, i.app, i.appRevision); err != nil {
		return spec, err
	}
	if spec.Secrets, err = h.openSecrets(i.secrets); err != nil {
		return spec, err
	}
	if f.Image != "" {
		image, err := imageOf(i.spec, f.Image, spec.Secrets)
		if err != nil {
			return spec, err
		}
		spec.Pins, spec.Login = image.Pins, image.Login
	}
	if !slices.Contains(f.Secrets, f.PullSecret) {
		delete(spec.Secrets, f.PullSecret)
	}
	if hash := f.FilesFor(runtime.GOARCH); hash != "" {
		if err = h.Cluster.FetchFiles(ctx, hash, i.sources); err == nil {
			spec.Dir, err = h.Files.Unpacked(hash)
		}
		if err != nil {
			return spec, fmt.Errorf("cannot get its files: %w", err)
		}
	}
	return spec, h.runtime.Check(spec)
}

// follow takes a readiness or a failure.
func (h *Host) follow(i *hosted, l *life, s instance.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l.backend, l.server, l.readyAt, l.failed = l.claim.follow(s), s, time.Now(), s.Failure != nil
	close(l.changed)
	l.changed = make(chan struct{})
	switch {
	case i.life != l || i.stopping:
		return
	case s.Failure == nil:
		h.Journal.Record(i.app, i.spec.Name, "ready", "instance %s is ready", i.id)
	default:
		if h.noteFailure(i, s.Failure); s.Failure.OOM {
			l.oomKillsReported++
		}
	}
	h.changed(i)
}

// noteFailure records a failure. The event leaves out stderr, which may hold a
// secret. Locked.
func (h *Host) noteFailure(i *hosted, f *instance.Failure) {
	kind, loss := "failed", ""
	if f.OOM {
		kind = "oom"
	}
	if i.spec.Stateful && !i.awaitsState && i.life.backend == nil {
		loss = "; any state that it held is lost"
	}
	i.failure, i.failures = f, i.failures+1
	h.Journal.Record(i.app, i.spec.Name, kind, "instance %s: %v%s", i.id, f.Cause, loss)
}

// endLife stops l, which may be nil, once its calls have ended. It then calls
// done with the lock held. Locked.
func (h *Host) endLife(l *life, done func()) {
	if l == nil {
		done()
		return
	}
	backend, onGPU, frozen := l.backend, l.onGPU(), l.frozen
	h.spawn(func() {
		if !frozen {
			// Calls end by their own timeout. Upgraded connections need not.
			_ = backend.Quiet(h.alive, false)
			_ = onGPU.Quiet(h.alive, false)
			grace, cancel := context.WithTimeout(h.alive, h.Config.DrainTimeout)
			_ = backend.Quiet(grace, true)
			_ = onGPU.Quiet(grace, true)
			cancel()
		}
		l.cancel()
		if <-l.launched; l.running != nil {
			l.running.Stop()
		}
		l.variant.awaitEnd(h.alive)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ledger.Release(l.id)
		h.gpus.release(l.claim)
		done()
	})
}

// setFrozen returns once all of the life's processes are frozen, or thawed.
func (h *Host) setFrozen(ctx context.Context, l *life, frozen bool) error {
	select {
	case <-l.launched:
	case <-ctx.Done():
		return errors.New("the instance has no process yet")
	}
	if l.running == nil {
		return instance.ErrStopped
	}
	l.freezing.Lock()
	defer l.freezing.Unlock()
	if err := l.running.SetPaused(frozen); err != nil {
		return err
	}
	if err := h.freezeVariant(l.variant, frozen); err != nil {
		return errors.Join(fmt.Errorf("its GPU variant: %w", err), l.running.SetPaused(!frozen))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	l.frozen = frozen
	return nil
}

// adoptTimeout bounds what a slow Docker can add to the node's start.
const adoptTimeout = 10 * time.Second

// Adopt takes over the containers that outlived the node's last run, and removes
// those that are no longer wanted. One that is paused stays so until its owner
// resumes it. request returns how to run a function at that revision, or nil if it
// is not wanted.
func (h *Host) Adopt(request func(app, function, revision string) *hostv1.RunRequest) {
	ctx, cancel := context.WithTimeout(h.alive, adoptTimeout)
	defer cancel()
	survivors, err := h.runtime.Survivors(ctx)
	for _, s := range survivors {
		var n note
		if json.Unmarshal([]byte(s.Note), &n) != nil || n.Version != noteVersion {
			continue
		}
		r := request(n.App, s.Name, n.Revision)
		if r == nil {
			continue
		}
		r.Id, r.AgeNs, r.AppRevision = n.ID, int64(time.Since(n.Born)), n.AppRevision
		if i, err := h.create(r, survivor{s.ID, n.GPU, s.Paused}); err == nil {
			h.Journal.Record(n.App, s.Name, "adopt", "instance %s outlived the node, and is taken over", n.ID)
			h.awaitLaunch(ctx, i)
		}
	}
	if err = errors.Join(err, h.runtime.Sweep(ctx)); err != nil {
		h.Log.Warn("cannot clear up the containers of the last run", zap.Error(err))
	}
}

func (h *Host) awaitLaunch(ctx context.Context, i *hosted) {
	h.mu.Lock()
	l := i.life
	h.mu.Unlock()
	select {
	case <-l.launched:
	case <-ctx.Done():
	}
}
