package report

import (
	"cmp"
	"slices"
)

// Report gathers runs. The zero value is empty and ready. Scenarios and
// policies are shown in the order in which they were first added. It is not
// safe for concurrent use.
type Report struct {
	// Title heads the HTML page.
	Title string

	notes  []string
	groups []*group
}

type group struct {
	scenario, policy string
	runs             []seededRun
}

type seededRun struct {
	seed uint64
	*Run
}

// Add adds one run. Runs of one scenario must have the same task types and duration.
func (r *Report) Add(scenario, policy string, seed uint64, run Run) {
	i := slices.IndexFunc(r.groups, func(g *group) bool { return g.scenario == scenario && g.policy == policy })
	if i < 0 {
		i = len(r.groups)
		r.groups = append(r.groups, &group{scenario: scenario, policy: policy})
	}
	if c := run.Cost; c != nil {
		run.Messages = ratio(c.Messages, run.Offered)
		if c.CPU > 0 {
			run.CPU = ratio(c.CPU.Nanoseconds(), run.Offered*1000)
		}
	}
	g := r.groups[i]
	g.runs = append(g.runs, seededRun{seed, &run})
	slices.SortStableFunc(g.runs, func(a, b seededRun) int { return cmp.Compare(a.seed, b.seed) })
}

// Note adds remarks that a reader of the figures needs. Repeats are dropped.
func (r *Report) Note(notes ...string) {
	for _, n := range notes {
		if !slices.Contains(r.notes, n) {
			r.notes = append(r.notes, n)
		}
	}
}

// Result is one policy on one scenario, over all its seeds.
type Result struct {
	Scenario string `json:"scenario"`
	Policy   string `json:"policy"`
	Summary
	Types []TypeResult `json:"types"`
	// Actions counts calls by their last action, and Decisions all decisions.
	Actions   map[string]int64 `json:"actions,omitempty"`
	Decisions map[string]int64 `json:"decisions,omitempty"`
	Runs      []SeedResult     `json:"runs"`
	// Timeline is the on-time share of the calls offered in equal parts of Seconds.
	Seconds  float64  `json:"duration_s"`
	Timeline []Figure `json:"on_time_over_time"`

	// within[i] is the share of offered calls answered by point i of the latency curve.
	within [curvePoints]Figure
}

// TypeResult is the part of a Result that one task type had.
type TypeResult struct {
	Name string `json:"name"`
	Summary
}

// SeedResult is the part of a Result that one seed gave.
type SeedResult struct {
	Seed uint64 `json:"seed"`
	Sample
}

// Results returns the means and intervals, with each scenario's together.
func (r *Report) Results() []Result {
	results := []Result{}
	for _, scenario := range r.byScenario() {
		results = append(results, scenario...)
	}
	return results
}

func (r *Report) byScenario() [][]Result {
	var all [][]Result
	for _, g := range r.groups {
		i := slices.IndexFunc(all, func(s []Result) bool { return s[0].Scenario == g.scenario })
		if i < 0 {
			i, all = len(all), append(all, nil)
		}
		all[i] = append(all[i], g.result())
	}
	return all
}

func (g *group) result() Result {
	res := Result{
		Scenario: g.scenario, Policy: g.policy, Seconds: g.runs[0].duration.Seconds(),
		Types: g.types(), Actions: map[string]int64{}, Decisions: map[string]int64{},
	}
	var samples []Sample
	for _, run := range g.runs {
		samples = append(samples, run.Sample)
		res.Runs = append(res.Runs, SeedResult{run.seed, run.Sample})
		for i, n := range run.actions {
			if n > 0 {
				res.Actions[actionNames[i]] += n
			}
		}
		if run.Cost != nil {
			for action, n := range run.Cost.Decisions {
				res.Decisions[action] += n
			}
		}
	}
	res.Summary = summarise(samples)
	for i := range timeBuckets {
		var onTime, offered int64
		for _, run := range g.runs {
			onTime += run.timeline[i][OnTime]
			offered += run.timeline[i].offered()
		}
		res.Timeline = append(res.Timeline, ratio(onTime, offered))
	}
	var answered int64
	for i := range res.within {
		for _, run := range g.runs {
			answered += run.curve[i]
		}
		res.within[i] = ratio(answered, res.Offered)
	}
	return res
}

func (g *group) types() []TypeResult {
	types := []TypeResult{}
	for i, name := range g.runs[0].typeNames {
		var samples []Sample
		for _, run := range g.runs {
			if i < len(run.Types) {
				samples = append(samples, run.Types[i])
			}
		}
		types = append(types, TypeResult{name, summarise(samples)})
	}
	return types
}
