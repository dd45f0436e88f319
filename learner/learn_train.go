package learner

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// learnState is all that `learn` keeps across a restart. The price is left out:
// it describes the last few seconds.
type learnState struct {
	// Accept is the chance that a peer gives a call a slot.
	Accept model `json:"accept"`
	// Wait is the chance that a call queued here gets a slot before it gives up.
	Wait model `json:"wait"`
	// Rescue is the chance that a call is on time after a try has failed.
	Rescue model       `json:"rescue"`
	Types  []typeState `json:"types"`
}

type typeState struct {
	// ProbeGain is the share of the reward at risk that a probe wins back.
	ProbeGain [probeCells]float64 `json:"probe_gain"`
	// Boost multiplies the weight of a type that is being starved.
	Boost float64 `json:"boost"`
}

const (
	learningRate, probeRate = 0.006, 0.03
	// A type's weight is raised until this share of its calls get a slot.
	guaranteedShare = 0.1
	boostRate       = 0.25
	maxBoost        = 1000
)

// initialState holds common sense, which serves until there is experience:
// openings are good, and so are time and tries in hand.
func initialState() learnState {
	return learnState{
		Accept: model{Shared: features{
			xBusy: -0.7, xReach: 1, xCost: -1, xRefused: -0.5, xFresh: -2.5,
			xIdle: 2, xMoreIdle: 1.5, xJustIdle: 3, xComing: 2, xMoreComing: 1, xJustComing: 3,
		}},
		Wait:   model{Shared: features{xCost: -1, xRefused: -0.5, xFresh: -2.5, xComing: 2.5, xMoreComing: 2, xJustComing: 2.5}},
		Rescue: model{Shared: features{-1, 3, 3, -1}},
	}
}

// A probe has to prove itself: at first only exploration makes one.
var initialType = typeState{Boost: 1, ProbeGain: [probeCells]float64{0.05, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05}}

func (s *learnState) probeGain(taskType int) *[probeCells]float64 {
	return &s.ofType(taskType).ProbeGain
}

// ofType returns the state of a task type. Types beyond maxTypes share one.
func (s *learnState) ofType(taskType int) *typeState {
	taskType = min(taskType, maxTypes-1)
	for len(s.Types) <= taskType {
		s.Types = append(s.Types, initialType)
	}
	return &s.Types[taskType]
}

func (l *learn) boost(taskType int) float64 { return l.learned.ofType(taskType).Boost }

type memoKind uint8

const (
	memoNone memoKind = iota
	memoRun
	memoWait
	memoForward
	memoProbe
	// memoOutbid is a call that could have been on time, but found slots too dear.
	memoOutbid
)

// memo is what a decision predicted, kept with the call until its outcome.
type memo struct {
	kind memoKind
	cell int
	// value is the best score, and bestGain what a sure slot would have given.
	value, bestGain float64
	place           features
	after           afterTry
}

// A packed memo has four numbers, then the place's features, then what comes after.
const packedPlace, packedAfter = 4, 4 + featureCount

func (m *memo) pack(packed *scheduler.Memo) {
	packed[0], packed[1], packed[2], packed[3] = float32(m.kind), float32(m.cell), float32(m.value), float32(m.bestGain)
	for i, x := range &m.place {
		packed[packedPlace+i] = float32(x)
	}
	after := packed[packedAfter:]
	after[0], after[1], after[2] = float32(m.after.triesLeft), float32(m.after.slack), float32(m.after.tried)
}

func unpack(packed *scheduler.Memo) memo {
	m := memo{kind: memoKind(packed[0]), cell: int(packed[1]), value: float64(packed[2]), bestGain: float64(packed[3])}
	for i := range m.place {
		m.place[i] = float64(packed[packedPlace+i])
	}
	after := packed[packedAfter:]
	m.after = afterTry{float64(after[0]), float64(after[1]), float64(after[2])}
	return m
}

// Learn trains the slot models on what each try met, the rescue model on the
// call's final reward (Monte Carlo), and the value of a probe on the score of
// the decision that followed it (temporal difference).
func (l *learn) Learn(o *scheduler.Outcome) {
	if l.freeze != freezeNothing {
		return
	}
	s := &l.learned
	contended, started := false, false
	for i := range o.Decisions {
		d := &o.Decisions[i]
		started = started || d.Result == scheduler.Started
		if d.Memo[0] == float32(memoNone) || !d.Obeyed {
			continue
		}
		if contended = true; d.Memo[0] == float32(memoRun) || d.Memo[0] == float32(memoOutbid) {
			continue
		}
		m := unpack(&d.Memo)
		switch refused := d.Result == scheduler.Refused; {
		case m.kind == memoProbe && i+1 < len(o.Decisions) && o.Decisions[i+1].External == d.External:
			gained := (unpack(&o.Decisions[i+1].Memo).value - m.value) / max(m.bestGain-m.value, 1e-3)
			gain := &s.probeGain(o.Type)[m.cell]
			*gain += probeRate * (min(max(gained, -2), 1) - *gain)
		case !refused && d.Result != scheduler.Started:
		default:
			slot := &s.Accept
			if m.kind == memoWait {
				slot = &s.Wait
			}
			slot.train(o.Type, &m.place, !refused, learningRate)
			if refused && m.after != (afterTry{}) {
				s.Rescue.train(o.Type, &features{1, m.after.triesLeft, m.after.slack, m.after.tried}, o.OnTime, learningRate)
			}
		}
	}
	if contended || started {
		t := s.ofType(o.Type)
		t.Boost = min(max(t.Boost*(1+boostRate*(guaranteedShare-flag(started))), 1), maxBoost)
	}
}

func (l *learn) Name() string { return "learn" }

func (l *learn) State() any {
	s := l.learned
	for _, m := range []*model{&s.Accept, &s.Wait, &s.Rescue} {
		m.ByType = slices.Clone(m.ByType)
	}
	s.Types = slices.Clone(s.Types)
	return s
}

func (l *learn) Restore(data json.RawMessage) error {
	var s learnState
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	for _, m := range []struct {
		name string
		*model
	}{{"accept", &s.Accept}, {"wait", &s.Wait}, {"rescue", &s.Rescue}} {
		if err := m.check(); err != nil {
			return fmt.Errorf("model %s: %w", m.name, err)
		}
	}
	if len(s.Types) > maxTypes {
		return fmt.Errorf("it has over %d task types", maxTypes)
	}
	for i, t := range s.Types {
		valid := t.Boost >= 1 && t.Boost <= maxBoost
		for _, gain := range t.ProbeGain {
			valid = valid && gain >= -2 && gain <= 1
		}
		if !valid {
			return fmt.Errorf("the boost or a probe gain of task type %d is out of range", i)
		}
	}
	l.learned = s
	return nil
}
