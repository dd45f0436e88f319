package sarsa

import (
	"math"
	"testing"

	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestSarsaUpdatesAsTheTextbookSays(t *testing.T) {
	s := New(Rates{Alpha: 0.5, Beta: 0.1})
	load := &scheduler.Load{Slots: 1}
	decide := func(state ...int) scheduler.Decision {
		o := &scheduler.Observation{State: state, Local: scheduler.Place{Usable: true, Load: load}}
		return scheduler.Decision{Obeyed: true, Memo: s.Decide(o, nil).Memo}
	}
	reward := func(d scheduler.Decision, r float64) {
		s.Learn(&scheduler.Outcome{Reward: r, Decisions: []scheduler.Decision{d}})
	}
	// The two states would share a row if their digits were simply joined. The
	// second reward comes first, and before the third decision.
	first, second := decide(1, 11, 0), decide(11, 1, 0)
	reward(second, 1)
	reward(first, 1) // δ = 1 − 0 + 0 − 0
	decide(1, 11, 0) // δ = 1 − 0.1 + 0.5 − 0
	got := []float64{s.Table().Values()["1,11,0"]["local"], s.Table().Values()["11,1,0"]["local"], s.table.average}
	for i, want := range []float64{0.5, 0.7, 0.24} {
		if math.Abs(got[i]-want) > 1e-12 {
			t.Fatalf("the two values and the average reward are %v, want 0.5, 0.7 and 0.24", got)
		}
	}
}

func TestSarsaIsBounded(t *testing.T) {
	s := New(Rates{Alpha: 0.5})
	o := &scheduler.Observation{Local: scheduler.Place{Usable: true, Load: &scheduler.Load{Slots: 1}}}
	for i := range 2 * maxStates {
		o.State = []int{0, i, 0}
		s.Learn(&scheduler.Outcome{Reward: 1, Decisions: []scheduler.Decision{{Obeyed: true, Memo: s.Decide(o, nil).Memo}}})
	}
	if len(s.rows) != maxStates || len(s.table.values) != maxStates {
		t.Errorf("the table has %d states and %d values, want %d of each", len(s.rows), len(s.table.values), maxStates)
	}
}
