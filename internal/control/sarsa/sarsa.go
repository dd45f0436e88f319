// Package sarsa is the `sarsa` policy, both as package learner builds it and as the
// P2PFaaS routes coach it. It does no I/O, and its caller serialises access.
package sarsa

import (
	"math/rand/v2"
	"strconv"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// Beyond these bounds new states and actions keep the value 0.
	maxStates, maxValues = 10_000, 100_000
	// Values stay within this, even if steep learning rates make them diverge.
	maxValue = 1e12
	// A call that outlasts this many later ones is not learned from.
	window = 4096

	// lightLoad is the busy share below which a peer has room, so that nothing is rejected.
	lightLoad = 0.5

	actionReject, actionLocal, actionProbe = "reject", "local", "probe"
)

// Rates tune `sarsa`, as the options of those names do. Each is from 0 to 1.
type Rates struct {
	// Alpha is the step size for a value, and Beta for the average reward.
	Alpha, Beta float64
	// The chance of exploring begins at EpsilonStart, and each decision multiplies
	// it by EpsilonDecay until it reaches EpsilonMin.
	EpsilonStart, EpsilonMin, EpsilonDecay float64
}

// Policy is tabular average-reward Sarsa with epsilon-greedy exploration. Its
// steps are the first decisions of successive calls: a call's value is updated
// once its own reward and the next call's action are known.
type Policy struct {
	rates Rates
	table Table
	rows  map[string]row

	steps []step // a ring, indexed by step number
	count uint32
	key   []byte
}

type step struct {
	row    row // zero when the table was full
	action string
	reward float64
	// settled is set when the reward came before the next step.
	settled bool
}

// New returns a policy with nothing learned.
func New(rates Rates) *Policy {
	return &Policy{
		rates: rates,
		table: Table{epsilon: rates.EpsilonStart},
		rows:  map[string]row{},
		steps: make([]step, window),
	}
}

// stepMask keeps step numbers exact in a float32.
const stepMask = 1<<22 - 1

// Decide implements scheduler.Policy.
func (s *Policy) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	if o.Probed {
		return scheduler.Choice{Action: scheduler.Probe}
	}
	var buffer [3 + scheduler.MaxCandidates]option
	choice, _ := s.choose(s.row(o.State), possible(o, buffer[:0]), o.Tries > 0, rng)
	return choice
}

// choose takes one of the open actions, and returns its name too. Only a call's
// first try explores, and is a step to learn from.
func (s *Policy) choose(row row, open []option, again bool, rng *rand.Rand) (scheduler.Choice, string) {
	pick := open[0]
	for _, other := range open[1:] {
		if s.value(row, other.name) > s.value(row, pick.name) {
			pick = other
		}
	}
	if again {
		return scheduler.Choice{Action: pick.action, Peer: pick.peer}, pick.name
	}
	if len(open) > 1 && rng.Float64() < s.table.epsilon {
		// Rejecting teaches nothing: its reward is known to be 0.
		if open[len(open)-1].action == scheduler.Reject {
			open = open[:len(open)-1]
		}
		pick = open[rng.IntN(len(open))]
	}
	s.decay()

	previous := s.count
	s.count = (s.count + 1) & stepMask
	s.steps[s.count%window] = step{row: row, action: pick.name}
	if s.steps[previous%window].settled {
		s.update(previous)
	}
	return scheduler.Choice{Action: pick.action, Peer: pick.peer, Memo: scheduler.Memo{1, float32(s.count)}}, pick.name
}

func (s *Policy) decay() {
	if s.table.epsilon > s.rates.EpsilonMin {
		s.table.epsilon = max(s.rates.EpsilonMin, s.table.epsilon*s.rates.EpsilonDecay)
	}
}

type option struct {
	name   string
	action scheduler.Action
	peer   int
}

// possible lists the possible actions, in the order that breaks ties.
func possible(o *scheduler.Observation, open []option) []option {
	load := o.Local.Load
	if o.Local.Usable && !load.Full && (!o.Local.Refused || load.Free() > 0) {
		open = append(open, option{actionLocal, scheduler.Local, 0})
	}
	if len(o.Candidates) > 0 {
		open = append(open, option{actionProbe, scheduler.Probe, 0})
	}
	idle := o.Local.Usable && load.Free() > 0
	for i := range o.Candidates {
		if p := &o.Candidates[i]; !p.Refused {
			open = append(open, option{p.ID, scheduler.Forward, i})
			idle = idle || p.Load.Busy < lightLoad
		}
	}
	if len(open) == 0 || !idle && o.Deadline > 0 {
		open = append(open, option{actionReject, scheduler.Reject, 0})
	}
	return open
}

func (s *Policy) row(state []int) row {
	s.key = s.key[:0]
	for i, n := range state {
		if i > 0 {
			s.key = append(s.key, ',')
		}
		s.key = strconv.AppendInt(s.key, int64(n), 10)
	}
	row, known := s.rows[string(s.key)]
	if !known && len(s.rows) < maxStates {
		row = s.addRow(string(s.key))
	}
	return row
}

// Learn implements scheduler.Learner.
func (s *Policy) Learn(o *scheduler.Outcome) {
	if len(o.Decisions) == 0 {
		return
	}
	first := &o.Decisions[0]
	n := uint32(first.Memo[1])
	if first.Memo[0] != 1 || !first.Obeyed || (s.count-n)&stepMask >= window {
		return
	}
	s.steps[n%window].reward = o.Reward
	if n == s.count {
		s.steps[n%window].settled = true
		return
	}
	s.update(n)
}

func (s *Policy) update(n uint32) {
	s.train(&s.steps[n%window], &s.steps[(n+1)%window])
}

func (s *Policy) train(this, next *step) {
	bounded := func(v float64) float64 { return min(max(v, -maxValue), maxValue) }
	value := s.value(this.row, this.action)
	delta := this.reward - s.table.average + s.value(next.row, next.action) - value
	s.table.average = bounded(s.table.average + s.rates.Beta*delta)
	s.set(this.row, this.action, bounded(value+s.rates.Alpha*delta))
}
