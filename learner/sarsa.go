package learner

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// Beyond these bounds new states and actions keep the value 0.
	maxSarsaStates, maxSarsaValues = 10_000, 100_000
	// Values stay within this, even if steep learning rates make them diverge.
	maxSarsaValue = 1e12
	// A call that outlasts this many later ones is not learned from.
	sarsaWindow = 4096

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

// sarsaTable is the learned state. Q is keyed by the state vector, its numbers
// joined by commas, and then by action: one of the three names, or the stable
// ID of a peer to forward to.
type sarsaTable struct {
	Q       map[string]map[string]float64 `json:"q"`
	Average float64                       `json:"average_reward"`
	Epsilon float64                       `json:"epsilon"`
}

// sarsa is tabular average-reward Sarsa with epsilon-greedy exploration. Its
// steps are the first decisions of successive calls: a call's value is updated
// once its own reward and the next call's action are known.
type sarsa struct {
	rates  Rates
	table  sarsaTable
	values int

	steps []sarsaStep // a ring, indexed by step number
	count uint32
	key   []byte
}

type sarsaStep struct {
	row    map[string]float64 // nil when the table was full
	action string
	reward float64
	// settled is set when the reward came before the next step.
	settled bool
}

func newSarsa(rates Rates) *sarsa {
	return &sarsa{
		rates: rates,
		table: sarsaTable{Q: map[string]map[string]float64{}, Epsilon: rates.EpsilonStart},
		steps: make([]sarsaStep, sarsaWindow),
	}
}

// stepMask keeps step numbers exact in a float32.
const stepMask = 1<<22 - 1

func (s *sarsa) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	if o.Probed {
		return scheduler.Choice{Action: scheduler.Probe}
	}
	var buffer [3 + scheduler.MaxCandidates]sarsaOption
	choice, _ := s.choose(s.row(o.State), sarsaOptions(o, buffer[:0]), o.Tries > 0, rng)
	return choice
}

// choose takes one of the open actions, and returns its name too. Only a call's
// first try explores, and is a step to learn from.
func (s *sarsa) choose(row map[string]float64, open []sarsaOption, again bool, rng *rand.Rand) (scheduler.Choice, string) {
	pick := open[0]
	for _, option := range open[1:] {
		if row[option.name] > row[pick.name] {
			pick = option
		}
	}
	if again {
		return scheduler.Choice{Action: pick.action, Peer: pick.peer}, pick.name
	}
	if len(open) > 1 && rng.Float64() < s.table.Epsilon {
		// Rejecting teaches nothing: its reward is known to be 0.
		if open[len(open)-1].action == scheduler.Reject {
			open = open[:len(open)-1]
		}
		pick = open[rng.IntN(len(open))]
	}
	s.decay()

	previous := s.count
	s.count = (s.count + 1) & stepMask
	s.steps[s.count%sarsaWindow] = sarsaStep{row: row, action: pick.name}
	if s.steps[previous%sarsaWindow].settled {
		s.update(previous)
	}
	return scheduler.Choice{Action: pick.action, Peer: pick.peer, Memo: scheduler.Memo{1, float32(s.count)}}, pick.name
}

func (s *sarsa) decay() {
	if s.table.Epsilon > s.rates.EpsilonMin {
		s.table.Epsilon = max(s.rates.EpsilonMin, s.table.Epsilon*s.rates.EpsilonDecay)
	}
}

type sarsaOption struct {
	name   string
	action scheduler.Action
	peer   int
}

// sarsaOptions lists the possible actions, in the order that breaks ties.
func sarsaOptions(o *scheduler.Observation, open []sarsaOption) []sarsaOption {
	load := o.Local.Load
	if o.Local.Usable && !load.Full && (!o.Local.Refused || load.Free() > 0) {
		open = append(open, sarsaOption{actionLocal, scheduler.Local, 0})
	}
	if len(o.Candidates) > 0 {
		open = append(open, sarsaOption{actionProbe, scheduler.Probe, 0})
	}
	idle := o.Local.Usable && load.Free() > 0
	for i := range o.Candidates {
		if p := &o.Candidates[i]; !p.Refused {
			open = append(open, sarsaOption{p.ID, scheduler.Forward, i})
			idle = idle || p.Load.Busy < lightLoad
		}
	}
	if len(open) == 0 || !idle && o.Deadline > 0 {
		open = append(open, sarsaOption{actionReject, scheduler.Reject, 0})
	}
	return open
}

func (s *sarsa) row(state []int) map[string]float64 {
	s.key = s.key[:0]
	for i, n := range state {
		if i > 0 {
			s.key = append(s.key, ',')
		}
		s.key = strconv.AppendInt(s.key, int64(n), 10)
	}
	row := s.table.Q[string(s.key)]
	if row == nil && len(s.table.Q) < maxSarsaStates {
		row = map[string]float64{}
		s.table.Q[string(s.key)] = row
	}
	return row
}

func (s *sarsa) Learn(o *scheduler.Outcome) {
	if len(o.Decisions) == 0 {
		return
	}
	first := &o.Decisions[0]
	step := uint32(first.Memo[1])
	if first.Memo[0] != 1 || !first.Obeyed || (s.count-step)&stepMask >= sarsaWindow {
		return
	}
	s.steps[step%sarsaWindow].reward = o.Reward
	if step == s.count {
		s.steps[step%sarsaWindow].settled = true
		return
	}
	s.update(step)
}

func (s *sarsa) update(step uint32) {
	s.train(&s.steps[step%sarsaWindow], &s.steps[(step+1)%sarsaWindow])
}

func (s *sarsa) train(this, next *sarsaStep) {
	bounded := func(v float64) float64 { return min(max(v, -maxSarsaValue), maxSarsaValue) }
	value, known := this.row[this.action]
	delta := this.reward - s.table.Average + next.row[next.action] - value
	s.table.Average = bounded(s.table.Average + s.rates.Beta*delta)
	if this.row == nil || !known && s.values >= maxSarsaValues {
		return
	}
	if !known {
		s.values++
	}
	this.row[this.action] = bounded(value + s.rates.Alpha*delta)
}

func (s *sarsa) name() string { return "sarsa" }
func (s *sarsa) state() any   { return s.table }

func (s *sarsa) restore(data json.RawMessage) error {
	var t sarsaTable
	if err := json.Unmarshal(data, &t); err != nil {
		return err
	}
	values := 0
	for state, row := range t.Q {
		values += len(row)
		for _, v := range row {
			if math.Abs(v) > maxSarsaValue {
				return fmt.Errorf("a value of state %q is out of range", state)
			}
		}
	}
	switch {
	case t.Q == nil:
		return fmt.Errorf("it lacks the table %q", "q")
	case len(t.Q) > maxSarsaStates || values > maxSarsaValues:
		return fmt.Errorf("the table has over %d states or %d values", maxSarsaStates, maxSarsaValues)
	case t.Epsilon < 0 || t.Epsilon > 1 || math.Abs(t.Average) > maxSarsaValue:
		return fmt.Errorf("epsilon %g or the average reward %g is out of range", t.Epsilon, t.Average)
	}
	s.table, s.values = t, values
	clear(s.steps)
	return nil
}
