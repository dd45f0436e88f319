package scheduler

import (
	"math"
	"math/bits"
	"time"
)

// model is one account of how an instance treats calls that overlap. Up to the knee
// they do not touch each other. Beyond it they wait in order of arrival, as for a
// pool of workers, or else all slow down alike, as on shared cores. The zero model
// has no knee.
type model struct {
	knee   int
	shared bool
}

func (m model) cause() Cause {
	if m.shared {
		return BySlowdown
	}
	return ByWorkers
}

// limit is the calls that keep the instance busy, if one alone takes service nanoseconds.
func (m model) limit(service float64) int {
	knee := float64(m.knee)
	limit := knee * (1 + float64(handOver)/service)
	if m.shared {
		// Calls also do other things, and not all at the same moment.
		limit += math.Sqrt(knee)
	} else {
		// A large pool is hard to size exactly, and one call too many costs far less than one too few.
		limit += knee / 12
	}
	return int(min(limit, math.MaxInt32))
}

// stretch is a call's run time among that many, over its service time.
func (m model) stretch(calls int) float64 { return max(1, float64(calls)/float64(m.knee)) }

// service returns how long the call would have taken alone, and the rate at which that
// grew as it ended. It is not positive if the call ended before it could have begun.
func (l *limiter) service(m model, s *sample) (alone, rate float64) {
	run := float64(s.run)
	switch ahead := int(s.calls) - m.knee; {
	case m.knee == 0:
	case m.shared:
		if shared := float64(m.knee) * float64(s.share); shared < run*0.999 {
			return shared, float64(m.knee) / float64(s.last)
		}
	case ahead > 0:
		turn := s.departed + uint32(ahead)
		if int32(s.own-turn) <= 0 {
			return 0, 0
		}
		if l.departed-turn < maxEnds {
			return run - float64(max(0, l.ends[turn%maxEnds]-s.start)), 1
		}
	}
	return run, 1
}

const (
	// Models are compared on the latest minWindow samples, on twice that, and so on.
	minWindow, windows = 4, 6
	// Task types are fitted in this many groups, each with a mean and a spread of its own.
	groups = 8
	// An impossible call costs a model this much evidence. It is no proof, since calls
	// that start together may reach the function in any order.
	impossible = 4.0
	// What it costs to explain the calls by a change in the function's own speed.
	stepCost, driftCost = 3.0, 2.0
	// Service times are taken to vary by at least this share, and this much.
	leastSpread, leastJitter = 0.02, float64(time.Millisecond)
)

// scores are log-likelihoods, one for each window.
type scores [windows]float64

// fitter scores models. Under each, service times are log-normal.
type fitter struct {
	// logs holds the latest fit's logarithms of service times, newest first, with NaN for an
	// impossible call. tallies sums them up to the end of each window.
	logs    [maxSamples]float64
	tallies [windows]tally
	priors  [groups]prior
	found   fit
}

// prior is the variance to expect of the logarithm of service times, and how many samples that counts for.
type prior struct{ variance, weight float64 }

var vague = prior{priorSpread * priorSpread, 1}

type tally struct {
	groups [groups]group
	// rest holds the terms of the likelihood that do not depend on the spread.
	rest float64
	size int
}

// group sums the logarithms of some calls' service times.
type group struct{ count, sum, squares float64 }

// deviation is the sum of their squared deviations.
func (g *group) deviation() float64 { return max(0, g.squares-g.sum*g.sum/g.count) }

// variance is theirs, if that share of the deviation is explained otherwise.
func (g *group) variance(p prior, explained float64) float64 {
	jitter := leastJitter / exp2(g.sum/g.count*math.Log2E)
	return (g.deviation()*(1-explained)+p.variance*p.weight)/(g.count-1+p.weight) + leastSpread*leastSpread + jitter*jitter
}

// score is the log-likelihood, if that share of the deviations is explained otherwise.
func (t *tally) score(priors *[groups]prior, explained float64) float64 {
	score := t.rest
	for i := range t.groups {
		if g, p := &t.groups[i], priors[i]; g.count > 0 {
			score -= g.count*(ln(2*math.Pi)+1)/2 + (g.count+p.weight-2)*ln(g.variance(p, explained))/2
		}
	}
	return score
}

func ln(x float64) float64 { return math.Ln2 * log2(x) }

func (f *fitter) fit(l *limiter, m model) (all scores) {
	var t tally
	for w := 0; t.size < len(l.samples); w++ {
		for ; t.size < min(len(l.samples), minWindow<<w); t.size++ {
			s := &l.samples[len(l.samples)-1-t.size]
			alone, rate := l.service(m, s)
			if alone <= 0 {
				f.logs[t.size], t.rest = math.NaN(), t.rest-ln(float64(s.run))-impossible
				continue
			}
			x, g := ln(alone), &t.groups[s.group]
			f.logs[t.size], g.count, g.sum, g.squares, t.rest = x, g.count+1, g.sum+x, g.squares+x*x, t.rest-x
			if rate != 1 {
				t.rest += ln(rate)
			}
		}
		f.tallies[w], all[w] = t, t.score(&f.priors, 0)
	}
	return all
}

