package placement

import (
	"cmp"
	"math"
	"time"
)

// maxReplicas bounds a scaler's answer, and with it the history that it keeps.
const maxReplicas = 1 << 16

// Scaling is how a function follows demand.
type Scaling struct {
	// Target is the calls in flight that one replica should carry. It defaults
	// to 1.
	Target float64
	// Nodes, unless 0, is the most replicas that Target asks for. More would share a node,
	// which helps only a function that its instances' limits hold back.
	Nodes int
	// Min and Max bound the replicas, and apply at once. Min wins if they cross.
	Min, Max int
	// Idle is how long demand must stay lower before replicas are given up.
	Idle time.Duration
}

// Sample is a function's demand over all nodes since the last sample.
type Sample struct {
	// InFlight is the mean number of calls running or queued.
	InFlight float64
	// Rejected counts calls turned away. Each weighs as one call in flight.
	Rejected int
	// Calls counts arrivals, so that calls too short to show in InFlight still
	// keep a function from going cold.
	Calls int
	// Answered counts the calls that succeeded.
	Answered int
	// Loads has the ready instances, and IdleCores those of each node that may run one.
	Loads     []Load
	IdleCores []float64
}

// Scaler turns one function's demand into wanted replicas: the most that any
// sample within the idle time asked for. The caller provides the lock.
type Scaler struct {
	// peaks holds the samples that no later one has matched, so the counts fall
	// as the times rise.
	peaks  []peak
	growth growth
}

type peak struct {
	at       time.Time
	replicas int
}

// NewScaler starts from the present number of warm instances, as if demand had
// just asked for them. A new owner thus waits a whole idle time before it
// scales down.
func NewScaler(now time.Time, present int) *Scaler {
	return &Scaler{peaks: []peak{{now, present}}, growth: growth{granted: present}}
}

// Observe takes a sample and returns the wanted replicas; zero means cold. A
// sample that is negative or not a number holds the count where it is.
func (s *Scaler) Observe(now time.Time, sample Sample, scaling Scaling) int {
	held := 0
	if n := len(s.peaks); n > 0 {
		held = s.peaks[0].replicas
		if last := s.peaks[n-1].at; now.Before(last) {
			now = last
		}
	}
	asked, ok := sample.replicas(scaling.Target)
	if !ok {
		asked = held
	} else {
		grown, takeBack := s.growth.observe(now, sample, scaling.bound(held), scaling.Max)
		if takeBack {
			s.peaks = []peak{{now, grown}}
		}
		asked = max(grown, min(asked, cmp.Or(scaling.Nodes, asked)))
	}
	for len(s.peaks) > 0 && (s.peaks[len(s.peaks)-1].replicas <= asked) {
		s.peaks = s.peaks[:len(s.peaks)-1]
	}
	for len(s.peaks) > 0 && now.Sub(s.peaks[0].at) >= scaling.Idle {
		s.peaks = s.peaks[1:]
	}
	s.peaks = append(s.peaks, peak{now, asked})
	return scaling.bound(s.peaks[0].replicas)
}

func (s Scaling) bound(replicas int) int { return max(min(replicas, s.Max), s.Min, 0) }

// Reason returns, once, why instances were last added on trial or taken back.
func (s *Scaler) Reason() (reason string) {
	reason, s.growth.reason = s.growth.reason, ""
	return reason
}

func (s Sample) replicas(target float64) (int, bool) {
	if math.IsNaN(s.InFlight) || math.IsInf(s.InFlight, 0) || s.InFlight < 0 || s.Rejected < 0 || s.Calls < 0 {
		return 0, false
	}
	demand := s.InFlight + float64(s.Rejected)
	if demand == 0 && s.Calls == 0 {
		return 0, true
	}
	if math.IsNaN(target) || target <= 0 {
		target = 1
	}
	// The tolerance keeps rounding noise in a mean from adding a replica.
	return int(max(1, min(math.Ceil(demand/target-1e-9), maxReplicas))), true
}
