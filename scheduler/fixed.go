package scheduler

import (
	"math/rand/v2"
	"time"
)

// LocalPolicy keeps every call that this node can run.
type LocalPolicy struct{}

// Decide implements [Policy].
func (LocalPolicy) Decide(*Observation, *rand.Rand) Choice { return Choice{Action: Local} }

// ForwardPolicy sends each call to a random peer, and keeps it only when no
// peer is left to try.
type ForwardPolicy struct{}

// Sampling implements [Sampler].
func (ForwardPolicy) Sampling() Sampling { return Uniform }

// Decide implements [Policy].
func (ForwardPolicy) Decide(o *Observation, rng *rand.Rand) Choice {
	var buffer [MaxCandidates]int
	if picks := o.sample(buffer[:0], 1, rng); len(picks) > 0 {
		return Choice{Action: Forward, Peer: picks[0]}
	}
	return Choice{Action: Local}
}

// RoundRobinPolicy deals each function's calls to this node and its peers in
// turn.
type RoundRobinPolicy struct{}

// Sampling implements [Sampler].
func (RoundRobinPolicy) Sampling() Sampling { return InTurn }

// Decide implements [Policy].
func (RoundRobinPolicy) Decide(o *Observation, _ *rand.Rand) Choice {
	if ours := o.Turn%(o.Peers+1) == o.Peers; !ours || !o.canKeep() {
		for i := range o.Candidates {
			if !o.Candidates[i].Refused {
				return Choice{Action: Forward, Peer: i}
			}
		}
	}
	return Choice{Action: Local}
}

// LeastLoadedPolicy goes where the fewest calls per slot were last seen, without
// probing. It uses a free local slot first.
type LeastLoadedPolicy struct{}

// Decide implements [Policy].
func (LeastLoadedPolicy) Decide(o *Observation, rng *rand.Rand) Choice {
	choice, least := Choice{Action: Local}, o.Local.Pressure()
	if o.Local.Usable && least < 1 || len(o.Candidates) == 0 {
		return choice
	}
	found := o.canKeep()
	first := rng.IntN(len(o.Candidates))
	for n := range o.Candidates {
		i := (first + n) % len(o.Candidates)
		p := &o.Candidates[i]
		// Old news fades towards "just short of full". Otherwise a peer once seen
		// busy would never be asked again.
		const unknown = 0.9
		pressure := unknown + 0.1*float64(p.Sent)
		if p.Load.Slots > 0 {
			trust := float64(p.Load.Turnover+1) / float64(p.Load.Turnover+1+p.Age)
			pressure = trust*p.Pressure() + (1-trust)*unknown
		}
		if !p.Refused && (!found || pressure < least) {
			choice, least, found = Choice{Action: Forward, Peer: i}, pressure, true
		}
	}
	return choice
}

// PowerOfNPolicy keeps a call while this node is lightly loaded. Otherwise it
// probes random peers, and goes to the least loaded if that beats this node.
type PowerOfNPolicy struct {
	// Fanout is how many distinct peers are probed.
	Fanout int
	// Headroom starts the probing that many calls before the slots are full.
	// If negative, it lets calls queue first.
	Headroom int
	// ProbeAt, if positive, replaces Headroom: probing starts with the call that
	// would bring those running and queued here to this number.
	ProbeAt int
	// Tau holds each probed call until this long after its probe began.
	Tau time.Duration

	probes []int
}

// Sampling implements [Sampler].
func (*PowerOfNPolicy) Sampling() Sampling { return Uniform }

// Decide implements [Policy].
func (p *PowerOfNPolicy) Decide(o *Observation, rng *rand.Rand) Choice {
	if o.Probed {
		return Choice{Action: Probe}
	}
	load := o.Local.Load
	threshold := load.Slots - p.Headroom
	if p.ProbeAt > 0 {
		threshold = p.ProbeAt - 1
	}
	if o.canKeep() && load.Running+load.Queued < threshold {
		return Choice{Action: Local}
	}
	if p.probes = o.sample(p.probes[:0], p.Fanout, rng); len(p.probes) == 0 {
		return Choice{Action: Local}
	}
	return Choice{Action: Probe, Probes: p.probes, Hold: p.Tau}
}

// canKeep reports whether choosing Local would get the call a slot or a place
// in the queue.
func (o *Observation) canKeep() bool {
	load := o.Local.Load
	return o.Local.Usable && !load.Full && (o.Deadline == 0 || o.Left > 0 || load.Free() > 0)
}

// sample fills the empty buffer with up to n distinct random candidates that
// have not refused the call.
func (o *Observation) sample(buffer []int, n int, rng *rand.Rand) []int {
	for i := range o.Candidates {
		if !o.Candidates[i].Refused {
			buffer = append(buffer, i)
		}
	}
	n = max(0, min(n, len(buffer)))
	for i := range n {
		j := i + rng.IntN(len(buffer)-i)
		buffer[i], buffer[j] = buffer[j], buffer[i]
	}
	return buffer[:n]
}
