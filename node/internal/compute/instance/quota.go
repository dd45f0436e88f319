package instance

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
)

// Quota is a cap on an instance's CPU. The zero value is none.
type Quota = cgroup.Quota

// ErrNoQuotas means that the machine cannot cap this instance's CPU.
var ErrNoQuotas = cgroup.ErrUnavailable

// limiter holds an instance's quota. Start sets group or container, or neither for
// a URL.
type limiter struct {
	group     *cgroup.Group
	container *docker.Service

	mu    sync.Mutex // orders a change of a group's quota against a failure
	run   atomic.Int64
	count int64
}

// noteReady lifts the quota of a server that is down, so that its restart does not
// crawl. A new container has none anyway.
func (i *Instance) noteReady(ready bool) {
	l := &i.cpu
	l.mu.Lock()
	defer l.mu.Unlock()
	if ready {
		l.count++
		l.run.Store(l.count)
	} else if l.run.Store(0); l.group != nil {
		_, _ = l.group.SetQuota(Quota{}) // At worst it starts under the old one.
	}
}

// Run numbers the times that the instance has become ready, and is 0 while it is
// not. A quota lasts for one run.
func (i *Instance) Run() int64 { return i.cpu.run.Load() }

// Cores returns the bounds that the function sets on its quota.
func (i *Instance) Cores() config.Cores { return i.spec.Cores }

// MaxMemory returns the instance's limit in bytes, or 0 for none.
func (i *Instance) MaxMemory() int64 { return i.spec.Memory }

// Remote reports whether the instance is a URL, with no CPU here to measure or cap.
func (i *Instance) Remote() bool { return i.spec.URL != "" }

// SetQuota caps the CPU of an instance that is ready, and returns the cap now in
// force, which a parent cgroup may have lowered. Calls must not overlap.
func (i *Instance) SetQuota(ctx context.Context, q Quota) (Quota, error) {
	l := &i.cpu
	if l.container != nil && i.Run() != 0 {
		return l.container.SetQuota(ctx, q)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case i.Run() == 0:
		return Quota{}, nil
	case l.group == nil:
		return Quota{}, ErrNoQuotas
	}
	return l.group.SetQuota(q)
}
