package scheduler

import (
	"math"
	"time"
)

// RunTime is a log-normal estimate of how long one function and type holds a
// slot on one node. The zero value means unknown.
type RunTime struct {
	// Mean is the arithmetic mean, which is above the median.
	Mean time.Duration
	// Spread is the standard deviation of the run time's logarithm. For small
	// values it is close to the coefficient of variation.
	Spread float64
	// Stale is set when no call has tested the estimate for a long time.
	Stale bool
}

// Within is the chance that a call ends within the budget, to about four decimal
// places. An unknown run time fits any positive budget.
func (r RunTime) Within(budget time.Duration) float64 {
	if budget <= 0 {
		return 0
	}
	if r.Mean == 0 {
		return 1
	}
	spread := r.Spread
	if spread < minSpread {
		spread = minSpread
	}
	return normal(log2(float64(budget)/float64(r.Mean))*(math.Ln2/spread) + spread/2)
}

// Quantile is the run time that lies z standard deviations above the median, to
// about six digits.
func (r RunTime) Quantile(z float64) time.Duration {
	power := r.Spread * (z - r.Spread/2) * math.Log2E
	if power < -64 {
		return 0
	}
	return time.Duration(float64(r.Mean) * exp2(power))
}

const (
	minSpread = 0.01
	// priorSpread counts as one sample, so a first run is not taken as exact.
	priorSpread = 0.1
	// runMemory is about how many samples an estimate rests on.
	runMemory = 60
	// A sample counts as at most this many deviations, so that one stall does
	// not spoil the estimate.
	outlier = 3.0
	// driftAlarm is the CUSUM threshold, in deviations, beyond driftSlack for
	// each sample. Two extreme samples in a row are not enough; three are.
	driftAlarm, driftSlack = 5.5, 1.0
	// An estimate goes stale after as long as it has held, within these limits.
	minTrust, maxTrust = 2 * time.Second, 30 * time.Second
)

// runStats learns a RunTime, and starts afresh when the node's speed changes.
type runStats struct {
	samples        float64
	mean, vari     float64 // of log(nanoseconds)
	spreadKnown    bool
	onTrial        bool // a call has started while the estimate was stale
	slower, faster drift
	previous       float64       // the latest sample
	since, tested  time.Duration // when this estimate began, and last started a call
	// learned is what the samples say. current is that at the function's pace.
	learned, current RunTime
	pace             *pace // nil unless the function has a CPU quota
}

// drift gathers evidence that samples have moved to one side of the estimate.
type drift float64

func (d *drift) add(z float64) (alarm bool) {
	*d = max(0, *d+drift(z-driftSlack))
	return *d > driftAlarm
}

func (r *runStats) estimate(now time.Duration) RunTime {
	e := r.current
	e.Stale = e.Mean > 0 && now-r.tested > min(max(r.tested-r.since, minTrust), maxTrust)
	return e
}

// start notes that a call has got a slot.
func (r *runStats) start(now time.Duration) {
	r.onTrial, r.tested = r.onTrial || r.estimate(now).Stale, now
}

func (r *runStats) observe(now, took time.Duration) {
	x := math.Ln2 * log2(float64(max(r.pace.unhindered(now, took), time.Microsecond)))
	if r.samples == 0 {
		r.restart(now, x, priorSpread*priorSpread)
		return
	}
	dev := max(math.Sqrt(r.vari), minSpread)
	z := min(max((x-r.mean)/dev, -outlier), outlier)
	// A first run is often a cold start, and a stale estimate is tested too seldom
	// to wait for more evidence. Neither stands against a much quicker run.
	doubtful := r.onTrial || !r.spreadKnown && r.samples == 1 && x < r.mean-1
	if r.onTrial = false; doubtful && z == -outlier {
		known := r.spreadKnown
		r.restart(now, x, r.vari)
		r.spreadKnown = known
		return
	}
	// The sample before this one counts too. Earlier ones may predate the change.
	if r.slower.add(z) || r.faster.add(-z) {
		r.restart(now, (r.previous+x)/2, r.vari)
		r.spreadKnown = true
		return
	}
	r.previous = x
	// While samples are few the spread is a guess, so nothing is an outlier.
	diff := x - r.mean
	if r.spreadKnown = r.spreadKnown || r.samples >= 8; r.spreadKnown {
		diff = z * dev
	}
	r.samples = min(r.samples+1, runMemory)
	r.mean += diff / r.samples
	r.vari += (diff*diff*(1-1/r.samples) - r.vari) / r.weightOfSpread()
	r.publish()
}

// weightOfSpread is how many samples the spread rests on. A change of speed
// leaves it as it was.
func (r *runStats) weightOfSpread() float64 {
	if r.spreadKnown {
		return max(r.samples, 16)
	}
	return r.samples
}

func (r *runStats) restart(now time.Duration, mean, vari float64) {
	*r = runStats{samples: 1, mean: mean, vari: vari, since: now, tested: now, pace: r.pace}
	r.publish()
}

func (r *runStats) publish() {
	vari := min(r.vari, 4)
	r.learned = RunTime{Mean: time.Duration(exp2((r.mean + vari/2) * math.Log2E)), Spread: math.Sqrt(vari)}
	r.current = r.pace.stretched(r.learned)
}

// restore takes an estimate from an earlier life of the node. It counts as few
// samples, because the function or the machine may have changed.
func (r *runStats) restore(now time.Duration, e RunTime) {
	vari := e.Spread * e.Spread
	r.restart(now, math.Log(float64(e.Mean))-vari/2, vari)
	r.samples = 4
}

// failures tracks how often a function fails on one node. The share is
// reported only for a while after the last failure, longer the higher it is.
// Then calls are tried again, so a mended function comes back by itself.
type failures struct {
	rate float64
	last time.Duration
}

const maxShunning = 5 * time.Second

func (f *failures) observe(now time.Duration, failed bool) {
	f.rate *= 0.8
	if failed {
		f.rate, f.last = f.rate+0.2, now
	} else if f.rate < 1e-6 {
		f.rate = 0 // Otherwise it would stick at a subnormal number, which is slow to compute with.
	}
}

func (f *failures) share(now time.Duration) float64 {
	if f.rate == 0 || float64(now-f.last) >= f.rate*f.rate*float64(maxShunning) {
		return 0
	}
	return f.rate
}