// deviations yields the latest fit's possible calls in a window, newest first, each
// with its distance from its group's mean, in standard deviations.
func (f *fitter) deviations(l *limiter, t *tally) func(yield func(*sample, float64) bool) {
	return func(yield func(*sample, float64) bool) {
		var scale [groups]float64
		for i := range t.groups {
			if g := &t.groups[i]; g.count > 0 {
				scale[i] = 1 / math.Sqrt(g.variance(f.priors[i], 0))
			}
		}
		for i, x := range f.logs[:t.size] {
			s := &l.samples[len(l.samples)-1-i]
			if g := &t.groups[s.group]; !math.IsNaN(x) && !yield(s, (x-g.sum/g.count)*scale[s.group]) {
				return
			}
		}
	}
}

// windows counts those up to the first that holds all the samples.
func (l *limiter) windows() int { return 1 + bits.Len(uint(max(0, len(l.samples)-1)/minWindow)) }

// fitStepped is fit for a function that may have changed its speed once in each window.
func (f *fitter) fitStepped(l *limiter, m model) scores {
	all := f.fit(l, m)
	for w := range l.windows() {
		t := &f.tallies[w]
		var count, squares, after, sum, explained float64
		for _, deviation := range f.deviations(l, t) {
			count, squares = count+1, squares+deviation*deviation
		}
		for _, deviation := range f.deviations(l, t) {
			if after, sum = after+1, sum+deviation; after < count && squares > 0 {
				explained = max(explained, sum*sum*count/(after*(count-after))/squares)
			}
		}
		all[w] = max(all[w], t.score(&f.priors, explained)-stepCost)
	}
	return all
}

// freeFit is how well the calls are explained with no knee.
type freeFit struct {
	// stepped allows for a sudden change of speed, and drifting for a steady one.
	stepped, drifting scores
	// rising is set if run times grow with the calls in flight at all. Unless they do,
	// no knee is worth looking for.
	rising bool
}

func (f *fitter) fitFree(l *limiter) freeFit {
	free := freeFit{stepped: f.fitStepped(l, model{})}
	latest := l.samples[len(l.samples)-1].start
	for w := range l.windows() {
		t := &f.tallies[w]
		var overTime, overCalls line
		squares := 1e-9
		for s, deviation := range f.deviations(l, t) {
			squares += deviation * deviation
			overTime.add(float64(s.start-latest), deviation)
			overCalls.add(float64(max(float32(s.calls), s.run/s.share)), deviation)
		}
		free.drifting[w] = t.score(&f.priors, overTime.explained()/squares) - driftCost
		free.rising = free.rising || overCalls.slope() > 0 && overCalls.explained() > 3*squares/overCalls.count
	}
	return free
}

// line is a least-squares fit of y to x.
type line struct{ count, x, y, xx, xy float64 }

func (l *line) add(x, y float64) { *l = line{l.count + 1, l.x + x, l.y + y, l.xx + x*x, l.xy + x*y} }

// slope is 0 if x has hardly varied.
func (l *line) slope() float64 {
	if spread := l.xx - l.x*l.x/l.count; spread > 1e-6*l.xx {
		return (l.xy - l.x*l.y/l.count) / spread
	}
	return 0
}

// explained is the part of y's squared deviations that the line accounts for.
func (l *line) explained() float64 { return l.slope() * (l.xy - l.x*l.y/l.count) }

// fit is the service times under the model that was taken.
type fit struct {
	tally
	// service is their mean, in nanoseconds.
	service float64
}

// expect sets the priors. Once there is a model they follow its fit, or else a few
// calls that happen to be alike under some other would speak for that.
func (f *fitter) expect(l *limiter) {
	var held tally
	if l.limit > 0 {
		held = f.describe(l, l.model).tally
	}
	for i := range f.priors {
		if f.priors[i] = vague; held.groups[i].count > 1 {
			f.priors[i] = prior{held.groups[i].variance(vague, 0), min(8, max(1, held.groups[i].count/4))}
		}
	}
}

func (f *fitter) describe(l *limiter, m model) *fit {
	f.fit(l, m)
	found := &f.found
	found.tally, found.service = f.tallies[l.windows()-1], 0
	var count float64
	for _, x := range f.logs[:found.size] {
		if !math.IsNaN(x) {
			found.service, count = found.service+exp2(x*math.Log2E), count+1
		}
	}
	found.service = max(found.service/max(count, 1), float64(time.Microsecond))
	return found
}

// runTime returns the mean and variance of the logarithm of a task type's run time at the limit.
func (f *fit) runTime(taskType int, m model, limit int) (mean, variance float64, known bool) {
	g := &f.groups[taskType%groups]
	if g.count == 0 {
		return 0, 0, false
	}
	return g.sum/g.count + ln(m.stretch(limit)), g.variance(vague, 0), true
}
