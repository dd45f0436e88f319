package jobsim

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
)

// writeCSV writes the heading, and then each result's rows behind the name of its scheduler.
func (c *Comparison) writeCSV(w io.Writer, heading string, rows func(r *Result, row func(cells ...any))) error {
	out := csv.NewWriter(w)
	_ = out.Write(strings.Fields("scheduler " + heading)) // the writer keeps its first error
	for _, r := range c.Results {
		rows(r, func(cells ...any) {
			texts := []string{r.Scheduler}
			for _, cell := range cells {
				texts = append(texts, csvCell(cell))
			}
			_ = out.Write(texts)
		})
	}
	out.Flush()
	return out.Error()
}

func csvCell(cell any) string {
	switch v := cell.(type) {
	case int:
		return strconv.Itoa(v)
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case string:
		return report.CSVText(v)
	}
	return ""
}

func jobID(number int64) string { return "job_" + strconv.FormatInt(number, 10) }

// WriteSummary writes CSV with a row for each scheduler.
func (c *Comparison) WriteSummary(w io.Writer) error {
	const heading = `mean_ms p50_ms p90_ms p99_ms makespan_ms tasks elastic_tasks memory_use core_use
		reservations gap_fills look_aheads refused_past_limit refused_for_pushback`
	return c.writeCSV(w, heading, func(r *Result, row func(...any)) {
		row(r.Mean, r.P50, r.P90, r.P99, r.Makespan, r.Tasks, r.ElasticTasks, r.MemoryUse, r.CoreUse,
			r.Reservations, r.GapFills, r.LookAheads, r.PastLimit, r.PushedBack)
	})
}

// WriteJobs writes CSV with a row for each job.
func (c *Comparison) WriteJobs(w io.Writer) error {
	return c.writeCSV(w, "job arrived_ms first_task_ms ended_ms job_ms tasks elastic_tasks", func(r *Result, row func(...any)) {
		for _, j := range r.Jobs() {
			row(j.ID, j.Arrived, j.FirstTask, j.Ended, j.Ended-j.Arrived, j.Tasks, j.ElasticTasks)
		}
	})
}

// WriteTasks writes CSV with a row for each container, in order of grant.
func (c *Comparison) WriteTasks(w io.Writer) error {
	const heading = "job type node asked_mb granted_mb cores granted_ms launched_ms finished_ms estimate_ms runtime_ms"
	return c.writeCSV(w, heading, func(r *Result, row func(...any)) {
		for _, t := range r.record.Tasks {
			row(jobID(t.Job), jobmodel.KindNames[t.Kind], c.nodeNames[t.Node], t.AskedMB, t.MB, t.Cores,
				t.Granted, t.Launched, t.Finished, t.Estimate, t.Finished-t.Launched)
		}
	})
}

// WriteDecisions writes CSV with a row for each peek and race.
func (c *Comparison) WriteDecisions(w io.Writer) error {
	return c.writeCSV(w, "at_ms arrival_of verdict scores", func(r *Result, row func(...any)) {
		for _, d := range r.record.Decisions {
			var job string
			if d.Job >= 0 {
				job = jobID(d.Job)
			}
			scores := make([]string, len(d.Scores))
			for i, score := range d.Scores {
				scores[i] = strings.Replace(csvCell(score), "+Inf", "out", 1)
			}
			row(d.At, job, d.Verdict, strings.Join(scores, " "))
		}
	})
}

// WriteOccupancy writes CSV with a row for each change in what the cluster has granted.
func (c *Comparison) WriteOccupancy(w io.Writer) error {
	return c.writeCSV(w, "at_ms used_mb total_mb used_cores total_cores containers elastic_containers", func(r *Result, row func(...any)) {
		for _, l := range r.occupancy() {
			row(l.at, l.mb, r.capacity.MB, l.cores, r.capacity.Cores, l.containers, l.elastic)
		}
	})
}
