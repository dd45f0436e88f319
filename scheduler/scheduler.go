package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// TaskType is a declared class of calls. Its position in Config.Types is its
// number.
type TaskType struct {
	// Name is for the driver and plug-ins. The scheduler uses only the number.
	Name string
	// Weight is the reward for a call on time. Zero means 1.
	Weight float64
	// RejectLate turns away a call that cannot be on time, where otherwise it
	// would run late in a free slot.
	RejectLate bool
}

// Config sets up a Scheduler.
type Config struct {
	// ID names this node in observations.
	ID string
	// Slots, unless 0, bounds the calls that run at once, of all functions together.
	// Queue is how many more may wait for any one thing, or [AutoQueue].
	Slots, Queue int
	// MaxCalls bounds one function's calls when nothing else does. Zero means 3,072.
	MaxCalls int
	// MaxTries bounds the forwards and waits of one call that come to nothing.
	MaxTries int
	// Types may be empty, which declares one type.
	Types []TaskType
	// Policy and Rand are required. Rand is the only source of randomness, the
	// policy's included.
	Policy Policy
	Rand   *rand.Rand
	// Explain makes each call keep what its decisions saw, for [Call.Views].
	Explain bool
}

// Scheduler is one node's decision state. It is not safe for concurrent use.
type Scheduler struct {
	id                            string
	queueSize, maxCalls, maxTries int
	types                         []TaskType
	rng                           *rand.Rand
	explain, draining             bool

	policy   Policy
	keeper   Keeper
	pricer   Pricer
	learner  Learner
	sampling Sampling

	node, cores resource
	// capacity is the cores, or 0 if the driver measures none. Other programs use foreign
	// of them. The running calls draw on drawn, and at the last measurement those of light
	// functions did on lightDrawn.
	capacity, foreign, drawn, lightDrawn float64
	// active lists the functions that are being measured.
	active           []*Function
	noneIdle, roused bool
	running, queued  int
	woken            []*Call
	sharing
	state []int // the state vector; element 0 is set for each call

	decisions uint64 // the latest decision ID
	// policySince is the latest decision ID before the policy was set.
	policySince uint64

	// Buffers that spare the call path any allocation.
	ends        timeline
	load        Load
	observation Observation
	outcome     Outcome
	fitter      fitter
}

// New returns a scheduler with no functions and no peers.
func New(c Config) (*Scheduler, error) {
	switch {
	case c.Slots < 0 || c.MaxCalls < 0:
		return nil, fmt.Errorf("slots is %d and max calls %d; neither may be negative", c.Slots, c.MaxCalls)
	case c.Queue < AutoQueue:
		return nil, fmt.Errorf("queue is %d; it must be AutoQueue, or not negative", c.Queue)
	case c.MaxTries < 1:
		return nil, fmt.Errorf("max tries is %d; it must be at least 1", c.MaxTries)
	case c.Policy == nil || c.Rand == nil:
		return nil, errors.New("a scheduler needs a policy and a random source")
	}
	types := c.Types
	if len(types) == 0 {
		types = []TaskType{{Name: "default"}}
	}
	s := &Scheduler{
		id: c.ID, queueSize: c.Queue, maxCalls: cmp.Or(c.MaxCalls, 3072), maxTries: c.MaxTries,
		node: resource{kind: nodeKind, name: ScarceSlots, slots: c.Slots}, cores: resource{kind: coresKind, name: ScarceCores},
		rng: c.Rand, explain: c.Explain, state: []int{0},
	}
	s.AddTypes(types...)
	s.SetPolicy(c.Policy)
	return s, nil
}

// AddTypes declares more task types, numbered on from the last. Calls under way
// go on. A function that was made earlier needs [Scheduler.Fit] before it gets a
// call of a new type.
func (s *Scheduler) AddTypes(types ...TaskType) {
	for _, t := range types {
		if t.Weight <= 0 {
			t.Weight = 1
		}
		s.state = append(slices.Insert(s.state, 1+len(s.types), 0), 0)
		s.types = append(s.types, t)
	}
}

// SetPolicy replaces the policy, with effect from the next decision. Calls
// under way go on, and the new policy does not learn from their earlier
// decisions.
func (s *Scheduler) SetPolicy(p Policy) {
	s.policy, s.sampling = p, Familiar
	s.keeper, _ = p.(Keeper)
	s.pricer, _ = p.(Pricer)
	s.learner, _ = p.(Learner)
	if sampler, ok := p.(Sampler); ok {
		s.sampling = sampler.Sampling()
	}
	s.policySince = s.decisions
}

// Drain stops this node from taking calls: from now on they go to peers. Calls
// that are running or queued are still served, and so are those that they make.
func (s *Scheduler) Drain() { s.draining = true }

func (s *Scheduler) usable(f *Function) bool { return f.served && !s.draining }

// usableFor reports whether the call may run here.
func (s *Scheduler) usableFor(c *Call) bool {
	return c.Function.served && (!s.draining || c.Depth > 0 && s.running > 0) && !c.brokenHere
}
