package scheduler

import (
	"iter"
	"math"
	"slices"
	"time"
)

// limiter learns how many calls an instance can work on at once, from nothing but
// when its calls start and end. It keeps the latest calls, and takes the [model]
// that explains them best. docs/concurrency.md gives the reasons.
type limiter struct {
	model model
	// limit follows from the model, and is 0 for none.
	limit int
	// doubled counts the refuted models that this one is only a guess above.
	doubled int
	// proven is the most calls at once among which one has been as quick as usual.
	proven int

	// share adds up 1/calls over time: what each would have had of one shared core.
	share float64
	// ends is a ring of the latest departures, of which there have been departed. It
	// is nil until calls have overlapped for long enough to matter.
	ends               []time.Duration
	departed           uint32
	lastStart, lastEnd time.Duration
	samples            []sample // in order of their start
	// Calls that started before blindUntil are not learned from.
	blindUntil time.Duration

	// unseen counts the samples since the last review.
	unseen   int
	reviewed time.Duration

	trialCalls int
	nextTrial  time.Duration
}

// entrance is the instance as a call found it.
type entrance struct {
	// calls includes the call itself.
	calls    int32
	departed uint32
	share    float64
}

// sample is a call that succeeded. Times are in nanoseconds.
type sample struct {
	start time.Duration
	// share is its part of limiter.share.
	run, share float32
	// It found calls in the instance, and left behind all but itself of last.
	calls, last int32
	// It started after that many departures, and was itself number own.
	departed, own uint32
	group         uint8
	// late is also set for a call without a deadline that used a tenth of its timeout.
	late bool
}

const (
	maxSamples, maxEnds = 128, 1024
	// A call that takes less than this has met no contention that is worth a queue.
	noticeable = 8 * time.Millisecond
	// handOver is the work that an instance is given in hand, so that it does not
	// stand idle while the next call is on its way.
	handOver = 2 * time.Millisecond

	// The evidence, as the logarithm of a likelihood ratio, that it takes to set a
	// limit, to correct one that was never right, and to believe that the instance has
	// changed either way.
	toSet, toForesee, toCorrect, toRaise, toLower = 5.0, 12.0, 4.0, 6.0, 10.0
	// Models whose evidence differs by less than this are as good as each other.
	toss = 2.0
	// A limit that is refuted is doubled this often in a row, and then lifted.
	maxDoublings = 3
)

func (l *limiter) enter(now time.Duration, calls int) entrance {
	l.lastStart = now
	return entrance{int32(calls), l.departed, l.share}
}

func (l *limiter) beyond(e entrance) bool {
	return l.limit > 0 && int(e.calls) > l.limit && (!l.model.shared || int(e.calls) > 2*l.limit)
}

func (l *limiter) forget(now time.Duration) {
	*l = limiter{share: l.share, departed: l.departed, blindUntil: now}
}

// ignore keeps the calls that ended after from, or start before until, out of the evidence.
func (l *limiter) ignore(from, until time.Duration) {
	l.samples = slices.DeleteFunc(l.samples, func(s sample) bool { return s.start+time.Duration(s.run) > from })
	l.blindUntil = until
}

// depart takes a call that has left, of that many, and reports whether a review is due.
func (l *limiter) depart(now time.Duration, c *Call, calls int, succeeded bool) bool {
	run, e := now-c.started, &c.entrance
	// Quick calls set no limit, but they must be able to lift one.
	matters := l.limit > 0 || run >= noticeable || len(l.samples) > 0 && l.samples[len(l.samples)-1].run >= float32(noticeable)
	usual := c.Function.runs[c.Type].current
	if l.lastEnd = now; succeeded && run < usual.Mean+usual.Mean/8 && !c.overdue(now) {
		l.proven = max(l.proven, min(int(e.calls), calls))
	}
	if l.ends == nil && matters && calls > 1 {
		l.ends, l.samples = make([]time.Duration, maxEnds), slices.Grow(l.samples, maxSamples-len(l.samples))
	}
	if l.departed++; l.ends != nil {
		l.ends[l.departed%maxEnds] = now
	}
	if !succeeded || !matters || c.started < l.blindUntil || l.departed%uint32(stride(calls)) != 0 {
		return false
	}
	if keep := maxSamples - 1; len(l.samples) > keep || l.ends == nil && len(l.samples) > 8 {
		l.samples = append(l.samples[:0], l.samples[1:]...)
	}
	at := len(l.samples)
	for at > 0 && l.samples[at-1].start > c.started {
		at--
	}
	l.samples = slices.Insert(l.samples, at, sample{
		start: c.started, run: float32(max(run, time.Microsecond)), share: float32(l.share - e.share),
		calls: e.calls, last: int32(calls), departed: e.departed, own: l.departed,
		group: uint8(c.Type % groups), late: c.overdue(now) || c.Deadline == 0 && c.Function.timeout > 0 && run > c.Function.timeout/10,
	})
	if l.unseen++; l.ends == nil || now-l.reviewed < noticeable {
		return false
	}
	telling := l.limit > 0 && int(e.calls) > l.limit || run > usual.Quantile(1) || c.overdue(now)
	return l.unseen >= 16 || telling && now-l.reviewed >= min(run, usual.Mean)/8
}

