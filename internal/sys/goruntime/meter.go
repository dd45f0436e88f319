package goruntime

import (
	"math"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// trackedEvery is the share of waits that the runtime's histogram counts.
const trackedEvery = 8

// usage has averages over an interval, or totals in seconds.
type usage struct {
	// cores are the process's, and idle those that the whole machine left unused.
	cores, idle float64
	// waiting counts goroutines that could have run.
	waiting float64
}

// meter turns totals into averages.
type meter struct {
	waits  []metrics.Sample
	at     time.Time
	totals usage
}

func newMeter() *meter {
	m := &meter{waits: []metrics.Sample{{Name: "/sched/latencies:seconds"}}}
	m.measure()
	return m
}

// measure covers the time since it last did. The machine's idle time is dear to read,
// so it is known only from the second interval that is not calm. Unknown is infinite.
func (m *meter) measure() usage {
	metrics.Read(m.waits)
	before, elapsed := m.totals, time.Since(m.at).Seconds()
	m.at, m.totals = time.Now(), usage{cores: cpuSeconds(), waiting: trackedEvery * leastSum(m.waits[0].Value.Float64Histogram())}
	u := usage{cores: (m.totals.cores - before.cores) / elapsed, idle: math.Inf(1), waiting: (m.totals.waiting - before.waiting) / elapsed}
	if !u.calm() {
		if m.totals.idle = idleSeconds(); m.totals.idle > 0 && before.idle > 0 {
			u.idle = (m.totals.idle - before.idle) / elapsed
		}
	}
	return u
}

func cpuSeconds() float64 {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // It fails only for bad arguments.
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds()
}

// idleSeconds is 0 where there is no /proc.
func idleSeconds() float64 {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	stat, _ := fs.Stat() // It is empty after an error.
	return stat.CPUTotal.Idle + stat.CPUTotal.Iowait
}

// leastSum adds up a histogram's values, each as the lower bound of its bucket.
func leastSum(h *metrics.Float64Histogram) (sum float64) {
	for i, count := range h.Counts {
		if bound := h.Buckets[i]; !math.IsInf(bound, 0) {
			sum += float64(count) * bound
		}
	}
	return sum
}
