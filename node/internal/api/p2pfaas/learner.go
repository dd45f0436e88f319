package p2pfaas

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/control/sarsa"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

// The headers of /act and /train start with this.
const learningPrefix = "X-P2pfaas-Learning-"

const maxState, maxCount, maxReward, maxEID = 1 + 2*config.MaxTaskTypes, 1 << 30, 1e9, 1 << 53

func (d *Dialect) learnerRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", greeting("Dunlin, speaking as the P2PFaaS learner v"+learnerVersion))
	mux.Handle("GET /act", d.teaching(d.coach.act))
	mux.Handle("GET /train", d.teaching(d.coach.trainOne))
	mux.Handle("POST /train_batch", d.teaching(d.coach.trainBatch))
	mux.Handle("GET /learner/parameters", route(func(w http.ResponseWriter, _ *http.Request) error {
		return writeJSON(w, http.StatusOK, map[string]any{"name": "SarsaQTable", "parameters": d.current().Learner})
	}))
	mux.Handle("POST /learner/parameters", d.changing(d.merging(editParameters, d.applyParameters)))
	mux.Handle("GET /learner/stats", route(d.coach.report))
	mux.Handle("GET /learner/weights", route(d.coach.weights))
	mux.Handle("GET /learner/reset", d.changing(d.coach.reset))
	return mux
}

func editParameters(body []byte, s *settings) error {
	return coded(codeMalformed, cmp.Or(merge(body, &s.Learner), s.Learner.check()))
}

func (d *Dialect) applyParameters() error {
	c := d.coach
	c.locked(func() {
		c.parameters = d.settings.Learner
		c.Tune(c.parameters.rates())
	})
	c.save() // Epsilon may have changed.
	return nil
}

func (c *coach) reset(http.ResponseWriter, *http.Request) error {
	c.locked(func() {
		c.Reset()
		c.windows, c.stats = windows{}, stats{}
	})
	c.save()
	return nil
}

func (c *coach) report(w http.ResponseWriter, _ *http.Request) error {
	var s stats
	c.locked(func() {
		s = c.stats
		s.Epsilon, s.Pending = c.Epsilon(), len(c.windows.waiting)
	})
	return writeJSON(w, http.StatusOK, s)
}

// actions returns the learner's names for actions 0 to actions_n-1.
func (c *coach) actions() []string {
	names := make([]string, c.parameters.Actions)
	for i := range names {
		names[i] = c.nameOf(i)
	}
	return names
}

func (c *coach) act(w http.ResponseWriter, r *http.Request) error {
	state, err := parseState(r.Header.Get(learningPrefix + "State"))
	if err != nil {
		return err
	}
	var action int
	var epsilon float64
	c.locked(func() {
		c.numberPeers()
		// Rejecting comes last, so that it wins no tie.
		names := c.actions()
		epsilon = c.Epsilon()
		action = (c.Pick(state, append(names[1:], names[0]), c.rng) + 1) % len(names)
		c.stats.Inferences++
	})
	w.Header().Set("X-P2pfaas-Eps", strconv.FormatFloat(epsilon, 'f', -1, 64))
	return writeText(w, strconv.Itoa(action))
}

// weights writes row by row, since the table is sparse and its JSON is not.
func (c *coach) weights(w http.ResponseWriter, _ *http.Request) error {
	var table sarsa.Table
	var actions []string
	c.locked(func() { table, actions = c.Table(), c.actions() })
	values := table.Values()
	states := slices.Sorted(maps.Keys(values))
	columns, rows := map[int]int{}, map[string]int{}
	for i := range actions {
		columns[i] = i
	}
	for i, state := range states {
		rows[state] = i
	}
	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriter(w)
	put := func(before string, value any) {
		text, _ := json.Marshal(value) // The learner keeps its values finite.
		fmt.Fprintf(out, "%s%s", before, text)
	}
	put(`{"actions_map":`, columns)
	put(`,"states_map":`, rows)
	fmt.Fprint(out, `,"table":[`)
	row, separator := make([]float64, len(actions)), ""
	for _, state := range states {
		for i, action := range actions {
			row[i] = values[state][action]
		}
		put(separator, row)
		separator = ","
	}
	fmt.Fprint(out, "]}")
	_ = out.Flush() // Nobody is left to tell if the client has gone.
	return nil
}

// feedback is an entry as a client writes it.
type feedback struct{ Eid, State, Action, Reward scalar }

// scalar is the text of a JSON string or number.
type scalar string

func (s *scalar) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*string)(s)) != nil {
		*s = scalar(text)
	}
	return nil
}

func (c *coach) trainOne(w http.ResponseWriter, r *http.Request) error {
	get := func(name string) scalar { return scalar(r.Header.Get(learningPrefix + name)) }
	return c.take(w, []feedback{{get("Eid"), get("State"), get("Action"), get("Reward")}})
}

func (c *coach) trainBatch(w http.ResponseWriter, r *http.Request) error {
	var batch []feedback
	if err := readJSON(w, r, &batch); err != nil {
		return err
	}
	if len(batch) == 0 {
		return errors.New("the batch is empty")
	}
	return c.take(w, batch)
}

// take trains on nothing if any entry is malformed. An action that is out of range
// spoils only its own entry, since actions_n may have changed under the client.
func (c *coach) take(w http.ResponseWriter, batch []feedback) error {
	entries, actions := make([]entry, len(batch)), make([]int, len(batch))
	for i, f := range batch {
		eid, badEID := parseNumber("eid", string(f.Eid), 0, maxEID)
		state, badState := parseState(string(f.State))
		action, badAction := parseNumber("action", string(f.Action), -maxCount, maxCount)
		reward, badReward := parseNumber("reward", string(f.Reward), -maxReward, maxReward)
		if err := cmp.Or(badEID, badState, badAction, badReward); err != nil {
			return fmt.Errorf("entry %d: %w", i+1, err)
		}
		entries[i], actions[i] = entry{uint64(eid), sarsa.Move{State: state}, reward}, int(action)
	}
	var stray error
	c.locked(func() {
		c.numberPeers()
		usable := entries[:0]
		for i, e := range entries {
			if actions[i] >= 0 && actions[i] < c.parameters.Actions {
				e.move.Action = c.nameOf(actions[i])
				usable = append(usable, e)
			} else if actions[i] != noAction && stray == nil {
				stray = fmt.Errorf("eid %d has action %d, but actions_n is %d; the entries in range were taken", e.eid, actions[i], c.parameters.Actions)
			}
		}
		c.train(usable)
	})
	if stray != nil {
		return coded(codeMalformed, stray)
	}
	return writeText(w, "ok")
}

func parseNumber(name, text string, least, most float64) (float64, error) {
	if text == "" {
		return 0, fmt.Errorf("the %s is missing", name)
	}
	v, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(v) || v < least || v > most {
		return 0, fmt.Errorf("the %s holds %.40q, which is not a number from %.0f to %.0f", name, text, least, most)
	}
	return v, nil
}

// parseState truncates each number.
func parseState(text string) (state []int, err error) {
	for number := range strings.SplitSeq(text, ",") {
		v, err := parseNumber("state", number, -maxCount, maxCount)
		if err != nil {
			return nil, err
		}
		if state = append(state, int(v)); len(state) > maxState {
			return nil, fmt.Errorf("the state has over %d numbers", maxState)
		}
	}
	return state, nil
}
