package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// variant is a GPU instance that no owner places: one beside a CPU instance, or a
// configured function's. It runs whenever a device has room. The first group of
// fields never changes, and the rest is guarded by Host.mu.
type variant struct {
	id, app, function string
	// bytes is what it needs on the device, and hostBytes in the node's ledger.
	bytes, hostBytes int64
	prepare          func(context.Context) (instance.Spec, error)
	// changed hears, with the lock held, of a new backend or trouble.
	changed     func()
	poke, ended chan struct{}
	// freezing orders its starts against pauses and resumes. It comes before Host.mu.
	freezing sync.Mutex

	claim   *claim
	running *instance.Instance
	backend *dispatch.Backend
	trouble error // why there is no backend, unless it is only starting
	frozen  bool
}

// giveDevice shows the instance that device alone, or none if it is empty.
func giveDevice(spec *instance.Spec, device string) {
	if device != "" {
		// The core controller sees none of its calls arrive, so its quota is pinned.
		limit := cmp.Or(spec.Cores.Max, float64(runtime.NumCPU()))
		spec.GPU, spec.Cores = device, config.Cores{Min: limit, Max: limit}
	}
	if spec.Image == "" {
		// By default CUDA numbers devices by speed, and not as nvidia-smi does.
		env := map[string]string{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
		maps.Copy(env, spec.Env)
		env[config.VisibleDevices], spec.Env = device, env
	}
}

// equip gives a new life what its function asks of GPUs. Locked.
func (h *Host) equip(ctx context.Context, i *hosted, l *life, device string, log *instance.Log) (err error) {
	if g := i.spec.GPU; g.Only() {
		l.claim, err = h.gpus.claim(i.spec.Name, g.Memory, device)
	} else if g.Beside() {
		f, id := i.spec.OnGPU(), l.id+variantSuffix
		l.variant = &variant{
			id: id, app: i.app, function: f.Name, bytes: g.Memory, hostBytes: f.Memory, frozen: l.frozen,
			prepare: func(ctx context.Context) (instance.Spec, error) { return h.prepare(ctx, i, id, f, log) },
			changed: func() {
				if i.life == l && !i.stopping {
					h.changed(i)
				}
			},
		}
		h.startVariant(ctx, l.variant)
	}
	return err
}

// variantSuffix has a dot, which no function's name has.
const variantSuffix = ".gpu"

// startConfiguredVariant returns what is to follow the function's CPU instance.
func (h *Host) startConfiguredVariant(f config.Function, log *instance.Log) func(instance.State) {
	v := &variant{id: f.Name + variantSuffix, function: f.Name, bytes: f.GPU.Memory}
	v.prepare = func(ctx context.Context) (instance.Spec, error) {
		spec := instance.SpecOf(v.id, f.OnGPU())
		spec.Image, spec.Port, spec.Memory, spec.Log = f.GPU.Image, f.GPU.Port, f.GPU.HostMemory, log
		if err := h.addVariables(ctx, &spec, "", 0); err != nil {
			return spec, err
		}
		return spec, h.runtime.Check(spec)
	}
	hosting := dispatch.Hosting{Terms: dispatch.TermsOf(f), MaxConcurrency: f.MaxConcurrency, Standby: peerlink.Coming}
	v.changed = func() {
		if f.GPU.Only() {
			if hosting.Backend, hosting.Standby = v.backend, peerlink.Coming; v.trouble != nil {
				hosting.Standby = peerlink.Failed
			}
		}
		if hosting.GPU = nil; hosting.Backend != nil {
			hosting.GPU = v.backend
		}
		h.Dispatcher.Host(f.Name, hosting)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.variants[f.Name] = v
	h.startVariant(h.alive, v)
	v.changed()
	return func(s instance.State) {
		h.mu.Lock()
		defer h.mu.Unlock()
		hosting.Backend, hosting.Standby = dispatch.NewBackend(s.Pool), peerlink.Failed
		v.changed()
	}
}

// startVariant keeps v running until ctx ends. If there is room now, it is set
// aside before this returns. Locked.
func (h *Host) startVariant(ctx context.Context, v *variant) {
	v.poke, v.ended = make(chan struct{}, 1), make(chan struct{})
	if h.reserve(v); v.trouble != nil && (v.app == "" || len(h.gpus.list) > 0) {
		h.Journal.Record(v.app, v.function, "gpu", "it takes no calls on a GPU for now: %v", v.trouble)
	}
	h.spawn(func() {
		defer close(v.ended)
		h.mu.Lock()
		defer h.mu.Unlock()
		for retry := minRetry; ; retry = min(2*retry, maxRetry) {
			hadRoom, hopeless := v.claim != nil, len(h.gpus.list) == 0 && !h.gpus.watched
			if hadRoom {
				h.runVariant(ctx, v)
				h.ledger.Release(v.id)
				h.gpus.release(v.claim)
				v.claim = nil
				h.awaitGPUs(ctx, v, nil, time.After(retry))
			} else if !hopeless {
				h.awaitGPUs(ctx, v, h.gpus.changed, time.After(gpuInterval))
			}
			if ctx.Err() != nil || hopeless {
				return
			}
			if !v.frozen {
				h.reserve(v)
			}
			if !hadRoom && v.claim != nil {
				v.trouble, retry = nil, minRetry
				v.changed()
			}
		}
	})
}

// reserve gives v a claim, or else trouble. Locked.
func (h *Host) reserve(v *variant) {
	if len(h.gpus.list) > 0 && v.hostBytes > 0 {
		if err := h.ledger.Reserve(v.id, v.hostBytes); err != nil {
			v.trouble = err
			return
		}
	}
	var err error
	if v.claim, err = h.gpus.claim(v.function, v.bytes, ""); err != nil {
		h.ledger.Release(v.id)
		v.trouble = err
	}
}

// awaitGPUs lets go of the lock until something happens. Locked.
func (h *Host) awaitGPUs(ctx context.Context, v *variant, changed <-chan struct{}, due <-chan time.Time) {
	h.mu.Unlock()
	defer h.mu.Lock()
	select {
	case <-changed:
	case <-due:
	case <-v.poke:
	case <-ctx.Done():
	}
}

// runVariant returns once v cannot start, has lost its device, or is no longer
// wanted. It lets go of the lock meanwhile. Locked.
func (h *Host) runVariant(ctx context.Context, v *variant) {
	c := v.claim
	h.mu.Unlock()
	running, err := h.launchVariant(ctx, v, c.id)
	h.mu.Lock()
	if err != nil {
		if ctx.Err() == nil {
			h.followVariant(v, instance.State{Failure: &instance.Failure{Cause: err}})
		}
		return
	}
	for ctx.Err() == nil && !c.lost() {
		h.awaitGPUs(ctx, v, h.gpus.changed, nil)
	}
	if c.lost() {
		h.followVariant(v, instance.State{Failure: &instance.Failure{Cause: errors.New(c.device.Fault)}})
	}
	v.running = nil
	h.mu.Unlock()
	running.Stop()
	h.mu.Lock()
	v.backend = nil
	v.changed()
}

func (h *Host) launchVariant(ctx context.Context, v *variant, device string) (*instance.Instance, error) {
	spec, err := v.prepare(ctx)
	if err != nil {
		return nil, err
	}
	giveDevice(&spec, device)
	v.freezing.Lock()
	defer v.freezing.Unlock()
	spec.Paused = v.frozen // It changes only under both locks.
	running, err := h.runtime.Start(spec, func(s instance.State) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.followVariant(v, s)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	v.running = running
	return running, err
}

// freezeVariant returns once v, which may be nil, is frozen or thawed.
func (h *Host) freezeVariant(v *variant, frozen bool) error {
	if v == nil {
		return nil
	}
	v.freezing.Lock()
	defer v.freezing.Unlock()
	h.mu.Lock()
	running := v.running
	h.mu.Unlock()
	if running != nil {
		if err := running.SetPaused(frozen); err != nil && !errors.Is(err, instance.ErrStopped) {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	v.frozen = frozen
	select {
	case v.poke <- struct{}{}: // One without a device looks for it again.
	default:
	}
	return nil
}

// followVariant takes a readiness or a failure. Locked.
func (h *Host) followVariant(v *variant, s instance.State) {
	if v.backend, v.trouble = v.claim.follow(s), nil; s.Failure == nil {
		h.Journal.Record(v.app, v.function, "gpu", "its variant on GPU %s is ready", v.claim.id)
	} else {
		v.trouble = fmt.Errorf("its variant on GPU %s failed: %w", v.claim.id, s.Failure.Cause)
		h.Journal.Record(v.app, v.function, "gpu", "%v", v.trouble)
	}
	v.changed()
}

// The methods of a variant take nil for none.

// awaitEnd follows the end of the variant's context.
func (v *variant) awaitEnd(ctx context.Context) {
	if v != nil {
		select {
		case <-v.ended:
		case <-ctx.Done():
		}
	}
}

// problem says why the variant takes no calls, if it does not. Locked.
func (v *variant) problem() string {
	switch {
	case v == nil || v.backend != nil:
		return ""
	case v.trouble == nil:
		return "its variant is starting"
	}
	return validText(v.trouble.Error())
}

// onGPU returns the backend that is on a device, if any. Locked.
func (l *life) onGPU() *dispatch.Backend {
	switch {
	case l.claim != nil:
		return l.backend
	case l.variant != nil:
		return l.variant.backend
	}
	return nil
}

// describeGPU reports on the life's device. Locked.
func (l *life) describeGPU(told *hostv1.Instance) {
	c := l.claim
	if told.GpuProblem = l.variant.problem(); l.variant != nil {
		c = l.variant.claim
	} else if c.lost() {
		told.GpuProblem = validText(c.device.Fault)
	}
	if c != nil {
		told.Gpu, told.GpuBytes = validText(c.id), c.bytes
	}
}
