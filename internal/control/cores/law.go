package cores

import (
	"cmp"
	"math"
	"time"
)

// Tenths is an amount of CPU in tenths of a core, the step of all quotas.
type Tenths int

// TenthsOf rounds up. Noise in the last digits of cores adds no step.
func TenthsOf(cores float64) Tenths { return Tenths(math.Ceil(min(cores, 1e6)*10 - 1e-9)) }

// Cores returns the amount in cores.
func (t Tenths) Cores() float64 { return float64(t) / 10 }

// Law is a way to turn measurements into a quota.
type Law uint8

const (
	// Scaled multiplies the gains by the measured CPU time of a call, which gives
	// calls of any length the same dynamics, and heeds the backlog.
	Scaled Law = iota
	// Published has absolute gains and aims at the SLA itself. With a Scale of 1 it
	// is stable only for calls of more than 0.3 s of CPU.
	Published
)

// GPUMode says how a function's calls on GPUs move the target of those on the CPU.
type GPUMode uint8

const (
	// GPUBalance gives the CPU the time that makes the mean of both meet the SLA,
	// and at least half the SLA.
	GPUBalance GPUMode = iota
	// GPUIgnore takes no account of them.
	GPUIgnore
	// GPUSubtract takes the GPU's speed from the target speed, under Published. It
	// starves the CPU whenever the GPU meets the SLA.
	GPUSubtract
)

// Goal is what a loop aims for. It may change from one period to the next.
type Goal struct {
	// SLA must be positive, or the loop holds its quota.
	SLA time.Duration
	// Min and Max bound the quota. Min is at least one tenth, and wins over Max.
	Min, Max Tenths
	Law      Law
	GPU      GPUMode
	// SetPoint is the share of the SLA at which Scaled holds the mean; 0.5 for 0.
	SetPoint float64
	// Percentile, if between 0 and 100, has Scaled keep that share of the calls
	// within the SLA, in place of SetPoint.
	Percentile float64
	// Scale multiplies the error of Published; 1 for 0.
	Scale float64
}

func (g Goal) clamp(t Tenths) Tenths { return max(min(t, g.Max), g.Min, 1) }

// Window is what one period showed of an instance.
type Window struct {
	Length time.Duration
	// Active counts the calls that arrived or were in flight, and Completed those
	// that were answered.
	Active, Completed int
	// Latency is the mean response time of those completed, queueing included.
	Latency time.Duration
	// Shape is the mean of recent response times over their Goal.Percentile, or 0
	// if there are too few to tell.
	Shape float64
	// CPU is the time that it used, and Throttled how long its quota held it back.
	CPU, Throttled time.Duration
	// GPUCompleted and GPULatency concern the function's calls on GPUs.
	GPUCompleted int
	GPULatency   time.Duration
}

// The published gains, in cores for each unit of error.
const proportional, integral = 0.21, 0.17

// pi is the law in its incremental form. Starting from what was granted, rather
// than from what was asked for, is the anti-windup.
func pi(granted, e, previous float64) float64 {
	return granted + proportional*(e-previous) + integral*e
}

// speed is in calls a second, and 0 if none was completed.
func (w Window) speed() float64 {
	if w.Completed == 0 {
		return 0
	}
	return 1 / max(w.Latency.Seconds(), 1e-6)
}

// allowance is the mean response time, in seconds, that the SLA leaves the CPU.
func (g Goal) allowance(w Window) float64 {
	sla := g.SLA.Seconds()
	if g.GPU != GPUBalance || w.GPUCompleted == 0 || w.Completed == 0 {
		return sla
	}
	onGPU, onCPU := float64(w.GPUCompleted), float64(w.Completed)
	return max((sla*(onGPU+onCPU)-w.GPULatency.Seconds()*onGPU)/onCPU, sla/2)
}

// percentileMargin keeps a percentile this far below the SLA, since it wanders.
const percentileMargin = 0.85

// target is the mean response time, in seconds, at which Scaled aims.
func (g Goal) target(w Window) float64 {
	if g.Percentile <= 0 || g.Percentile >= 100 {
		return g.allowance(w) * cmp.Or(g.SetPoint, 0.5)
	}
	// Until more is known, take response times to be exponential, as in a simple queue.
	shape := cmp.Or(w.Shape, -1/math.Log(1-g.Percentile/100))
	// A quick GPU does nothing for the slowest calls, so it earns no allowance.
	return g.SLA.Seconds() * min(shape, 1) * percentileMargin
}

func (l *Loop) measurePublished(w Window) {
	g, e, u := l.goal, 0.0, 0.0
	if w.Active > 0 || w.Completed > 0 {
		r := 1 / g.allowance(w)
		if g.GPU == GPUSubtract && w.GPUCompleted > 0 && w.GPULatency > 0 {
			r = max(0, r-1/w.GPULatency.Seconds())
		}
		if e = cmp.Or(g.Scale, 1) * (r - w.speed()); r > 0 {
			u = pi(l.share.Cores(), e, l.e)
		}
	}
	l.level, l.e = u, e
}
