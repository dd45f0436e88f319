package jobsim

import (
	"fmt"
	"io"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/sim/chart"
)

// plotPoints bounds the detail of a line, whatever the size of the trace.
const plotPoints = 200

// WriteSVG draws the schedulers side by side.
func (c *Comparison) WriteSVG(w io.Writer) error {
	bars := func(title string, ms func(*Result) float64) chart.Chart {
		b, longest := chart.Bars{Title: title}, 0.0
		for i, r := range c.Results {
			part := chart.Part{Series: chart.Series{Name: r.Scheduler, Colour: i}, Value: ms(r) / 1000}
			b.Bars = append(b.Bars, chart.Bar{Name: r.Scheduler, Label: fmt.Sprintf("%.1f s", part.Value), Parts: []chart.Part{part}})
			longest = max(longest, part.Value)
		}
		b.X = chart.Seconds(longest)
		return b
	}
	lines := func(title string, curve func(*Result) []chart.Point) chart.Chart {
		l, longest := chart.Lines{Title: title, Y: chart.Linear(100, 5, "%")}, 0.0
		for i, r := range c.Results {
			points := curve(r)
			l.Lines = append(l.Lines, chart.Line{Series: chart.Series{Name: r.Scheduler, Colour: i}, Points: points})
			longest = max(longest, points[len(points)-1].X)
		}
		l.X = chart.Seconds(longest)
		return l
	}
	first := c.Results[0]
	return chart.Write(w, fmt.Sprintf("Jobs: %d. Tasks: %d. Nodes: %d.", len(first.JobTimes), first.Tasks, len(c.nodeNames)), 2,
		bars("Mean job time", func(r *Result) float64 { return r.Mean }),
		bars("Makespan: first arrival to last end", func(r *Result) float64 { return float64(r.Makespan) }),
		lines("Share of jobs that end within a time", (*Result).jobTimeCurve),
		lines("Memory granted, from the first arrival", (*Result).memoryCurve))
}

func (r *Result) jobTimeCurve() (curve []chart.Point) {
	sorted := slices.Sorted(slices.Values(r.JobTimes))
	steps, percent := min(len(sorted), plotPoints), 0.0
	for i := 1; i <= steps; i++ {
		count := i * len(sorted) / steps
		seconds := float64(sorted[count-1]) / 1000
		curve = append(curve, chart.Point{X: seconds, Y: percent})
		percent = 100 * float64(count) / float64(len(sorted))
		curve = append(curve, chart.Point{X: seconds, Y: percent})
	}
	return curve
}

// memoryCurve is the mean share of memory granted in equal parts of the makespan.
func (r *Result) memoryCurve() []chart.Point {
	percent, width := make([]float64, plotPoints), float64(r.Makespan)/plotPoints
	for _, task := range r.record.Tasks {
		from, to := float64(task.Granted-r.start)/width, float64(task.Finished-r.start)/width
		for i := int(from); i < plotPoints && float64(i) < to; i++ {
			percent[i] += 100 * (min(to, float64(i+1)) - max(from, float64(i))) * float64(task.MB) / float64(r.capacity.MB)
		}
	}
	return chart.Buckets(percent, float64(r.Makespan)/1000)
}
