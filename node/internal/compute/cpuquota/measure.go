package cpuquota

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/cores"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

const (
	// shownPercentile is reported for a function that names none.
	shownPercentile = 95
	// reportSpan is the time constant of the reported rates and means.
	reportSpan = 3 * time.Second
	// A function with no call for this long has no response time to report.
	forgetAfter = 5 * reportSpan
)

// measurements are what is known of an instance's work.
type measurements struct {
	measuring bool
	// usage was read at readAt, during the run readIn.
	usage  instance.Usage
	readAt time.Time
	readIn int64

	cpu, throttled time.Duration // over all runs
	recent         sums
	tail           time.Duration
	lastCall       time.Time
}

// sums decay together, so that their ratios are recent means. Times are in seconds.
type sums struct{ length, cpu, throttled, calls, latency float64 }

func (s *sums) add(w cores.Window) {
	keep, calls := math.Exp(-w.Length.Seconds()/reportSpan.Seconds()), float64(w.Completed+w.GPUCompleted)
	*s = sums{
		s.length*keep + w.Length.Seconds(), s.cpu*keep + w.CPU.Seconds(), s.throttled*keep + w.Throttled.Seconds(), s.calls*keep + calls,
		s.latency*keep + w.Latency.Seconds()*float64(w.Completed) + w.GPULatency.Seconds()*float64(w.GPUCompleted),
	}
}

func (s *subject) percentile() float64 { return cmp.Or(s.Instance.Cores().Percentile, shownPercentile) }

// startMeasuring reads the instance's usage, and then its traffic, so that the two
// cover the same time. If that fails, the loop holds its quota. Locked.
func (c *Controller) startMeasuring(s *subject) {
	if s.measuring {
		return
	}
	s.measuring = true
	serving := s.Serving
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(c.alive, patience)
		defer cancel()
		run := s.Instance.Run()
		usage, err := s.Instance.Usage(ctx)
		var traffic dispatch.Traffic
		if err == nil && serving {
			traffic = s.Calls.TakeTraffic()
		}
		tail, shape := tailOf(traffic.Recent, s.percentile())
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.measuring = false; err != nil {
			return
		}
		if traffic.Completed > 0 {
			s.tail = tail
		}
		was := s.loop.Resting()
		if s.take(run, usage, traffic, shape); s.controlled && (!was || !s.loop.Resting()) {
			c.nudge()
		}
	})
}

// take closes a window.
func (s *subject) take(run int64, usage instance.Usage, t dispatch.Traffic, shape float64) {
	now, before := time.Now(), s.usage
	if usage.CPU < before.CPU {
		before = instance.Usage{} // It is a new container.
	}
	w := cores.Window{
		Length: now.Sub(s.readAt), Active: t.Active, Completed: t.Completed, Shape: shape,
		CPU: usage.CPU - before.CPU, Throttled: max(0, usage.Throttled-before.Throttled),
		Latency:      t.Latency / time.Duration(max(t.Completed, 1)),
		GPUCompleted: t.GPUCompleted, GPULatency: t.GPULatency / time.Duration(max(t.GPUCompleted, 1)),
	}
	if t.Completed+t.GPUCompleted > 0 {
		s.lastCall = now
	}
	if s.cpu, s.throttled = s.cpu+w.CPU, s.throttled+w.Throttled; !s.readAt.IsZero() {
		s.recent.add(w)
	}
	// The CPU time of a start is not the calls'.
	if run != 0 && run == s.readIn {
		s.loop.Measure(w)
	}
	s.usage, s.readAt, s.readIn = usage, now, run
}

// tailOf returns a percentile of the response times, and their mean over it if there
// are enough to tell. It sorts them.
func tailOf(times []time.Duration, percentile float64) (tail time.Duration, shape float64) {
	if len(times) == 0 {
		return 0, 0
	}
	slices.Sort(times)
	count := float64(len(times))
	tail = times[int(math.Ceil(count*percentile/100))-1]
	if count*(100-percentile) < 200 || tail <= 0 {
		return tail, 0
	}
	var total time.Duration
	for _, t := range times {
		total += t
	}
	return tail, float64(total) / count / float64(tail)
}
