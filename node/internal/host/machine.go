package host

import (
	"time"

	"github.com/prometheus/procfs"
)

// machine is the whole computer's use of memory and CPU. Off Linux it is zero.
type machine struct {
	total, available int64
	cpu              time.Duration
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
	}
	return m
}

// budget is the memory for deployed instances: what is configured, else four
// fifths of the machine's, else 1 GB.
func budget(configured int64) int64 {
	if configured > 0 {
		return configured
	}
	if total := measureMachine().total; total > 0 {
		return total / 5 * 4
	}
	return 1e9
}
