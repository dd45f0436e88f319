package process

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/dunlin-faas/dunlin/node/internal/cgroup"
)

// clockTick is the unit of the times in /proc, on every architecture that Go has.
const clockTick = 10 * time.Millisecond

// Usage is what an instance takes of the machine.
type Usage struct {
	// Memory is the working set in bytes, or without a cgroup the resident set.
	Memory int64
	// CPU is the time used so far. A restart may set it back.
	CPU time.Duration
	// Throttled is how long a CPU quota has held it back, added up over the CPUs.
	Throttled time.Duration
	// OOMKills counts the processes killed for lack of memory, including workers
	// and calls whose death the instance survived.
	OOMKills int64
}

func (p *program) children() []*child {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.live))
}

// setFrozen must not run at the same time as start.
func (p *program) setFrozen(frozen bool) error {
	change, sig := p.Group.Thaw, syscall.SIGCONT
	if frozen {
		change, sig = p.Group.Freeze, syscall.SIGSTOP
	}
	if err := change(); !errors.Is(err, cgroup.ErrUnavailable) {
		return err
	}
	for _, c := range p.children() {
		c.signal(sig)
	}
	return nil
}

func (p *program) usage() (Usage, error) {
	memory, memoryErr := p.Group.Memory()
	cpu, cpuErr := p.Group.CPU()
	if memoryErr != nil || cpuErr != nil {
		seen, err := p.usageFromProc()
		if err != nil {
			return Usage{}, fmt.Errorf("measuring needs cgroups or /proc: %w", err)
		}
		if memoryErr != nil {
			memory = seen.Memory
		}
		if cpuErr != nil {
			cpu = seen.CPU
		}
	}
	return Usage{Memory: memory, CPU: cpu, Throttled: p.Group.Throttled(), OOMKills: p.Group.OOMKills()}, nil
}

// usageFromProc adds up the members of the program's process groups.
func (p *program) usageFromProc() (Usage, error) {
	p.mu.Lock()
	u, groups := Usage{CPU: p.spent}, maps.Clone(p.live)
	p.mu.Unlock()
	if len(groups) == 0 {
		return u, nil
	}
	procs, err := procfs.AllProcs()
	if err != nil {
		return Usage{}, err
	}
	for _, proc := range procs {
		// Asking for the group is far cheaper than reading every process's file.
		if group, err := syscall.Getpgid(proc.PID); err != nil || groups[group] == nil {
			continue
		}
		if stat, err := proc.Stat(); err == nil {
			u.Memory += int64(stat.ResidentMemory())
			u.CPU += (time.Duration(stat.UTime+stat.STime) + time.Duration(stat.CUTime+stat.CSTime)) * clockTick
		}
	}
	return u, nil
}
