package p2pfaas

import (
	"math/rand/v2"
	"net/http"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/control/sarsa"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// learning is LearningScheduler(types) as the node's policy. It embeds the learner
// so that its state can be exported and imported like that of any sarsa.
type learning struct {
	*sarsa.Coached
	coach *coach
	types int
}

// Decide serves the calls that came by another port.
func (l *learning) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	return (&lesson{learning: l}).Decide(o, rng)
}

// Learn takes the node's own reward, if the operator wants that.
func (l *learning) Learn(o *scheduler.Outcome) {
	if first := &o.Decisions[0]; l.coach.node.Config.P2POwnRewards && first.Obeyed && first.Memo != (scheduler.Memo{}) {
		l.Coached.Learn(o)
		l.coach.stats.Trained++
	}
}

// narrow returns a state vector of 1+2N numbers. The node may know more than N
// types, and those count as type 0.
func (l *learning) narrow(wide []int) []int {
	fold := func(taskType int) int {
		if taskType >= l.types {
			return 0
		}
		return taskType
	}
	state, known := make([]int, 1+2*l.types), len(wide)/2
	state[0] = fold(wide[0])
	for i := range known {
		state[1+fold(i)] += wide[1+i]
		state[1+l.types+fold(i)] += wide[1+known+i]
	}
	return state
}

// lesson decides one call, and keeps its first decision for the client to reward.
type lesson struct {
	learning *learning
	state    []int
	action   int
	epsilon  float64
}

func (l *lesson) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	c, seen := l.learning.coach, *o
	seen.State = l.learning.narrow(o.State)
	for i := range o.Candidates {
		if c.numberOf(o.Candidates[i].ID) == noAction {
			c.numberPeers()
			break
		}
	}
	epsilon := c.Epsilon()
	choice, action := c.Choose(&seen, rng, c.allows)
	if l.state == nil {
		l.state, l.action, l.epsilon = seen.State, c.numberOf(action), epsilon
		c.stats.Inferences++
	}
	return choice
}

// describe sets the learning headers. Clients exit without them, so a call that
// failed before any decision has them too, with an action that trains nothing.
func (l *lesson) describe(h http.Header, eid uint64) {
	if c := l.learning.coach; l.state == nil {
		l.state, l.action = make([]int, 1+2*l.learning.types), noAction
		c.locked(func() { l.epsilon = c.Epsilon() })
	}
	h.Set(eidHeader, strconv.FormatUint(eid, 10))
	h.Set(stateHeader, formatState(l.state))
	h.Set(actionHeader, decimals(float64(l.action)))
	h.Set(epsilonHeader, decimals(l.epsilon))
}
