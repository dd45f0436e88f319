package host

import (
	"time"

	"github.com/prometheus/procfs"

	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
)

// machine is the whole computer's use of memory and CPU. Off Linux it is zero.
type machine struct {
	total, available int64
	// idle is of the CPUs that the node may run on.
	cpu, idle time.Duration
}

func measureMachine() (m machine) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return m
	}
	if info, err := proc.Meminfo(); err == nil && info.MemTotalBytes != nil && info.MemAvailableBytes != nil {
		m.total, m.available = int64(*info.MemTotalBytes), int64(*info.MemAvailableBytes)
	}
	if stat, err := proc.Stat(); err == nil {
		c := stat.CPUTotal
		m.cpu = time.Duration((c.User + c.Nice + c.System + c.IRQ + c.SoftIRQ) * float64(time.Second))
		for _, id := range ownCPUs(proc) {
			c := stat.CPU[int64(id)]
			m.idle += time.Duration((c.Idle + c.Iowait) * float64(time.Second))
		}
	}
	return m
}

func ownCPUs(proc procfs.FS) []uint64 {
	self, err := proc.Self()
	if err != nil {
		return nil
	}
	status, _ := self.NewStatus() // Without it, no CPU is known.
	return status.CpusAllowedList
}

// budget is the memory for deployed instances: what is configured, else four
// fifths of the machine's or of the node's own limit, else 1 GB.
func budget(configured int64) int64 {
	if configured > 0 {
		return configured
	}
	if total := measureMachine().total; total > 0 {
		limit, _ := cgroup.OwnMemory()
		return min(total, limit) / 5 * 4
	}
	return 1e9
}

// spare is the memory that an instance could take now. A configured budget may be
// meant for containers, which are outside the node's own limit.
func (m machine) spare(configured int64) int64 {
	if configured > 0 {
		return m.available
	}
	_, spare := cgroup.OwnMemory()
	return min(m.available, spare)
}
