package cli

import (
	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/sim/jobsim"
)

func newSimJobsTraceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "job-trace",
		Short:   "Print a random trace for 'dunlin sim jobs'",
		Long:    "Prints a random trace for 'dunlin sim jobs'. A range is LOW:HIGH or one number, and is drawn from once for each job.",
		Example: "  dunlin sim job-trace --jobs 100 --tasks 1:300 --mem-mb 1000:9000 > jobs.trace",
		Args:    cobra.NoArgs,
	}
	generator := jobsim.AddTraceFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return generator.Write(cmd.OutOrStdout()) }
	return cmd
}

func newSimJobsTopologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "job-topology",
		Short:   "Print a topology for 'dunlin sim jobs'",
		Example: "  dunlin sim job-topology --nodes 100 --racks 5 > cluster.topo",
		Args:    cobra.NoArgs,
	}
	generator := jobsim.AddTopologyFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return generator.Write(cmd.OutOrStdout()) }
	return cmd
}
