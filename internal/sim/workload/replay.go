package workload

import (
	"math"
	"math/rand/v2"
	"time"
)

// percentiles are those of a trace's durations, and scores their places on the
// standard normal. The extremes count as one call in 10,000.
var (
	percentiles = [...]int{0, 1, 25, 50, 75, 99, 100}
	scores      = [len(percentiles)]float64{-3.719, -2.326, -0.674, 0, 0.674, 2.326, 3.719}
)

// runTimes is a distribution that is log-normal between each two percentiles;
// it holds their logarithms, of ns. Straight lines would spread a hundredth of
// the calls evenly up to the slowest ever seen, and so multiply the mean.
type runTimes [len(percentiles)]float64

func newRunTimes(millis [len(percentiles)]float64) (r runTimes) {
	for i, ms := range millis {
		// The trace is in whole milliseconds, so 0 stands for less than one.
		r[i] = math.Log(min(max(ms, 0.5), maxMillis) * 1e6)
	}
	return r
}

// at returns the run time at a standard normal score.
func (r *runTimes) at(z float64) time.Duration {
	z = min(max(z, scores[0]), scores[len(scores)-1])
	i := 1
	for z > scores[i] {
		i++
	}
	part := (z - scores[i-1]) / (scores[i] - scores[i-1])
	return time.Duration(math.Round(math.Exp(r[i-1] + part*(r[i]-r[i-1]))))
}

func (r *runTimes) mean() time.Duration {
	var total, weights float64
	for z := -4.5; z <= 4.5; z += 0.0625 {
		weight := math.Exp(-z * z / 2)
		total, weights = total+weight*float64(r.at(z)), weights+weight
	}
	return time.Duration(total / weights)
}

type tracedFunction struct {
	app      uint64
	calls    []int32 // by minute
	times    runTimes
	deadline time.Duration
	class    int
}

// homeOf gives each tenth of an app's calls to one of its three home nodes.
var homeOf = [10]int{0, 0, 0, 0, 0, 0, 1, 1, 1, 2}

// replay offers exactly the trace's calls in each minute, at uniform times.
type replay struct {
	functions []tracedFunction
	homes     [][3]int
	rand      *rand.Rand
	minute    int
	// pending holds the function of each call left in the minute, shuffled, and
	// left is the fraction of the minute that they have.
	pending []int32
	left    float64
}

func newReplay(functions []tracedFunction, nodes int, seed uint64) *replay {
	r := &replay{functions: functions, rand: newRand(seed, 0), minute: -1}
	for _, f := range functions {
		appRand := newRand(seed, f.app)
		var homes [3]int
		for i := range homes {
			homes[i] = appRand.IntN(nodes)
			for i < nodes && (i > 0 && homes[i] == homes[0] || i > 1 && homes[i] == homes[1]) {
				homes[i] = appRand.IntN(nodes)
			}
		}
		r.homes = append(r.homes, homes)
	}
	return r
}

func (r *replay) Next() (Arrival, bool) {
	for len(r.pending) == 0 {
		if r.minute+1 == len(r.functions[0].calls) {
			return Arrival{}, false
		}
		r.startMinute()
	}
	n := len(r.pending)
	i := int(r.pending[n-1])
	r.pending = r.pending[:n-1]
	// The earliest of n uniform times leaves U^(1/n) of their interval, so the
	// times come in order without a sort.
	r.left *= math.Exp(-r.rand.ExpFloat64() / float64(n))
	f := &r.functions[i]
	return Arrival{
		At:       time.Duration(r.minute)*time.Minute + min(fromSeconds(60*(1-r.left)), time.Minute-1),
		Node:     r.homes[i][homeOf[r.rand.IntN(len(homeOf))]],
		Function: i,
		Type:     f.class,
		Work:     f.times.at(r.rand.NormFloat64()),
		Deadline: f.deadline,
	}, true
}

func (r *replay) startMinute() {
	r.minute, r.left = r.minute+1, 1
	for i := range r.functions {
		for range r.functions[i].calls[r.minute] {
			r.pending = append(r.pending, int32(i))
		}
	}
	r.rand.Shuffle(len(r.pending), func(i, j int) { r.pending[i], r.pending[j] = r.pending[j], r.pending[i] })
}
