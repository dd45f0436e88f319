package cgroup

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
)

// The kernel's default period, and the least CPU time that it takes for one.
const defaultPeriod, leastQuota = 100 * time.Millisecond, time.Millisecond

// Quota is a cap on CPU time in each period. With no Cores there is no cap.
type Quota struct {
	Cores  float64
	Period time.Duration
}

// Micros returns the CPU time and the period as the kernel takes them. The first
// is -1 for no cap.
func (q Quota) Micros() (cpuTime, period int64) {
	period = cmp.Or(q.Period, defaultPeriod).Microseconds()
	if q.Cores <= 0 {
		return -1, period
	}
	return max(int64(math.Round(q.Cores*float64(period))), leastQuota.Microseconds()), period
}

// QuotaOf is the reverse of Micros.
func QuotaOf(cpuTime, period int64) Quota {
	if cpuTime <= 0 || period <= 0 {
		return Quota{}
	}
	return Quota{float64(cpuTime) / float64(period), time.Duration(period) * time.Microsecond}
}

func (t *Tree) quotaFile() string {
	if t.version == 1 {
		return "cpu.cfs_quota_us"
	}
	return "cpu.max"
}

// quotaIn reads a cgroup's own quota. What is missing, or "max", is no cap.
func (t *Tree) quotaIn(dir string) Quota {
	fields := append(words(dir, t.quotaFile()), words(dir, "cpu.cfs_period_us")...)
	if len(fields) < 2 {
		return Quota{}
	}
	cpuTime, _ := strconv.ParseInt(fields[0], 10, 64)
	period, _ := strconv.ParseInt(fields[1], 10, 64)
	return QuotaOf(cpuTime, period)
}

// ceiling is the lowest quota above the tree's groups, or infinity.
func (t *Tree) ceiling() float64 {
	lowest := math.Inf(1)
	for dir := t.roots[cpu]; dir != "" && exists(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
		if q := t.quotaIn(dir); q.Cores > 0 {
			lowest = min(lowest, q.Cores)
		}
	}
	return lowest
}

// Cores is the CPU that the node and its processes may use together.
func (t *Tree) Cores() float64 {
	if !t.LimitsCPU() {
		return float64(goruntime.Cores()) // It heeds a quota, though only in whole cores.
	}
	return min(float64(runtime.NumCPU()), t.ceiling())
}

// SetQuota caps the group's CPU, and returns the cap that the kernel confirms. One
// above that of a parent is lowered to it: version 1 would refuse it, and version 2
// would show a figure that it does not honour.
func (g *Group) SetQuota(q Quota) (Quota, error) {
	dir := g.dirs[cpu]
	if dir == "" || !g.tree.LimitsCPU() {
		return Quota{}, ErrUnavailable
	}
	cpuTime, period := q.Micros()
	if most := g.tree.ceiling() * float64(period); float64(cpuTime) > most {
		cpuTime = int64(most + 1e-6)
	}
	err := g.writeQuota(dir, cpuTime, period)
	got := g.tree.quotaIn(dir)
	if want := QuotaOf(cpuTime, period); err == nil && got != want {
		err = fmt.Errorf("%g cores were asked for, but %s holds %g", want.Cores, dir, got.Cores)
	}
	return got, err
}

func (g *Group) writeQuota(dir string, cpuTime, period int64) error {
	value, file := strconv.FormatInt(cpuTime, 10), g.tree.quotaFile()
	if g.tree.version == 2 {
		if cpuTime < 0 {
			value = "max"
		}
		return write(dir, file, fmt.Sprint(value, " ", period))
	}
	if old, _ := number(dir, "cpu.cfs_period_us", ""); old != period {
		// The old time over the new period could exceed a parent's quota.
		if err := cmp.Or(write(dir, file, "-1"), write(dir, "cpu.cfs_period_us", strconv.FormatInt(period, 10))); err != nil {
			return err
		}
	}
	return write(dir, file, value)
}

// Throttled is how long a quota has held the group back, added up over the CPUs,
// as far as is known.
func (g *Group) Throttled() time.Duration {
	dir := g.dirs[cpu]
	if dir == "" {
		return 0
	}
	key, unit := "throttled_usec", time.Microsecond
	if g.tree.version == 1 {
		key, unit = "throttled_time", time.Nanosecond
	}
	n, _ := number(dir, "cpu.stat", key) // A kernel without quotas has no such figure.
	return time.Duration(n) * unit
}
