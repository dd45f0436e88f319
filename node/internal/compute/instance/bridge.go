package instance

import (
	"context"
	"net/netip"
)

// Bridge is [docker.Engine.Bridge], and zero without Docker.
func (r *Runtime) Bridge(ctx context.Context) (netip.Prefix, error) {
	if r.engine == nil {
		return netip.Prefix{}, nil
	}
	return r.engine.Bridge(ctx)
}
