package sarsa

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
)

// Table is the learned state. Its states and cells only grow, so a copy shares them,
// and takes no longer than copying the values.
type Table struct {
	states           []string // each a state vector, its numbers joined by commas
	cells            []cell
	values           []float64 // by cell
	average, epsilon float64
}

// cell's action is one of the three names, or the stable ID of a peer to forward to.
type cell struct {
	state  int
	action string
}

// row finds the cells of one state, by action.
type row struct {
	state int
	cells map[string]int
}

// stored is a Table as JSON.
type stored struct {
	Q       map[string]map[string]float64 `json:"q"`
	Average float64                       `json:"average_reward"`
	Epsilon float64                       `json:"epsilon"`
}

func (s *Policy) addRow(state string) row {
	r := row{len(s.table.states), map[string]int{}}
	s.rows[state], s.table.states = r, append(s.table.states, state)
	return r
}

func (s *Policy) value(r row, action string) float64 {
	if at, known := r.cells[action]; known {
		return s.table.values[at]
	}
	return 0
}

func (s *Policy) set(r row, action string, value float64) {
	t := &s.table
	if at, known := r.cells[action]; known {
		t.values[at] = value
	} else if r.cells != nil && len(t.values) < maxValues {
		r.cells[action] = len(t.values)
		t.cells, t.values = append(t.cells, cell{r.state, action}), append(t.values, value)
	}
}

// Table returns a copy, which may be read while the policy goes on learning.
func (s *Policy) Table() Table {
	t := s.table
	t.values = slices.Clone(t.values)
	return t
}

// Values has the table by state, and then by action. A value that is missing is 0.
func (t Table) Values() map[string]map[string]float64 {
	values := make(map[string]map[string]float64, len(t.states))
	for _, state := range t.states {
		values[state] = map[string]float64{}
	}
	for at, c := range t.cells {
		values[t.states[c.state]][c.action] = t.values[at]
	}
	return values
}

// MarshalJSON writes what [Policy.Restore] reads.
func (t Table) MarshalJSON() ([]byte, error) {
	return json.Marshal(stored{t.Values(), t.average, t.epsilon})
}

// Name is the policy's in a saved state.
func (s *Policy) Name() string { return "sarsa" }

// State is Table, for package learner.
func (s *Policy) State() any { return s.Table() }

// Restore takes a table's JSON back. It changes nothing unless all of it is valid.
func (s *Policy) Restore(data json.RawMessage) error {
	var t stored
	if err := json.Unmarshal(data, &t); err != nil {
		return err
	}
	read, values := &Policy{table: Table{average: t.Average, epsilon: t.Epsilon}, rows: map[string]row{}}, 0
	for state, actions := range t.Q {
		r := read.addRow(state)
		values += len(actions)
		for action, v := range actions {
			if math.Abs(v) > maxValue {
				return fmt.Errorf("a value of state %q is out of range", state)
			}
			read.set(r, action, v)
		}
	}
	switch {
	case t.Q == nil:
		return fmt.Errorf("it lacks the table %q", "q")
	case len(t.Q) > maxStates || values > maxValues:
		return fmt.Errorf("the table has over %d states or %d values", maxStates, maxValues)
	case t.Epsilon < 0 || t.Epsilon > 1 || math.Abs(t.Average) > maxValue:
		return fmt.Errorf("epsilon %g or the average reward %g is out of range", t.Epsilon, t.Average)
	}
	s.Take(read)
	return nil
}

// Take replaces what has been learned by what the other policy has, which must not be used again.
func (s *Policy) Take(other *Policy) {
	s.table, s.rows = other.table, other.rows
	clear(s.steps)
}