// review changes the model if another, with a knee below the given one, explains
// the latest calls clearly better.
func (l *limiter) review(now time.Duration, below int, f *fitter) (found *fit, changed bool) {
	l.unseen, l.reviewed = 0, now
	if len(l.samples) < minWindow {
		return nil, false
	}
	f.expect(l)
	free := f.fitFree(l)
	held := free.stepped
	if l.limit > 0 {
		held = f.fitStepped(l, l.model)
	} else if !free.rising {
		return nil, false
	}

	best, window, lead := l.model, 0, 0.0
	for m := range l.candidates(below) {
		scores := f.fit(l, m)
		for w := range l.soundWindows() {
			if scores[w] < held[w]-toss {
				break // What the latest calls speak against is no longer true.
			}
			// By Little's law a function that slows down steadily looks just like one whose
			// calls slow each other. Only a limit can tell, and it must cost no call.
			rival := free.stepped[w]
			if !m.shared || l.limit == 0 && !l.failing() {
				rival = max(rival, free.drifting[w])
			}
			needed := l.evidenceFor(m, w == l.windows()-1)
			ahead := scores[w] - held[w] - needed
			if l.limit == 0 {
				if ahead = scores[w] - rival - needed; scores[w]-rival > toSet {
					l.proven = min(l.proven, m.knee) // It is reason enough for caution.
				}
			}
			if ahead > lead && scores[w] > rival+toss {
				best, window, lead = m, w, ahead
			}
		}
	}
	for w := range l.soundWindows() {
		ahead := max(free.stepped[w], free.drifting[w]) - held[w]
		if l.limit > 0 && ahead-toRaise > lead {
			best, window, lead = model{}, w, ahead-toRaise
		}
		if ahead > 1 {
			l.nextTrial = now // The doubt is to be settled at once.
		}
	}
	if best == l.model {
		return l.followService(f)
	}
	l.samples = append(l.samples[:0], l.samples[len(l.samples)-min(len(l.samples), minWindow<<window):]...)
	// An instance that suddenly had no limit would draw all the cluster's calls. So
	// where none is found, it is first looked for higher up.
	if best.knee == 0 && l.doubled < maxDoublings {
		best, l.doubled = model{2 * l.limit, l.model.shared}, l.doubled+1
	} else {
		l.doubled = 0
	}
	found = f.describe(l, best)
	l.model, l.limit, l.nextTrial = best, best.limit(found.service), now+time.Duration(found.service)
	return found, true
}

// followService changes the limit of a model that still holds, if calls have become so
// much quicker or slower that the work in hand is another number of them.
func (l *limiter) followService(f *fitter) (found *fit, changed bool) {
	if l.limit == 0 {
		return nil, false
	}
	found = f.describe(l, l.model)
	limit := l.model.limit(found.service)
	if limit <= 2*l.limit && 2*limit >= l.limit {
		return nil, false
	}
	l.limit = limit
	return found, true
}

// soundWindows yields the windows that are long beside the calls in flight as they
// began. In a shorter one it is mostly chance which of those calls ended inside it.
func (l *limiter) soundWindows() iter.Seq[int] {
	return func(yield func(int) bool) {
		for w := range l.windows() {
			size := min(len(l.samples), minWindow<<w)
			calls := int(l.samples[len(l.samples)-size].calls)
			if size >= min(2*calls/stride(calls), maxSamples*3/4) && !yield(w) {
				return
			}
		}
	}
}

// stride thins the samples of a wide instance, so that they span several run times.
func stride(calls int) int { return min(max(calls/24, 1), 4) }

// evidenceFor is how far m must be ahead of the model that is held, in all the samples
// or in the latest alone.
func (l *limiter) evidenceFor(m model, all bool) float64 {
	switch {
	case l.limit == 0 && l.failing():
		return toSet
	case l.limit == 0:
		return toForesee
	case m.shared != l.model.shared:
		return toLower
	case all:
		return toCorrect
	case m.knee > l.model.knee:
		return toRaise
	}
	return toLower
}

// failing reports whether half of the latest calls were late, so that a limit has little to spoil.
func (l *limiter) failing() bool {
	late := 0
	for _, s := range l.samples[len(l.samples)-minWindow:] {
		if s.late {
			late++
		}
	}
	return 2*late >= minWindow
}

// candidates yields the models that the samples can tell from no limit.
func (l *limiter) candidates(below int) iter.Seq[model] {
	most, fewest := 0, math.MaxInt
	for i := range l.samples {
		s := &l.samples[i]
		most, fewest = max(most, int(s.calls), int(s.last)), min(fewest, int(s.run/max(s.share, 1)))
	}
	return func(yield func(model) bool) {
		offer := func(knee int) bool {
			// Calls that all shared the instance with many others fit any lower knee alike.
			// The limit then comes down by halves.
			return knee < 1 || knee >= min(most, below) ||
				(knee > maxEnds/4 || yield(model{knee, false})) && (knee < fewest/2 || yield(model{knee, true}))
		}
		for knee := 1; knee < min(most, below); knee += 1 + knee/16 {
			if !offer(knee) {
				return
			}
		}
		_ = l.model.knee < 16 || offer(l.model.knee-1) && offer(l.model.knee+1)
	}
}
