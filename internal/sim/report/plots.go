package report

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/sim/chart"
)

// series gives each policy one colour throughout a report.
func (r *Report) series(res Result) chart.Series {
	var policies []string
	for _, g := range r.groups {
		if !slices.Contains(policies, g.policy) {
			policies = append(policies, g.policy)
		}
	}
	return chart.Series{Name: res.Policy, Colour: slices.Index(policies, res.Policy)}
}

func percent(share Figure) float64 { return 100 * float64(share) }

func (r *Report) onTimeChart(title string, results []Result) chart.Bars {
	c := chart.Bars{Title: title, X: chart.Linear(100, 4, "%")}
	for _, res := range results {
		bar := chart.Bar{Name: res.Policy, Label: fixed(100*res.OnTime, 1), Margin: percent(res.CI95.OnTime)}
		bar.Parts = []chart.Part{{Series: r.series(res), Value: percent(res.OnTime)}}
		if res.CI95.OnTime.known() {
			bar.Label += " ± " + fixed(100*res.CI95.OnTime, 1)
		}
		c.Bars = append(c.Bars, bar)
	}
	return c
}

// actionChart shows all decisions where every result has them, and otherwise
// each call's last action. It is empty if no action is known.
func actionChart(results []Result) string {
	c := chart.Bars{Title: "Action mix, of all decisions", X: chart.Linear(100, 4, "%")}
	counts := func(r Result) map[string]int64 { return r.Decisions }
	if slices.ContainsFunc(results, func(r Result) bool { return len(r.Decisions) == 0 }) {
		c.Title, counts = "Action mix, of each call's last action", func(r Result) map[string]int64 { return r.Actions }
	}
	var actions []chart.Series
	for a, name := range actionNames {
		actions = append(actions, chart.Series{Name: name, Colour: a})
	}
	for _, res := range results {
		var mix [len(actionNames)]int64
		var total int64
		for action, n := range counts(res) {
			mix[actionIndex(action)] += n
			total += n
		}
		bar := chart.Bar{Name: res.Policy}
		for a, n := range mix {
			if n > 0 {
				bar.Parts = append(bar.Parts, chart.Part{Series: actions[a], Value: percent(ratio(n, total))})
				c.Legend = actions[:max(len(c.Legend), a+1)]
			}
		}
		c.Bars = append(c.Bars, bar)
	}
	if c.Legend == nil {
		return ""
	}
	return chart.Inline(c)
}

func (r *Report) timelineChart(results []Result) string {
	c := chart.Lines{Title: "On-time share over time", X: chart.Linear(results[0].Seconds, 6, " s"), Y: chart.Linear(100, 5, "%")}
	c.Y.Min = 90
	for _, res := range results {
		var shares []float64
		for _, share := range res.Timeline {
			if shares = append(shares, percent(share)); share.known() {
				c.Y.Min = min(c.Y.Min, 10*math.Floor(10*float64(share)))
			}
		}
		c.Lines = append(c.Lines, chart.Line{Series: r.series(res), Points: chart.Buckets(shares, c.X.Max)})
	}
	return chart.Inline(c)
}

// latencyChart is empty if no call was answered. Its logarithmic axis spans
// whole decades and leaves out the fastest and slowest thousandth.
func (r *Report) latencyChart(results []Result) string {
	first, last := curvePoints, 0
	for _, res := range results {
		if answered := res.within[curvePoints-1]; answered > 0 {
			first = min(first, slices.IndexFunc(res.within[:], func(f Figure) bool { return f > answered*0.001 }))
			last = max(last, slices.IndexFunc(res.within[:], func(f Figure) bool { return f >= answered*0.999 }))
		}
	}
	if first > last {
		return ""
	}
	first = max(first-1, 0) / curvePerDecade * curvePerDecade
	last = min((last/curvePerDecade+1)*curvePerDecade, curvePoints-1)
	c := chart.Lines{Title: "Latency: share of offered calls answered within a time", Y: chart.Linear(100, 5, "%")}
	c.X = chart.Axis{Min: float64(first), Max: float64(last), Steps: (last - first) / curvePerDecade, Label: func(i float64) string {
		decade := int(i) / curvePerDecade
		unit := min(decade/3, 2)
		return fmt.Sprintf("%g %s", math.Pow10(decade-3*unit), [...]string{"µs", "ms", "s"}[unit])
	}}
	for _, res := range results {
		line := chart.Line{Series: r.series(res)}
		for i := first; i <= last; i++ {
			line.Points = append(line.Points, chart.Point{X: float64(i), Y: percent(res.within[i])})
		}
		c.Lines = append(c.Lines, line)
	}
	return chart.Inline(c)
}

// WriteSVG writes one picture of the on-time share by scenario and policy.
func (r *Report) WriteSVG(w io.Writer) error {
	var charts []chart.Chart
	for _, results := range r.byScenario() {
		charts = append(charts, r.onTimeChart(results[0].Scenario, results))
	}
	return chart.Write(w, "On-time share of offered calls, with 95% intervals over seeds", 2, charts...)
}
