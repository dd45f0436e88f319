// Package cpuquota is the live driver of package cores. It measures the node's
// instances, sets their CPU quotas, tells routing of them, and reports on it all.
//
// One goroutine decides. Reading and setting, which take Docker a while, happen
// beside it, one of each at a time for an instance, so a slow one holds up no other.
//
// Methods that say "locked" must be called with Controller.mu held.
package cpuquota

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/cores"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

const (
	// The backlog is watched this often in the shortest SLA, within these bounds.
	watchesPerSLA      = 10
	minWatch, maxWatch = 10 * time.Millisecond, 250 * time.Millisecond
	// patience bounds one reading or setting.
	patience = 10 * time.Second
)

// Controller sets one node's quotas. It is safe for concurrent use.
type Controller struct {
	config config.Node
	host   *host.Host
	meters *dispatch.Meters
	log    *zap.Logger

	alive      context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup
	// alert asks for a round now.
	alert chan struct{}

	mu       sync.Mutex
	subjects []*subject // in the order of host.Running
	machine  float64
	all      float64 // the cores that calls may take, the reserve included
	budget   cores.Tenths
	crowded  bool // the minimums exceed the budget
}

// Start begins to control the host's instances, until Close.
func Start(cfg config.Node, h *host.Host, meters *dispatch.Meters, log *zap.Logger) *Controller {
	c := &Controller{config: cfg, host: h, meters: meters, log: log, alert: make(chan struct{}, 1)}
	c.alive, c.end = context.WithCancel(context.Background())
	c.survey()
	c.background.Go(c.run)
	c.background.Go((&gauge{Controller: c}).run)
	return c
}

// Close leaves the quotas as they are.
func (c *Controller) Close() {
	c.end()
	c.background.Wait()
}

func (c *Controller) run() {
	period := time.NewTicker(c.config.CoresInterval)
	defer period.Stop()
	for thorough := true; ; {
		due := c.round(thorough)
		thorough = true
		select {
		case <-time.After(due):
			thorough = false
		case <-c.alert:
		case <-period.C:
			c.survey()
		case <-c.alive.Done():
			return
		}
	}
}

func (c *Controller) nudge() {
	select {
	case c.alert <- struct{}{}:
	default:
	}
}

// survey follows the host's instances and the machine's limit, and has each
// instance measured.
func (c *Controller) survey() {
	running, machine, settings := c.host.Running(), c.host.Cores(), c.config.CoresSettings
	// Tasks count as reserve, so that a job cannot leave calls less than half the machine.
	tasks := c.host.TaskCores()
	settings.CoresReserve += tasks
	all := max(machine-tasks, machine/2)
	c.meters.SetCores(all)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machine, c.budget, c.all = machine, Budget(settings, machine), all
	gone := map[*instance.Instance]*subject{}
	for _, s := range c.subjects {
		gone[s.Instance] = s
	}
	c.subjects = c.subjects[:0]
	for _, r := range running {
		s := gone[r.Instance]
		if delete(gone, r.Instance); s == nil {
			s = &subject{Running: r, since: time.Now()}
		}
		c.subjects = append(c.subjects, s)
		if s.Serving && !r.Serving {
			s.Calls.SetThrottle(dispatch.Throttle{})
		}
		s.Serving = r.Serving
		c.startMeasuring(s)
	}
	// The next round tells routing of any successor's quota.
	for _, s := range gone {
		s.Calls.SetThrottle(dispatch.Throttle{})
	}
}

// Budget is what the controller shares out: at most the machine less the reserve,
// which never takes more than half.
func Budget(settings config.CoresSettings, machine float64) cores.Tenths {
	budget := max(machine-settings.CoresReserve, machine/2)
	if settings.CoresBudget > 0 {
		budget = min(budget, settings.CoresBudget)
	}
	return max(1, tenthsWithin(budget))
}

// tenthsWithin rounds down.
func tenthsWithin(amount float64) cores.Tenths { return -cores.TenthsOf(-amount) }

// round shows each loop its backlog, shares the budget, and acts on the result. It
// returns the time until the next is due. Unless it is thorough, it passes over the
// instances that need no watching.
func (c *Controller) round(thorough bool) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.config.CoresInterval
	var loops []*cores.Loop
	var watched []*subject
	for _, s := range c.subjects {
		if s.Instance.Traits().Remote || !thorough && s.run != 0 && (!s.controlled || s.loop.Resting()) {
			continue
		}
		watched = append(watched, s)
		b := s.Calls.Backlog()
		if s.follow(b); s.run == 0 {
			next = min(next, maxWatch)
		}
		if s.controlled = c.controls(s, b); !s.controlled {
			continue
		}
		s.loop.SetGoal(c.goal(s))
		c.offerAll(s, b)
		s.loop.Watch(cores.Backlog{Calls: b.Running + b.Queued, Age: b.Age, Pressure: b.Pressure})
		if loops = append(loops, &s.loop); !s.loop.Resting() && c.config.CoresLaw == config.LawScaled {
			next = min(next, max(s.sla/watchesPerSLA, minWatch), maxWatch)
		}
	}
	fits := cores.Allocate(c.budget, loops)
	if !fits && !c.crowded {
		c.log.Warn("the busy functions' minimum quotas exceed the node's cores; each keeps its minimum", zap.Float64("cores", c.budget.Cores()))
	}
	c.crowded = !fits
	for _, s := range watched {
		c.startSetting(s)
		c.tellRouting(s)
	}
	return next
}

// controls reports whether the instance's SLA decides its quota. Upgraded
// connections have no response time to go by.
func (c *Controller) controls(s *subject, b dispatch.Backlog) bool {
	bounds := s.Instance.Cores()
	pinned := bounds.Max > 0 && tenthsWithin(bounds.Max) <= max(cores.TenthsOf(bounds.Min), 1)
	return s.sla > 0 && c.config.CoresLaw != config.Off && s.Serving && s.run != 0 && !pinned && !s.unenforced && b.Upgraded == 0
}

// offerAll lets an instance have all the cores while its calls queue for them, unless a
// setting forbids that. Routing then shares the cores out call by call, and a quota
// could only leave some idle.
func (c *Controller) offerAll(s *subject, b dispatch.Backlog) {
	if s.all = 0; c.config.CoresLaw == config.LawScaled && c.config.CoresBudget == 0 && s.Instance.Cores().Max == 0 {
		s.all = c.all
	}
	if b.ShortOfCores {
		s.shortAt = time.Now()
	}
}

func (c *Controller) goal(s *subject) cores.Goal {
	bounds := s.Instance.Cores()
	g := cores.Goal{
		SLA: s.sla, Min: min(cores.TenthsOf(bounds.Min), c.budget), Max: c.budget,
		SetPoint: c.config.CoresSetPoint, Percentile: bounds.Percentile,
	}
	if bounds.Max > 0 {
		g.Max = min(g.Max, tenthsWithin(bounds.Max))
	}
	if c.config.CoresLaw == config.LawPublished {
		g.Law = cores.Published
	}
	return g
}

// tellRouting passes on the quota that is in force. Locked.
func (c *Controller) tellRouting(s *subject) {
	if !s.Serving {
		return
	}
	t := dispatch.Throttle{Quota: s.inForce.Cores, Limit: s.limit()}
	if s.controlled && s.loop.Resting() {
		t.Alert = c.alert
	}
	s.Calls.SetThrottle(t)
}
