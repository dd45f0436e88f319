package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
	"github.com/dunlin-faas/dunlin/internal/sim/jobsim"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sys/progress"
)

type simJobsFlags struct {
	settings *jobsim.Settings
	perJob   bool
	output   report.Output[*jobsim.Comparison]
}

func newSimJobsCommand() *cobra.Command {
	var f simJobsFlags
	cmd := &cobra.Command{
		Use:   "jobs TRACE TOPOLOGY",
		Short: "Compare schedulers that trade a task's memory for waiting time",
		Long: `Plays a trace of batch jobs on a simulated cluster, in which a task may start now with less
memory than it asked for and run slower. 'dunlin sim job-trace' and 'job-topology' make up inputs.

Schedulers: ` + strings.Join(jobmodel.SchedulerNames, ", ") + `.
PEEK:STRATEGY sets the pushback for that entry alone. all leaves out SYMBEX.`,
		Example: `  dunlin sim job-trace > jobs.trace && dunlin sim job-topology > cluster.topo
  dunlin sim jobs jobs.trace cluster.topo --scheduler all --penalty STEP --ib 1.5 --svg jobs.svg`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name a trace and a topology, and give a switch its value with =, as in --reservations=false")
			}
			return nil
		},
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.settings = jobsim.AddFlags(flags)
	flags.BoolVar(&f.output.JSON, "json", false, "print JSON in place of the table")
	flags.BoolVar(&f.perJob, "per-job", false, "also print a table of each job's time")
	f.output.AddFile(flags, "csv", "each scheduler's figures to this CSV", (*jobsim.Comparison).WriteSummary)
	f.output.AddFile(flags, "jobs-csv", "each job to this CSV", (*jobsim.Comparison).WriteJobs)
	f.output.AddFile(flags, "tasks-csv", "each task to this CSV", (*jobsim.Comparison).WriteTasks)
	f.output.AddFile(flags, "decisions-csv", "each peek and race to this CSV", (*jobsim.Comparison).WriteDecisions)
	f.output.AddFile(flags, "occupancy-csv", "the cluster's load over time to this CSV", (*jobsim.Comparison).WriteOccupancy)
	f.output.AddFile(flags, "svg", "plots that compare the schedulers to this", (*jobsim.Comparison).WriteSVG)
	return cmd
}

func (f *simJobsFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.output.Check(args...); err != nil {
		return err
	}
	line := progress.New(cmd.ErrOrStderr(), "simulating")
	comparison, err := f.settings.Run(cmd.Context(), args[0], args[1], line.Update)
	line.Done()
	if err != nil {
		return err
	}
	return errors.Join(f.output.WriteFiles(comparison), f.print(cmd.OutOrStdout(), comparison))
}

func (f *simJobsFlags) print(w io.Writer, c *jobsim.Comparison) error {
	if f.output.JSON {
		out := struct {
			*jobsim.Result
			Results []*jobsim.Result `json:"results,omitempty"`
			Notes   []string         `json:"notes,omitempty"`
		}{Results: c.Results, Notes: c.Notes}
		if len(c.Results) == 1 {
			out.Result, out.Results = c.Results[0], nil
		}
		return printJSON(w, out)
	}
	if f.perJob {
		if err := printSimulatedJobs(w, c.Results); err != nil {
			return err
		}
	}
	t := newTable(w, "SCHEDULER", "MEAN", "CHANGE", "P50", "P99", "MAKESPAN", "ELASTIC TASKS", "MEMORY", "CORES", "LOOK-AHEADS")
	for i, r := range c.Results {
		var change string
		if i > 0 {
			change = fmt.Sprintf("%+.1f%%", 100*(r.Mean/c.Results[0].Mean-1))
		}
		t.row(r.Scheduler, simulatedTime(r.Mean), change, simulatedTime(r.P50), simulatedTime(r.P99), simulatedTime(float64(r.Makespan)),
			fmt.Sprintf("%d/%d", r.ElasticTasks, r.Tasks), fmt.Sprintf("%.0f%%", 100*r.MemoryUse), fmt.Sprintf("%.0f%%", 100*r.CoreUse), r.LookAheads)
	}
	return t.flushWith(w, c.Notes)
}

func printSimulatedJobs(w io.Writer, results []*jobsim.Result) error {
	headings := []any{"JOB", "TASKS"}
	for _, r := range results {
		headings = append(headings, r.Scheduler)
	}
	t := newTable(w, headings...)
	for i, job := range results[0].Jobs() {
		cells := []any{job.ID, job.Tasks}
		for _, r := range results {
			cells = append(cells, simulatedTime(float64(r.JobTimes[i])))
		}
		t.row(cells...)
	}
	t.row()
	return t.Flush()
}

func simulatedTime(ms float64) string { return fmt.Sprintf("%.1fs", ms/1000) }
