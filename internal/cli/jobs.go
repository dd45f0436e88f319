package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func jobCommands() []*cobra.Command {
	t := new(target)
	cmd := &cobra.Command{
		Use:     "job",
		Short:   "Run a function over many inputs, wherever there is room",
		Example: "  dunlin job run sort logs -o sorted\n  dunlin job list",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	t.addAdminFlags(cmd)
	cmd.AddCommand(
		newJobRunCommand(t), newJobListCommand(t), newJobStatusCommand(t), newJobWaitCommand(t), newJobOutputsCommand(t),
		newJobEndCommand(t, "cancel", "Stop jobs, and keep the outputs that they have", http.MethodPost, "/cancel"),
		newJobEndCommand(t, "remove", "Stop jobs if need be, and delete them with their outputs", http.MethodDelete, ""))
	return []*cobra.Command{cmd}
}

func newJobListCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the jobs of every node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var list adminapi.JobList
			err := t.show(cmd, adminapi.JobsPath, &list, func() error {
				out := newTable(cmd.OutOrStdout(), "ID", "FUNCTION", "TENANT", "STATE", "DONE", "RUNNING", "FAILED", "TIME", "NODE")
				for _, j := range list.Jobs {
					out.row(j.ID, j.Function, j.Tenant, j.State, fmt.Sprintf("%d/%d", j.Done, j.Total), j.Running, j.Failed, jobTime(j.ElapsedMS), j.Node)
				}
				var notes []string
				if len(list.Silent) > 0 {
					notes = append(notes, "Jobs of these nodes may be missing, as they or their copies did not answer: "+listed(list.Silent))
				}
				return out.flushWith(cmd.OutOrStdout(), notes)
			})
			if err == nil && list.Incomplete {
				err = errors.New("the list is incomplete; see `dunlin store`")
			}
			return err
		},
	}
}

func newJobStatusCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "status ID",
		Short: "Show a job's tasks, their grants and their failures",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var job adminapi.Job
			return t.show(cmd, adminapi.Named(adminapi.JobsPath, args[0]), &job, func() error { return printJob(cmd.OutOrStdout(), job) })
		},
	}
}

func newJobEndCommand(t *target, verb, short, method, suffix string) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " ID...",
		Short: short,
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, id := range args {
				var job adminapi.Job
				err := t.ask(cmd, method, adminapi.Named(adminapi.JobsPath, id)+suffix, nil, &job)
				switch {
				case err != nil:
				case t.json:
					err = printJSON(cmd.OutOrStdout(), job)
				case method == http.MethodDelete:
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "job %s is removed\n", printable(job.ID))
				default:
					_, err = fmt.Fprintln(cmd.OutOrStdout(), jobSummary(job))
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// jobTime shows milliseconds to about three figures, and nothing for 0.
func jobTime(ms float64) string {
	switch d := time.Duration(ms * float64(time.Millisecond)); {
	case ms == 0:
		return ""
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}

func jobSummary(j adminapi.Job) string {
	text := fmt.Sprintf("job %s %s: %d of %d tasks done", j.ID, j.State, j.Done, j.Total)
	if j.Failed > 0 {
		text += fmt.Sprintf(", %d failed", j.Failed)
	}
	if text += ", after " + jobTime(j.ElapsedMS); j.Reason != "" {
		text += "; " + j.Reason
	}
	return printable(text)
}

func printJob(w io.Writer, j adminapi.Job) error {
	asks := size(j.Memory)
	if j.Floor > 0 {
		asks += fmt.Sprintf(" (at least %s)", size(j.Floor))
	}
	fmt.Fprintln(w, jobSummary(j))
	fmt.Fprintf(w, "%s\n\n", printable(fmt.Sprintf("function %s, tenant %s, taken by %s; each task asks for memory %s, cores %g", j.Function, j.Tenant, j.Node, asks, j.Cores)))
	out := newTable(w, "TASK", "NAME", "STATE", "NODE", "MEMORY", "RUNS", "WAITED", "RAN", "INPUT", "OUTPUT")
	for i, task := range j.Tasks {
		var memory, output string
		if task.Memory > 0 {
			memory = size(task.Memory)
		}
		if task.State == adminapi.JobDone {
			output = size(task.OutputSize)
		}
		out.row(i, task.Name, task.State, task.Node, memory, task.Runs, jobTime(task.WaitedMS), jobTime(task.RanMS), size(task.InputSize), output)
	}
	return out.flushWith(w, taskFailures(j))
}

// taskFailures describes the first few tasks whose last run went wrong.
func taskFailures(j adminapi.Job) (notes []string) {
	const most = 10
	failures := 0
	for _, task := range j.Tasks {
		if task.Error == "" {
			continue
		}
		if failures++; failures <= most {
			notes = append(notes, fmt.Sprintf("%s: %s", task.Name, task.Error))
			for _, line := range task.Stderr {
				notes = append(notes, "    "+line)
			}
		}
	}
	if failures > most {
		notes = append(notes, fmt.Sprintf("and %d more; `dunlin job status %s --json` has them", failures-most, j.ID))
	}
	return notes
}
