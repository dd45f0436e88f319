package sarsa

import (
	"math/rand/v2"
	"slices"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// Coached is `sarsa` for a caller that limits its actions and supplies its
// rewards. An action is named "reject", "local" or "probe", or by the ID of the
// peer to forward to. Package learner saves it as `sarsa`.
type Coached struct{ *Policy }

// Move is an action taken in a state.
type Move struct {
	// State is a state vector, and Action a name as [Coached] describes.
	State  []int
	Action string
}

// NewCoached returns a learner with nothing learned.
func NewCoached(r Rates) *Coached { return &Coached{New(r)} }

// Tune changes the rates, and keeps the table. A new EpsilonStart starts the
// exploration again from there.
func (c *Coached) Tune(r Rates) {
	if r.EpsilonStart != c.rates.EpsilonStart {
		c.table.epsilon = r.EpsilonStart
	}
	c.rates = r
}

// Reset forgets all that was learned.
func (c *Coached) Reset() {
	count := c.count
	*c.Policy = *New(c.rates)
	c.count = (count + window) & stepMask // Calls under way are now too old to teach.
}

// Epsilon is the chance that the next decision explores.
func (c *Coached) Epsilon() float64 { return c.table.epsilon }

// Choose is Decide among the allowed actions, and names the one taken. Since the
// caller knows the deadline, a call without one may be rejected too. But while
// an allowed place is idle, that takes a value that the caller has taught.
func (c *Coached) Choose(o *scheduler.Observation, rng *rand.Rand, allowed func(action string) bool) (scheduler.Choice, string) {
	if o.Probed {
		return scheduler.Choice{Action: scheduler.Probe}, actionProbe
	}
	var buffer [3 + scheduler.MaxCandidates]option
	open := slices.DeleteFunc(possible(o, buffer[:0]), func(one option) bool {
		return one.action == scheduler.Reject || !allowed(one.name)
	})
	if len(open) == 0 && allowed(actionLocal) {
		open = append(open, option{actionLocal, scheduler.Local, 0})
	}
	idle := o.Local.Load.Free() > 0 || slices.ContainsFunc(open, func(one option) bool {
		return one.action == scheduler.Forward && o.Candidates[one.peer].Load.Busy < lightLoad
	})
	row := c.row(o.State)
	if _, taught := row.cells[actionReject]; taught || !idle || len(open) == 0 {
		open = append(open, option{actionReject, scheduler.Reject, 0})
	}
	return c.choose(row, open, o.Tries > 0, rng)
}

// Pick decides for no call in particular, and may explore any of the actions, of
// which there must be some. It returns an index into them; the earlier wins a tie.
func (c *Coached) Pick(state []int, actions []string, rng *rand.Rand) int {
	defer c.decay()
	if rng.Float64() < c.table.epsilon {
		return rng.IntN(len(actions))
	}
	row, best := c.row(state), 0
	for i, action := range actions {
		if c.value(row, action) > c.value(row, actions[best]) {
			best = i
		}
	}
	return best
}

// Train learns from a move, its reward, which must be finite, and the next move.
func (c *Coached) Train(move Move, reward float64, next Move) {
	c.train(&step{row: c.row(move.State), action: move.Action, reward: reward}, &step{row: c.row(next.State), action: next.Action})
}
