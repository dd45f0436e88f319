package pluginwire

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// ErrInvalid marks a choice that breaks a rule of the API.
var ErrInvalid = errors.New("the plug-in's choice is invalid")

// The API's enums keep 0 for "unspecified", so they run one ahead.
func wireAction(a scheduler.Action) pb.Action { return pb.Action(a) + 1 }

func readAction(a pb.Action) (scheduler.Action, bool) {
	return scheduler.Action(a - 1), a >= pb.Action_ACTION_REJECT && a <= pb.Action_ACTION_FORWARD
}

// WriteChoice brings a policy's optional fields within the API's limits, so that
// a choice that is safe inside a node is not lost for being made outside it.
func WriteChoice(id uint64, c *scheduler.Choice, candidates []scheduler.Place) *pb.Choice {
	m := &pb.Choice{
		DecisionId: id, Action: wireAction(c.Action), Late: c.Late,
		HoldNs: clamp(int64(c.Hold), int64(maxHold)), PatienceNs: clamp(int64(c.Patience), int64(maxWait)),
		DueNs:  clamp(int64(c.Due), int64(maxWait)),
		Weight: clamp(c.Weight, maxReward), Fallback: clamp(c.Fallback, maxReward),
	}
	if c.Action == scheduler.Forward && c.Peer >= 0 && c.Peer < len(candidates) {
		m.Peer = candidates[c.Peer].ID
	}
	for _, i := range c.Probes {
		if i >= 0 && i < len(candidates) && !slices.Contains(m.Probes, candidates[i].ID) {
			m.Probes = append(m.Probes, candidates[i].ID)
		}
	}
	if len(c.Scores) == 1+len(candidates) {
		m.Scores = slices.Clone(c.Scores)
		for i, score := range m.Scores {
			if math.IsInf(score, 0) {
				m.Scores[i] = math.NaN()
			}
		}
	}
	return m
}

// clamp turns NaN into 0.
func clamp[T int64 | float64](v, limit T) T {
	if v > 0 {
		return min(v, limit)
	}
	return 0
}

// ReadChoice checks a plug-in's answer against the IDs of the candidates that
// it was offered. Its errors wrap ErrInvalid.
func ReadChoice(m *pb.Choice, peers []string) (scheduler.Choice, error) {
	invalid := func(format string, args ...any) (scheduler.Choice, error) {
		return scheduler.Choice{}, fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
	action, known := readAction(m.GetAction())
	c := scheduler.Choice{
		Action: action, Hold: time.Duration(m.GetHoldNs()), Patience: time.Duration(m.GetPatienceNs()),
		Due: time.Duration(m.GetDueNs()), Late: m.GetLate(), Weight: m.GetWeight(), Fallback: m.GetFallback(),
		Scores: m.GetScores(),
	}
	switch {
	case !known:
		return invalid("action is %d; it must be reject (1), local (2), probe (3) or forward (4)", m.GetAction())
	case c.Hold < 0 || c.Hold > maxHold:
		return invalid("hold_ns is %v; it must be from 0 to %v", c.Hold, maxHold)
	case c.Patience < 0 || c.Patience > maxWait:
		return invalid("patience_ns is %v; it must be from 0 to %v", c.Patience, maxWait)
	case c.Due < 0 || c.Due > maxWait:
		return invalid("due_ns is %v; it must be from 0 to %v", c.Due, maxWait)
	case !within(c.Weight, 0, maxReward) || !within(c.Fallback, 0, maxReward):
		return invalid("weight is %g and fallback is %g; both must be from 0 to %g", c.Weight, c.Fallback, maxReward)
	case len(c.Scores) != 0 && len(c.Scores) != 1+len(peers):
		return invalid("there are %d scores; give none, or %d for this node and its candidates", len(c.Scores), 1+len(peers))
	case slices.ContainsFunc(c.Scores, func(s float64) bool { return math.IsInf(s, 0) }):
		return invalid("a score is infinite; give NaN for a place that was not scored")
	case len(m.GetProbes()) > scheduler.MaxCandidates:
		return invalid("there are %d probes; give at most %d", len(m.GetProbes()), scheduler.MaxCandidates)
	}
	if action == scheduler.Forward {
		if c.Peer = slices.Index(peers, m.GetPeer()); c.Peer < 0 {
			return invalid("peer %.80q is not among the request's %d candidates", m.GetPeer(), len(peers))
		}
	}
	for _, id := range m.GetProbes() {
		i := slices.Index(peers, id)
		if i < 0 {
			return invalid("probe %.80q is not among the request's %d candidates", id, len(peers))
		}
		c.Probes = append(c.Probes, i)
	}
	return c, nil
}
