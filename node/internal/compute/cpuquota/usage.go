package cpuquota

import (
	"context"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// memoryPatience bounds a reading of memory. One that has to go through Docker is left out.
	memoryPatience = 20 * time.Millisecond
	// spareLasts is how long a reading of the machine's free memory and idle time is used.
	spareLasts = 80 * time.Millisecond
)

// gauge tells routing what the instances that have calls are using. That must be known
// well within a deadline, and so far sooner than the controller's own measurements.
type gauge struct {
	*Controller
	serving  map[string]*instance.Instance
	hostings int
	listed   time.Time
	spare    int64
	idle     time.Duration
	spareAt  time.Time
}

func (g *gauge) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	g.readMachine()
	for {
		select {
		case <-timer.C:
		case <-g.dispatcher.Roused():
		case <-g.alive.Done():
			return
		}
		names, next, hostings := g.dispatcher.Due()
		timer.Reset(next)
		if len(names) > 0 && (hostings != g.hostings || time.Since(g.listed) > g.config.CoresInterval) {
			g.list(hostings)
		}
		for _, name := range names {
			g.dispatcher.Measure(name, g.read(g.serving[name]))
		}
	}
}

func (g *gauge) readMachine() {
	before, since := g.idle, time.Since(g.spareAt)
	g.spare, g.idle = g.host.Spare()
	if g.spareAt = time.Now(); before > 0 {
		g.dispatcher.SetIdle((g.idle - before).Seconds() / since.Seconds())
	}
}

func (g *gauge) list(hostings int) {
	g.serving, g.hostings, g.listed = map[string]*instance.Instance{}, hostings, time.Now()
	for _, r := range g.host.Running() {
		if r.Serving {
			g.serving[r.Function] = r.Instance
		}
	}
}

func (g *gauge) read(i *instance.Instance) (u scheduler.Usage) {
	if i == nil || i.Traits().Remote {
		return scheduler.Usage{Remote: true}
	}
	if time.Since(g.spareAt) > spareLasts {
		g.readMachine()
	}
	u.Forks = i.Traits().Forks
	ctx, cancel := context.WithTimeout(g.alive, memoryPatience)
	defer cancel()
	if usage, err := i.Usage(ctx); err == nil {
		u.CPU, u.Memory, u.MaxMemory, u.OOMKills = usage.CPU, usage.Memory, g.room(i, usage.Memory), usage.OOMKills
	} else if u.CPU, err = i.CPUTime(); err != nil {
		return scheduler.Usage{Remote: true}
	}
	return u
}

// room is the most memory that an instance could have, if it has that much now.
func (g *gauge) room(i *instance.Instance, used int64) int64 {
	if limit := i.MaxMemory(); limit > 0 {
		return limit
	}
	if g.spare == 0 {
		return 0
	}
	return used + g.spare
}
