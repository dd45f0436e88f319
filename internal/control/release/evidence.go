package release

import "math"

// The test is by e-values (Grünwald, de Heide and Koolen's "safe testing"). Calls are
// taken in short batches. Given how many of a batch were bad, the number that fell to a
// revision that is no worse is hypergeometric, whatever the rate and the share were at
// that moment. The likelihood ratio against that has a mean of at most 1, and so by
// Ville's inequality the product over batches ever reaches 1/α with a chance of at most α.

// oddsRatios are the alternatives, from a little worse to broken. Their ratios are averaged.
var oddsRatios = [...]float64{3, 10, 100, 10_000}

// ratios holds a log likelihood ratio for each of oddsRatios.
type ratios [len(oddsRatios)]float64

func (r ratios) logMean() float64 {
	sum := math.Inf(-1)
	for _, x := range r {
		sum = logAdd(sum, x)
	}
	return sum - math.Log(float64(len(r)))
}

type tally struct{ calls, bad int64 }

// table is one batch.
type table struct{ old, next tally }

// evidence is the log of the batch's e-value.
func (b table) evidence() float64 { return b.weigh(ratios{}).logMean() }

// weigh adds the batch's ratios to r.
func (b table) weigh(r ratios) ratios {
	bad := b.old.bad + b.next.bad
	all := logChoose(b.old.calls+b.next.calls, bad)
	var expected ratios
	for i := range expected {
		expected[i] = math.Inf(-1)
	}
	for k := max(0, bad-b.old.calls); k <= min(bad, b.next.calls); k++ {
		chance := logChoose(b.next.calls, k) + logChoose(b.old.calls, bad-k) - all
		for i, odds := range oddsRatios {
			expected[i] = logAdd(expected[i], chance+float64(k)*math.Log(odds))
		}
	}
	for i, odds := range oddsRatios {
		r[i] += float64(b.next.bad)*math.Log(odds) - expected[i]
	}
	return r
}

// sequence is the evidence of a run of batches.
type sequence struct {
	closed ratios
	// open waits until it has calls of both revisions.
	open table
}

func (s *sequence) add(b table, mayClose bool) {
	s.open.old = tally{s.open.old.calls + b.old.calls, s.open.old.bad + b.old.bad}
	s.open.next = tally{s.open.next.calls + b.next.calls, s.open.next.bad + b.next.bad}
	if mayClose && s.open.old.calls > 0 && s.open.next.calls > 0 {
		s.close()
	}
}

func (s *sequence) close() { s.closed, s.open = s.open.weigh(s.closed), table{} }

func (s *sequence) evidence() float64 { return s.open.weigh(s.closed).logMean() }

func logChoose(n, k int64) float64 {
	logFactorial := func(n int64) float64 {
		x, _ := math.Lgamma(float64(n + 1))
		return x
	}
	return logFactorial(n) - logFactorial(k) - logFactorial(n-k)
}

// logAdd returns log(eᵃ + eᵇ). At most one may be infinite.
func logAdd(a, b float64) float64 { return max(a, b) + math.Log1p(math.Exp(-math.Abs(a-b))) }
