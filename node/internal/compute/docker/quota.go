package docker

import (
	"context"
	"fmt"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
)

// SetQuota caps the present container's CPU, and returns the cap that Docker
// confirms. The next container starts with none.
func (s *Service) SetQuota(ctx context.Context, q cgroup.Quota) (cgroup.Quota, error) {
	if q.Cores == 0 {
		// Only an adopted container has one to lift.
		if old, err := s.quota(ctx); err != nil || old.Cores == 0 {
			return old, err
		}
	}
	var resources container.Resources
	resources.CPUQuota, resources.CPUPeriod = q.Micros()
	if _, err := s.engine.api().ContainerUpdate(ctx, s.name(), client.ContainerUpdateOptions{Resources: &resources}); err != nil {
		old, _ := s.quota(ctx) // The first error is the one to act on.
		return old, fmt.Errorf("updating the container: %w", err)
	}
	got, err := s.quota(ctx)
	if err == nil && got.Cores == 0 && q.Cores > 0 {
		err = cgroup.ErrUnavailable // Docker drops what its kernel cannot do, with a warning.
	}
	return got, err
}

func (s *Service) quota(ctx context.Context) (cgroup.Quota, error) {
	c, err := s.engine.inspect(ctx, s.name())
	if err != nil || c.HostConfig == nil {
		return cgroup.Quota{}, err
	}
	return cgroup.QuotaOf(c.HostConfig.CPUQuota, c.HostConfig.CPUPeriod), nil
}
