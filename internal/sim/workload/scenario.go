package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Bounds on a scenario. They keep times inside a Duration and memory in hand.
const (
	maxNodes    = 100_000
	maxTypes    = 64
	maxSlots    = 1_000_000
	maxEvents   = 1_000_000
	maxRate     = 1e6
	maxDuration = 30 * 24 * time.Hour
	maxWork     = 24 * time.Hour
)

const defaultFunction = "work"

// Scenario is a synthetic workload: Poisson arrivals and log-normal run times.
type Scenario struct {
	name              string
	duration          time.Duration
	rtt, crossSiteRTT time.Duration
	types             []scenarioType
	functions         []string
	nodes             []scenarioNode
	events            []Event
	notes             []string
}

type scenarioType struct {
	Type
	share, cv float64
	function  int
	// cpu is the part of service spent computing.
	service, cpu time.Duration
}

type scenarioNode struct {
	Node
	rates []float64
}

// Steady returns a scenario of one task type without run times, in which node i
// is offered rates[i] calls a second throughout.
func Steady(name string, t Type, rates []float64, duration time.Duration) (*Scenario, error) {
	if err := checkDuration(duration); err != nil {
		return nil, err
	}
	s := &Scenario{name: name, duration: duration, functions: []string{defaultFunction}, types: []scenarioType{{Type: t, share: 1}}}
	for _, r := range rates {
		if !(r >= 0 && r <= maxRate) {
			return nil, fmt.Errorf("a rate must be from 0 to %.0f calls a second, not %v", maxRate, r)
		}
		s.nodes = append(s.nodes, scenarioNode{Node{Slots: 1, Speed: 1}, []float64{r}})
	}
	return s, nil
}

func checkDuration(d time.Duration) error {
	if d < time.Millisecond || d > maxDuration {
		return fmt.Errorf("the duration must be from 1ms to %v, not %v", maxDuration, d)
	}
	return nil
}

// Compress changes s to play the same rate steps and events within d. Rates,
// run times and deadlines keep their values, so the load is the same. A d
// longer than the scenario stretches it.
func (s *Scenario) Compress(d time.Duration) error {
	if err := checkDuration(d); err != nil {
		return err
	}
	factor := float64(d) / float64(s.duration)
	for i, e := range s.events {
		s.events[i].At = min(time.Duration(float64(e.At)*factor+0.5), d)
	}
	s.duration = d
	return nil
}

// Scale changes s to have that many nodes. Node i is a copy of node i modulo
// the former count, with its site, rates and events.
func (s *Scenario) Scale(nodes int) error {
	if nodes < 1 || nodes > maxNodes {
		return fmt.Errorf("the number of nodes must be from 1 to %d, not %d", maxNodes, nodes)
	}
	var events []Event
	for _, e := range s.events {
		for ; e.Node < nodes; e.Node += len(s.nodes) {
			events = append(events, e)
		}
		if len(events) > maxEvents {
			return fmt.Errorf("%d nodes would have over %d events; use fewer nodes or events", nodes, maxEvents)
		}
	}
	scaled := make([]scenarioNode, nodes)
	for i := range scaled {
		scaled[i] = s.nodes[i%len(s.nodes)]
	}
	s.nodes, s.events = scaled, events
	return nil
}

// HideSlots changes s so that no node is told its slots: they become workers inside its functions.
func (s *Scenario) HideSlots() {
	for i := range s.nodes {
		if n := &s.nodes[i]; n.Slots > 0 {
			n.Slots, n.Workers = 0, min(n.Slots, cmp.Or(n.Workers, n.Slots))
		}
	}
}

// Workload returns the scenario as it now is; later changes to s do not reach it.
func (s *Scenario) Workload() *Workload {
	frozen := *s
	w := &Workload{
		Name:         s.name,
		Duration:     s.duration,
		RTT:          s.rtt,
		CrossSiteRTT: s.crossSiteRTT,
		Functions:    s.functions,
		Events:       slices.Clone(s.events),
		Notes:        slices.Clone(s.notes),
		arrivals:     func(seed uint64) Stream { return newPoisson(&frozen, seed) },
	}
	for _, t := range s.types {
		w.Types = append(w.Types, t.Type)
	}
	for _, n := range s.nodes {
		w.Nodes = append(w.Nodes, n.Node)
	}
	return w
}
