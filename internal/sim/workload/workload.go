// Package workload turns a scenario file or a production trace into a cluster
// and the calls offered to it.
//
// The calls depend on the workload and a seed alone, never on what becomes of
// them, so policies are compared on the same calls. The caller applies Events
// itself, each one before any arrival with the same or a later time.
package workload

import (
	"math/rand/v2"
	"time"
)

// Workload is a cluster, what happens to it and the calls it is offered.
// Several goroutines may draw arrivals from one Workload.
type Workload struct {
	Name     string
	Duration time.Duration
	// RTT is the round trip within a site, CrossSiteRTT that between sites.
	RTT, CrossSiteRTT time.Duration
	Types             []Type
	Functions         []string
	Nodes             []Node
	// Events are sorted by time, and none is later than Duration.
	Events []Event
	// Notes tell the user what was left out of the input or derived from it.
	Notes []string

	arrivals func(seed uint64) Stream
}

// Type is a declared task type.
type Type struct {
	Name string
	// Deadline is zero for none. A call's own is in its Arrival.
	Deadline   time.Duration
	Weight     float64
	RejectLate bool
}

// Node is a machine as it is at time zero.
type Node struct {
	// Slots is what the node is told, or 0. Cores is 0 if its functions use none of its CPU.
	Slots, Cores int
	// Workers, unless 0, is how many calls each function works on at once. The node is not told.
	Workers int
	Speed   float64
	Site    int
	// Absent nodes are not part of the cluster until an Add event.
	Absent bool
}

// EventKind says what an Event does to its node.
type EventKind uint8

// The kinds of event. For any one node, Kill and Add alternate.
const (
	SetSpeed EventKind = iota
	Kill
	Add
)

// Event is a change to one node that nobody is told about.
type Event struct {
	At   time.Duration
	Node int
	Kind EventKind
	// Speed is the node's new speed, for SetSpeed only.
	Speed float64
}

// Arrival is one offered call. Node, Function and Type index the Workload's lists.
type Arrival struct {
	At                   time.Duration
	Node, Function, Type int
	// Work is the run time at speed 1 with nothing in its way. It is always positive.
	// CPU is the part of it spent computing.
	Work, CPU time.Duration
	// Deadline counts from At; zero is none.
	Deadline time.Duration
}

// Stream yields arrivals in time order, each before the workload's Duration.
type Stream interface {
	// Next returns the next arrival, or false once there are no more.
	Next() (Arrival, bool)
}

// Arrivals returns the calls that seed stands for. They are drawn on demand,
// and none enters at a node that is absent or dead.
func (w *Workload) Arrivals(seed uint64) Stream {
	s := &liveOnly{source: w.arrivals(seed), events: w.Events, down: make([]bool, len(w.Nodes))}
	for i, n := range w.Nodes {
		s.down[i] = n.Absent
	}
	return s
}

// liveOnly drops calls after they are drawn, so that killing a node leaves all
// other calls as they were.
type liveOnly struct {
	source Stream
	events []Event
	down   []bool
}

func (s *liveOnly) Next() (Arrival, bool) {
	for {
		a, ok := s.source.Next()
		if !ok {
			return Arrival{}, false
		}
		for ; len(s.events) > 0 && s.events[0].At <= a.At; s.events = s.events[1:] {
			if e := s.events[0]; e.Kind != SetSpeed {
				s.down[e.Node] = e.Kind == Kill
			}
		}
		if !s.down[a.Node] {
			return a, true
		}
	}
}

// newRand returns one of a seed's independent sequences. The words are mixed
// because seeds and lanes are small neighbouring numbers.
func newRand(seed, lane uint64) *rand.Rand {
	hi := mix(mix(seed) + lane)
	return rand.New(rand.NewPCG(hi, mix(hi)))
}

// mix is one step of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func fromSeconds(s float64) time.Duration { return time.Duration(s*1e9 + 0.5) }

func fromMillis(ms float64) time.Duration { return time.Duration(ms*1e6 + 0.5) }
