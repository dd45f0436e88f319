package scheduler

import (
	"math/rand/v2"
	"slices"
	"time"
)

// PrequalPolicy is an asynchronous probe pool with a hot/cold rule. Each call sends
// probes in the background, and is routed on the pool of answers to earlier
// ones. Places whose calls in flight lie above a quantile of the pool are hot.
// The call goes to the cold place with the lowest expected latency, or to the
// least loaded if all are hot.
//
// It uses what a peer-to-peer cluster offers beyond a client-side balancer: this
// node is always in the pool, replies refresh the pool too, load is counted per
// slot, and latency includes the round trip and the queue.
type PrequalPolicy struct {
	// Probes is how many peers each call probes.
	Probes int
	// HotQuantile is the quantile of load above which a place is hot.
	HotQuantile float64
	// MaxAge drops older answers from the pool.
	MaxAge time.Duration

	probes    []int
	pressures []float64
}

// Decide implements [Policy].
func (p *PrequalPolicy) Decide(o *Observation, rng *rand.Rand) Choice {
	p.probes = o.sample(p.probes[:0], p.Probes, rng)
	choice := Choice{Action: Local}
	if o.Tries == 0 {
		choice.Probes = p.probes
	}
	p.pressures = p.pressures[:0]
	for i := -1; i < len(o.Candidates); i++ {
		if place := p.pooled(o, i); place != nil {
			p.pressures = append(p.pressures, place.Pressure())
		}
	}
	if len(p.pressures) == 0 {
		if len(p.probes) > 0 {
			choice.Action, choice.Peer = Forward, p.probes[0]
		}
		return choice
	}
	slices.Sort(p.pressures)
	threshold := p.pressures[int(p.HotQuantile*float64(len(p.pressures)-1))]

	// The least loaded place is never above the threshold, so one is cold.
	best, lowest := -1, Never
	for i := -1; i < len(o.Candidates); i++ {
		place := p.pooled(o, i)
		if place == nil || place.Pressure() > threshold {
			continue
		}
		if latency := expectedLatency(place, o.Local.Run.Mean); latency < lowest {
			best, lowest = i, latency
		}
	}
	if best >= 0 {
		choice.Action, choice.Peer = Forward, best
	}
	return choice
}

// pooled returns candidate i, or this node for -1, if it is in the pool.
func (p *PrequalPolicy) pooled(o *Observation, i int) *Place {
	if i < 0 {
		if o.canKeep() {
			return &o.Local
		}
		return nil
	}
	if place := &o.Candidates[i]; place.Load.Slots > 0 && place.Age <= p.MaxAge && !place.Refused {
		return place
	}
	return nil
}

// expectedLatency is the round trip and the run, plus the risk of a wait,
// which grows with the load and the age of the news.
func expectedLatency(p *Place, usualRun time.Duration) time.Duration {
	run := p.Run.Mean
	if run == 0 {
		run = usualRun
	}
	slots := float64(p.Load.Slots)
	arrivals := min(1, float64(p.Age)/float64(p.Load.Turnover+1)) * p.Load.Busy * slots
	ahead := p.Pressure()*slots + arrivals + 1 - slots
	return p.RTT + run + time.Duration(max(0, ahead)/slots*float64(p.Load.Turnover))
}
