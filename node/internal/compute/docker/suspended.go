package docker

import (
	"context"

	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// Suspended reports whether the container is paused, or a signal has stopped one of its processes.
func (r *run) Suspended(ctx context.Context) bool {
	if process.AnySuspended(r.group.Members()) {
		return true
	}
	c, err := r.engine.inspect(ctx, r.id)
	return err == nil && c.State.Paused
}
