package placement

import (
	"fmt"
	"math"
	"time"
)

// Load is one ready instance over the last sample.
type Load struct {
	// InFlight is the mean of its calls, running, queued or turned away, and Cores what it used.
	InFlight, Cores float64
	// Limit is how many calls it takes at once, or 0 if it has no limit of its own.
	Limit int
}

const (
	// An instance that uses from oneCoreLow to oneCoreHigh cores may be unable to use more.
	// One that uses less than waitsOnly needs no free core.
	oneCoreLow, oneCoreHigh, waitsOnly = 0.7, 1.2, 0.1
	// Instances are held back once they have this much more to do than they can take.
	heldBack = 1.25
	// Instances have helped if they gave this part of what they would in proportion.
	minGain = 0.25
	// A measurement starts warmUp after the last change. It lasts for minWindow and
	// windowCalls, or for maxWindow.
	warmUp, minWindow, maxWindow = time.Second, 2 * time.Second, 30 * time.Second
	windowCalls                  = 40
	// After a trial that has failed, the next waits twice as long as the last did.
	minPause, maxPause = 30 * time.Second, 10 * time.Minute
)

// need is how many instances it would take to carry the load with no call waiting.
func (l Load) need() float64 {
	need := min(1, l.Cores/oneCoreLow)
	if need == 1 && l.Cores <= oneCoreHigh {
		need = max(1, l.InFlight) // One thread is all that it has, whatever it lets in.
	}
	if l.Limit > 0 {
		need = max(need, l.InFlight/float64(l.Limit))
	}
	return need
}

// growth adds instances while their own limits hold a function back. A pool of workers in
// each looks just like a database that they share, so each step is a trial: it is taken
// back unless more calls are answered, or fewer wait.
type growth struct {
	// granted is the most instances that it asks for.
	granted int
	ready   int
	window  window
	// from is the instances before the trial, or 0 if there is none, and before how they did.
	from   int
	before window

	pause     time.Duration
	notBefore time.Time
	// reason explains the last step, until it has been read.
	reason string
}

// window adds up samples with the same instances.
type window struct {
	began, last             time.Time
	samples                 float64
	answered, inFlight, use float64
	need                    float64
}

func (w *window) rate() float64 { return w.answered / w.last.Sub(w.began).Seconds() }

func (w *window) meanInFlight() float64 { return w.inFlight / w.samples }

// observe returns the instances that it asks for, and whether any more are to go at once.
// wanted is what the function has been given so far.
func (g *growth) observe(now time.Time, s Sample, wanted, most int) (asked int, takeBack bool) {
	var need, use float64
	for _, l := range s.Loads {
		need, use = need+l.need(), use+l.Cores
	}
	ready, w := len(s.Loads), &g.window
	if ready == 0 || math.IsNaN(need+use) {
		return 0, false
	}
	switch g.granted = min(g.granted, wanted); {
	case ready != g.ready:
		g.ready, *w = ready, window{began: now}
	case w.last.IsZero():
		if now.Sub(w.began) >= warmUp {
			w.began, w.last = now, now
		}
	default:
		w.last, w.samples, w.answered = now, w.samples+1, w.answered+float64(s.Answered)
		w.inFlight, w.need, w.use = w.inFlight+s.InFlight, w.need+need, w.use+use
		if length := now.Sub(w.began); length >= maxWindow || length >= minWindow && w.answered >= windowCalls {
			if takeBack = g.judge(now); !takeBack && ready == wanted && !now.Before(g.notBefore) {
				g.try(s.IdleCores, most)
			}
			*w = window{began: now, last: now}
		}
	}
	if g.from > 0 || takeBack {
		return g.granted, takeBack
	}
	return min(g.granted, int(math.Ceil(min(need, maxReplicas)))), false
}

// judge ends the trial, if there is one and it can, and reports whether it has failed.
func (g *growth) judge(now time.Time) (failed bool) {
	w, before := &g.window, &g.before
	switch {
	case g.from == 0:
		return false
	case g.ready <= g.from:
		// They are yet to start, or cannot. From here on they last only as long as the need.
		if g.granted <= g.from || w.need/w.samples <= float64(g.ready) {
			g.from = 0
		}
		return false
	}
	gain := 1 + minGain*float64(g.ready-g.from)/float64(g.from)
	if failed = w.rate() < gain*before.rate() && gain*w.meanInFlight() > before.meanInFlight(); failed {
		g.pause = min(max(2*g.pause, minPause), maxPause)
		g.granted, g.notBefore = g.from, now.Add(g.pause)
		g.reason = fmt.Sprintf("%d instances answered %.3g calls a second and %d answered %.3g, so the bottleneck is elsewhere; the next try is in %v",
			g.ready, w.rate(), g.from, before.rate(), g.pause)
	} else {
		g.pause = 0
	}
	g.from = 0
	return failed
}

// try begins a trial with up to twice the instances, if they are held back and cores are free.
func (g *growth) try(idleCores []float64, most int) {
	w, ready := &g.window, float64(g.ready)
	need, each := w.need/w.samples, min(1, w.use/w.samples/ready)
	more := min(ready, math.Ceil(need)-ready, float64(most)-ready)
	if each >= waitsOnly {
		var room float64
		for _, idle := range idleCores {
			room += math.Round(max(0, idle) / each)
		}
		more = min(more, room)
	}
	if need >= heldBack*ready && more >= 1 && w.answered > 0 {
		g.from, g.before, g.granted = g.ready, *w, g.ready+int(more)
		g.reason = fmt.Sprintf("%.3g calls in flight are more than %d can take at once, and cores are free", w.meanInFlight(), g.ready)
	}
}

// IdleCores lists those of each node that may run the function.
func IdleCores(f Function, nodes []Node) (idle []float64) {
	for i := range nodes {
		if n := &nodes[i]; (&host{Node: n, gpus: n.GPUs}).accepts(&f) {
			idle = append(idle, n.IdleCores)
		}
	}
	return idle
}
