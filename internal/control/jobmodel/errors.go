package jobmodel

import (
	"math"
	"math/rand/v2"
)

// Sign is the direction of an injected error.
type Sign uint8

// The signs. Mixed needs a random error.
const (
	Positive Sign = iota
	Negative
	Mixed
)

// SignNames is indexed by Sign.
var SignNames = []string{"POSITIVE", "NEGATIVE", "MIXED"}

// Noise is an error of Percent of a value or, if Random, of up to that.
type Noise struct {
	Percent float64
	Sign    Sign
	Random  bool
}

// Errors is how real runtimes differ from what the scheduler believes.
type Errors struct {
	// Overestimate is the range of the factor by which a job overstates its memory.
	Overestimate         Range
	Memory, IB, Duration Noise
	// OnlyElastic spares full-size tasks the duration error.
	OnlyElastic bool
}

// Each random value has a stream of its own, so that it does not depend on the
// order of events and all schedulers meet the same errors.
const (
	overestimateStream = iota
	memoryStream
	bumpStream
	latencyStream
	durationStream // plus the container's ordinal
)

// uniform is in [0, 1).
func (c *Config) uniform(subject int64, stream int32) float64 {
	var source rand.PCG
	source.Seed(c.Seed, uint64(subject))
	source.Seed(source.Uint64(), source.Uint64()+uint64(stream))
	source.Uint64()
	return float64(source.Uint64()>>11) / (1 << 53)
}

func (r Range) at(u float64) float64 { return r.Low + float64(u*(r.High-r.Low)) }

func (n Noise) bounds(x float64) Range {
	switch {
	case n.Sign == Mixed:
		return Range{-x, x}
	case n.Sign == Negative && n.Random:
		return Range{-x, 0}
	case n.Sign == Negative:
		return Range{-x, -x}
	case n.Random:
		return Range{0, x}
	}
	return Range{x, x}
}

func (n Noise) whole(value int64, u float64) int64 {
	r := n.bounds(math.Floor(float64(value) * n.Percent / 100))
	return int64(r.Low) + int64(u*(r.High-r.Low+1))
}

// truth is how the tasks of a class really behave.
type truth struct {
	ideal   int64
	penalty Penalty
}

// truths draws a job's errors. They come from its first class and apply to all.
func (c *Config) truths(job *Job, nodeMB int64) []truth {
	e, first := &c.Errors, &job.Classes[0]
	factor := max(1, e.Overestimate.at(c.uniform(job.Number, overestimateStream)))
	ideal := func(class *Class) int64 { return max(c.Granule, int64(float64(class.MB)/factor)) }

	memory := e.Memory.whole(ideal(first), c.uniform(job.Number, memoryStream))
	memory = min(max(memory, c.Granule-ideal(first)), nodeMB-ideal(first))
	bump := 0.0
	if ib := first.Penalty.IB; ib >= 1 {
		bump = max(e.IB.bounds(ib*e.IB.Percent/100).at(c.uniform(job.Number, bumpStream)), 1-ib)
	}
	truths := []truth{{}} // the master's
	for _, class := range job.Classes {
		t := truth{ideal(&class), Penalty{class.Penalty.Model, max(1, class.Penalty.IB+bump)}}
		if memory != 0 {
			t.ideal = roundUp(max(c.Granule, t.ideal+memory), c.Granule)
		}
		truths = append(truths, t)
	}
	return truths
}

func (c *Config) realRuntime(p *plan, task *container) int64 {
	t := p.truths[task.class]
	runtime := t.penalty.Runtime(t.ideal, task.MB, p.classes[task.class].Duration)
	if e := &c.Errors; e.Duration.Percent != 0 && (task.isElastic || !e.OnlyElastic) {
		runtime += e.Duration.whole(runtime, c.uniform(p.Number, durationStream+task.ordinal))
	}
	return runtime
}
