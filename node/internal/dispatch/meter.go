package dispatch

import (
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// recentCalls is how many response times a meter keeps, for percentiles.
	recentCalls = 1024
	mixedFor    = time.Minute
)

// meter measures a function's calls at this node for the core controller, and
// tells routing what its quota does to them. Guarded by Dispatcher.mu.
type meter struct {
	running  int
	arrivals time.Duration // of the running calls, added up; overflow cancels out
	at       time.Duration // up to when traffic.Running is counted
	traffic  Traffic
	recent   []time.Duration
	next     int // the oldest of recent, once it is full

	throttle Throttle
	paced    *scheduler.Function // nil until there has been a quota
	slots    int
	// Until mixedUntil the function's run times include calls on a GPU, which no
	// quota slows. Routing then goes by them as they are.
	mixedUntil time.Duration
}

// Traffic is a function's calls at this node over some time.
type Traffic struct {
	// Active counts those that were in an instance at any moment, and Completed those
	// that succeeded.
	Active, Completed, GPUCompleted int
	// Latency adds up the response times of those completed, and Running the time
	// that all spent in the instance.
	Latency, GPULatency, Running time.Duration
	// Recent holds the latest response times, earlier ones too, in no order. It is
	// empty if none was completed.
	Recent []time.Duration
}

// Throttle is the state of the quota of a function's instance.
type Throttle struct {
	// Quota is in force, and Limit is the most that it could become, in cores. Both
	// are 0 for no quota.
	Quota, Limit float64
	// Appetite is the cores that one call takes when nothing holds it back.
	Appetite float64
	// Alert, if set, gets a value without waiting when the next call begins.
	Alert chan<- struct{}
}

// Backlog is a function's calls at this node at one moment.
type Backlog struct {
	// SLA is zero for a function that has none.
	SLA                       time.Duration
	Running, Queued, Upgraded int
	// Age is the mean time since the running calls arrived.
	Age time.Duration
	// Pressure, from 0 to 1, is how badly the node needs their slots.
	Pressure float64
}

func (m *meter) advance(now time.Duration) {
	m.traffic.Running, m.at = m.traffic.Running+time.Duration(m.running)*(now-m.at), now
}

// begin notes a call that is handed to a CPU instance.
func (m *meter) begin(now, arrived time.Duration) {
	m.advance(now)
	m.running, m.arrivals = m.running+1, m.arrivals+arrived
	m.traffic.Active++
	m.pace(now)
	m.alert()
}

func (m *meter) alert() {
	if alert := m.throttle.Alert; alert != nil {
		m.throttle.Alert = nil
		select {
		case alert <- struct{}{}:
		default:
		}
	}
}

// end notes that a call has left its instance. onGPU ones had no begin.
func (m *meter) end(now, arrived time.Duration, completed, onGPU bool) {
	t, latency := &m.traffic, now-arrived
	if onGPU {
		m.mixedUntil = now + mixedFor
		if m.pace(now); completed {
			t.GPUCompleted, t.GPULatency = t.GPUCompleted+1, t.GPULatency+latency
		}
		return
	}
	m.advance(now)
	m.running, m.arrivals = m.running-1, m.arrivals-arrived
	if m.pace(now); !completed {
		return
	}
	if t.Completed, t.Latency = t.Completed+1, t.Latency+latency; len(m.recent) < recentCalls {
		m.recent = append(m.recent, latency)
	} else {
		m.recent[m.next], m.next = latency, (m.next+1)%recentCalls
	}
}

// pace takes the running calls to share the quota evenly.
func (m *meter) pace(now time.Duration) {
	if m.paced == nil {
		return
	}
	speed, stretch := 1.0, 1.0
	if t := m.throttle; t.Quota > 0 && now >= m.mixedUntil {
		speed = 1 / max(1, float64(m.running)*t.Appetite/t.Quota)
		stretch = max(1, float64(min(m.running+1, m.slots))*t.Appetite/max(t.Limit, t.Quota))
	}
	m.paced.SetPace(now, speed, stretch)
}

// TakeTraffic returns the function's traffic since it was last taken.
func (d *Dispatcher) TakeTraffic(name string) (t Traffic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[name]; f != nil {
		m := &f.meter
		m.advance(d.now())
		if t, m.traffic = m.traffic, (Traffic{Active: m.running}); t.Completed > 0 {
			t.Recent = slices.Clone(m.recent)
		}
	}
	return t
}

// Backlog describes the function's calls now.
func (d *Dispatcher) Backlog(name string) Backlog {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.functions[name]
	if f == nil {
		return Backlog{}
	}
	m, now := &f.meter, d.now()
	b := Backlog{SLA: f.terms.SLA, Running: m.running}
	if backend := f.hosting.Backend; backend != nil {
		b.Upgraded = int(backend.tunnels.Load())
	}
	if m.running == 0 {
		return b
	}
	b.Age = (time.Duration(m.running)*now - m.arrivals) / time.Duration(m.running)
	var others int
	// A slow call must not keep its slot from another function, nor let the queue fill.
	if b.Queued, others = d.sched.Waiting(f.state); others > 0 {
		b.Pressure = 1
	} else if d.queue > 0 {
		b.Pressure = min(1, 2*float64(b.Queued)/float64(d.queue))
	} else if load := d.sched.Load(now); load.Free() == 0 {
		b.Pressure = 1
	}
	return b
}

// SetThrottle tells routing of the function's quota.
func (d *Dispatcher) SetThrottle(name string, t Throttle) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.functions[name]
	if f == nil {
		return
	}
	m := &f.meter
	if m.throttle = t; t.Quota > 0 {
		m.paced, m.slots = f.state, d.slots()
	}
	m.pace(d.now())
	// A call may have begun since the caller last looked.
	if m.running > 0 {
		m.alert()
	}
}
