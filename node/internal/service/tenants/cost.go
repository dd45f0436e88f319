package tenants

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

const (
	measureInterval = time.Second
	// measureMemory is what each interval leaves of the earlier ones' weight.
	measureMemory = 0.8
)

// machine is what a node's slots stand for, all together.
type machine struct{ cores, megabytes float64 }

func measureMachine(h Host) machine {
	status, _ := h.Status(context.Background(), &hostv1.StatusRequest{}) // It cannot fail.
	return machine{float64(runtime.NumCPU()), max(1, float64(status.GetMemoryBytes())/1e6)}
}

// price makes work cost as many slots as stand for its cores or for its memory,
// whichever is more. A node without slots counts in cores.
func (m machine) price(slots int, cores, megabytes float64) fairshare.Usage {
	return fairshare.Usage{Cores: cores, Memory: megabytes, Cost: cmp.Or(float64(slots), m.cores) * max(cores/m.cores, megabytes/m.megabytes)}
}

// slot is the rate of a call that has not been measured.
func (m machine) slot(slots int) fairshare.Usage {
	if slots == 0 {
		return fairshare.Usage{Slots: 1} // The scheduler adds the cost of its place in the instance.
	}
	return fairshare.Usage{Slots: 1, Cores: m.cores / float64(slots), Memory: m.megabytes / float64(slots), Cost: 1}
}

// meter divides what each function's instances use by the time that its calls
// hold slots. Calls that run together cannot be told apart.
type meter struct {
	ledger    *dispatch.Shares
	host      Host
	functions map[string]*reading
}

type reading struct {
	billed time.Duration
	// cpu is nil while the function is idle, when it is not measured.
	cpu map[*instance.Instance]time.Duration
	// used and held are decayed sums, in seconds.
	used, held float64
}

func (m *meter) measure(ctx context.Context) {
	instances := map[string][]*instance.Instance{}
	for _, r := range m.host.Running() {
		instances[r.Function] = append(instances[r.Function], r.Instance)
	}
	earlier := m.functions
	m.functions = make(map[string]*reading, len(instances))
	for name, list := range instances {
		r := earlier[name]
		if r == nil {
			r = new(reading)
		}
		m.functions[name] = r
		if cores, megabytes, ok := r.update(ctx, list, m.ledger.Billed(name)); ok {
			m.ledger.SetCost(name, cores, megabytes)
		}
	}
}

// update returns what one running call takes, if that is known.
func (r *reading) update(ctx context.Context, instances []*instance.Instance, billed time.Duration) (cores, megabytes float64, ok bool) {
	held, before := (billed - r.billed).Seconds(), r.cpu
	if r.billed, r.cpu = billed, nil; held <= 0 {
		return 0, 0, false
	}
	ctx, cancel := context.WithTimeout(ctx, measureInterval)
	defer cancel()
	r.cpu = map[*instance.Instance]time.Duration{}
	var used time.Duration
	for _, i := range instances {
		usage, err := i.Usage(ctx)
		if err != nil || usage == (instance.Usage{}) {
			continue
		}
		r.cpu[i], megabytes = usage.CPU, megabytes+float64(usage.Memory)/1e6
		if last, known := before[i]; known && usage.CPU >= last {
			used, ok = used+usage.CPU-last, true
		}
	}
	if !ok {
		return 0, 0, false
	}
	r.used, r.held = r.used*measureMemory+used.Seconds(), r.held*measureMemory+held
	return min(r.used/r.held, float64(runtime.NumCPU())), megabytes / max(1, held/measureInterval.Seconds()), true
}
