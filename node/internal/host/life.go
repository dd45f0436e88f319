package host

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/node/internal/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/instance"
	hostv1 "github.com/dunlin-faas/dunlin/proto/dunlin/host/v1"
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

	backend        *dispatch.Backend
	url            string
	readyAt        time.Time
	failed, frozen bool
	usage          instance.Usage
	// oomKillsReported counts those of usage.OOMKills that have had their event.
	oomKillsReported int64
}

// The first wait before fetching files or starting again, and the longest.
const minRetry, maxRetry = 250 * time.Millisecond, 10 * time.Second

// startLife sets memory aside, and starts the instance in the background. Locked.
func (h *Host) startLife(i *hosted, id string) error {
	if id == "" {
		id = i.id + "-" + strings.ToLower(rand.Text()[:4])
	}
	if i.spec.Memory > 0 {
		if err := h.ledger.Reserve(id, i.spec.Memory); err != nil {
			return status.Error(codes.ResourceExhausted, err.Error())
		}
	}
	ctx, cancel := context.WithCancel(h.alive)
	l := &life{id: id, cancel: cancel, launched: make(chan struct{}), changed: make(chan struct{})}
	i.life = l
	log := h.logOf(i.spec.Name)
	h.spawn(func() {
		defer close(l.launched)
		for retry := minRetry; ; retry = min(2*retry, maxRetry) {
			running, err := h.launch(ctx, i, l, log)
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
}

const noteVersion = 1

func (h *Host) launch(ctx context.Context, i *hosted, l *life, log *instance.Log) (*instance.Instance, error) {
	spec := instance.SpecOf(l.id, i.spec.Config(h.Config.Timeout))
	spec.Image, spec.Port, spec.Memory, spec.Log, spec.Dir = i.spec.Image, i.spec.Port, i.spec.Memory, log, "/"
	spec.ReadOnly = i.spec.ReadOnly
	if spec.Image != "" || spec.URL != "" {
		spec.Dir = ""
	}
	text, err := json.Marshal(note{noteVersion, i.id, i.app, i.revision, i.born})
	if err != nil {
		return nil, err
	}
	spec.Note, spec.Secrets = string(text), map[string][]byte{}
	for name, sealed := range i.secrets {
		if spec.Secrets[name], err = catalogue.OpenSecret(name, sealed, h.Key); err != nil {
			return nil, fmt.Errorf("secret %s: %w", name, err)
		}
	}
	if hash := i.spec.FilesFor(runtime.GOARCH); hash != "" {
		if err = h.Cluster.FetchFiles(ctx, hash, i.sources); err == nil {
			spec.Dir, err = h.Files.Unpacked(hash)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot get its files: %w", err)
		}
	}
	if err := h.runtime.Check(spec); err != nil {
		return nil, err
	}
	return h.runtime.Start(spec, func(s instance.State) { h.follow(i, l, s) })
}

// follow takes a readiness or a failure.
func (h *Host) follow(i *hosted, l *life, s instance.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l.backend, l.url, l.readyAt, l.failed = dispatch.NewBackend(s.Pool), s.URL, time.Now(), s.Failure != nil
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
	backend, frozen := l.backend, l.frozen
	h.spawn(func() {
		if !frozen {
			// Calls end by their own timeout. Upgraded connections need not.
			_ = backend.Quiet(h.alive, false)
			grace, cancel := context.WithTimeout(h.alive, h.Config.DrainTimeout)
			_ = backend.Quiet(grace, true)
			cancel()
		}
		l.cancel()
		if <-l.launched; l.running != nil {
			l.running.Stop()
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ledger.Release(l.id)
		done()
	})
}

func (l *life) setFrozen(ctx context.Context, frozen bool) error {
	select {
	case <-l.launched:
	case <-ctx.Done():
		return errors.New("the instance has no process yet")
	}
	switch {
	case l.running == nil:
		return instance.ErrStopped
	case frozen:
		return l.running.Pause()
	}
	return l.running.Resume()
}

// adoptTimeout bounds what a slow Docker can add to the node's start.
const adoptTimeout = 10 * time.Second

// Adopt takes over the containers that outlived the node's last run, and removes
// those that are no longer wanted. request returns how to run a function at that
// revision, or nil if it is not wanted.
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
		r.Id, r.AgeNs = n.ID, int64(time.Since(n.Born))
		if i, err := h.create(r, s.ID); err == nil {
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
