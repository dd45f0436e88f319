package workload

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"
)

// poisson merges the nodes' arrival processes. Each node has a random sequence
// of its own, so editing one node leaves the others' calls as they were.
type poisson struct {
	sources sourceHeap
	types   []typeDraw
	end     time.Duration
}

// typeDraw holds a type's upper end on [0, 1) and the log-normal of its run time in ns.
type typeDraw struct {
	below, mu, sigma float64
	deadline         time.Duration
	function         int
	// computing is the share of the run time that is CPU time.
	computing float64
}

func newPoisson(s *Scenario, seed uint64) *poisson {
	p := &poisson{end: s.duration}
	var total, sum float64
	for _, t := range s.types {
		total += t.share
	}
	for _, t := range s.types {
		sum += t.share
		variance := math.Log1p(t.cv * t.cv)
		p.types = append(p.types, typeDraw{
			below:    sum / total,
			mu:       math.Log(float64(t.service)) - variance/2,
			sigma:    math.Sqrt(variance),
			deadline: t.Deadline, function: t.function, computing: float64(t.cpu) / float64(max(t.service, 1)),
		})
	}
	for i, n := range s.nodes {
		src := &source{node: i, rates: n.rates, rand: newRand(seed, uint64(i))}
		if src.advance(s.duration.Seconds()) {
			p.sources = append(p.sources, src)
		}
	}
	heap.Init(&p.sources)
	return p
}

func (p *poisson) Next() (Arrival, bool) {
	if len(p.sources) == 0 {
		return Arrival{}, false
	}
	src := p.sources[0]
	a := Arrival{At: min(fromSeconds(src.at), p.end-1), Node: src.node}
	for u := src.rand.Float64(); u >= p.types[a.Type].below; {
		a.Type++
	}
	t := p.types[a.Type]
	work := math.Exp(t.mu + t.sigma*src.rand.NormFloat64())
	a.Work = time.Duration(min(max(math.Round(work), 1), float64(maxWork)))
	a.Deadline, a.Function, a.CPU = t.deadline, t.function, time.Duration(float64(a.Work)*t.computing)
	if src.advance(p.end.Seconds()) {
		heap.Fix(&p.sources, 0)
	} else {
		heap.Pop(&p.sources)
	}
	return a, true
}

// source is one node's arrivals; at is the next one, in seconds.
type source struct {
	at         float64
	node, step int
	rates      []float64
	rand       *rand.Rand
}

// advance moves to the next arrival, if there is one. A gap that crosses into
// the next rate step is drawn anew from that step's start, which is exact
// because exponential gaps have no memory.
func (s *source) advance(duration float64) bool {
	for ; s.step < len(s.rates); s.step++ {
		end := duration * float64(s.step+1) / float64(len(s.rates))
		if rate := s.rates[s.step]; rate > 0 {
			if s.at += s.rand.ExpFloat64() / rate; s.at < end {
				return true
			}
		}
		s.at = end
	}
	return false
}

type sourceHeap []*source

func (h sourceHeap) Len() int           { return len(h) }
func (h sourceHeap) Less(i, j int) bool { return h[i].at < h[j].at }
func (h sourceHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *sourceHeap) Push(x any)        { *h = append(*h, x.(*source)) }

func (h *sourceHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
