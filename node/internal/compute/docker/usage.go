package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// Usage reads the container's cgroup if it can. Docker may take a second to answer.
func (r *run) Usage(ctx context.Context) (process.Usage, error) {
	memory, memoryErr := r.group.Memory()
	cpu, cpuErr := r.group.CPU()
	u := process.Usage{Memory: memory, CPU: cpu, Throttled: r.group.Throttled()}
	if errors.Join(memoryErr, cpuErr) == nil {
		return u, nil
	}
	result, err := r.engine.api().ContainerStats(ctx, r.id, client.ContainerStatsOptions{})
	if err != nil {
		return process.Usage{}, fmt.Errorf("measuring the container: %w", err)
	}
	defer result.Body.Close()
	var stats container.StatsResponse
	if err := json.NewDecoder(result.Body).Decode(&stats); err != nil {
		return process.Usage{}, fmt.Errorf("measuring the container: %w", err)
	}
	m := stats.MemoryStats
	cache := cmp.Or(m.Stats["total_inactive_file"], m.Stats["inactive_file"]) // cgroup v1, v2
	u.Memory, u.Throttled = int64(m.Usage-min(cache, m.Usage)), time.Duration(stats.CPUStats.ThrottlingData.ThrottledTime)
	u.CPU = time.Duration(stats.CPUStats.CPUUsage.TotalUsage)
	r.lastCPU.Store(int64(u.CPU))
	return u, nil
}

// CPUTime never waits for Docker. Without the cgroup it is as of the last Usage.
func (r *run) CPUTime() (time.Duration, error) {
	if r.group.Exists() {
		return r.group.CPU()
	}
	return time.Duration(r.lastCPU.Load()), nil
}
