package jobsim

import (
	"fmt"
	"io"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/sim/report"
)

// plotPoints bounds the detail of a line, whatever the size of the trace.
const plotPoints = 200

// WriteSVG draws the schedulers side by side.
func (c *Comparison) WriteSVG(w io.Writer) error {
	first := c.Results[0]
	sheet := report.Sheet{Title: fmt.Sprintf("Jobs: %d. Tasks: %d. Nodes: %d.", len(first.JobTimes), first.Tasks, len(c.nodeNames))}
	var means, makespans []float64
	var ended, memory [][]report.Moment
	for _, r := range c.Results {
		sheet.Names = append(sheet.Names, r.Scheduler)
		means, makespans = append(means, r.Mean/1000), append(makespans, float64(r.Makespan)/1000)
		ended, memory = append(ended, r.jobTimeCurve()), append(memory, r.memoryCurve())
	}
	sheet.Bars("Mean job time", means)
	sheet.Bars("Makespan: first arrival to last end", makespans)
	sheet.Lines("Share of jobs that end within a time", ended)
	sheet.Lines("Memory granted, from the first arrival", memory)
	return sheet.WriteSVG(w)
}

func (r *Result) jobTimeCurve() (curve []report.Moment) {
	sorted := slices.Sorted(slices.Values(r.JobTimes))
	steps, share := min(len(sorted), plotPoints), 0.0
	for i := 1; i <= steps; i++ {
		count := i * len(sorted) / steps
		seconds := float64(sorted[count-1]) / 1000
		curve = append(curve, report.Moment{Seconds: seconds, Share: share})
		share = float64(count) / float64(len(sorted))
		curve = append(curve, report.Moment{Seconds: seconds, Share: share})
	}
	return curve
}

// memoryCurve is the mean share of memory granted in equal parts of the makespan.
func (r *Result) memoryCurve() []report.Moment {
	curve, width := make([]report.Moment, plotPoints), float64(r.Makespan)/plotPoints
	for i := range curve {
		curve[i].Seconds = (float64(i) + 0.5) * width / 1000
	}
	for _, task := range r.record.Tasks {
		from, to := float64(task.Granted-r.start)/width, float64(task.Finished-r.start)/width
		for i := int(from); i < plotPoints && float64(i) < to; i++ {
			curve[i].Share += (min(to, float64(i+1)) - max(from, float64(i))) * float64(task.MB) / float64(r.capacity.MB)
		}
	}
	return curve
}
