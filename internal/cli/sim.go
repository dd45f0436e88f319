package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/sim/callsim"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sys/progress"
)

func newSimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "sim", Short: "Simulate a cluster",
		Example: "  dunlin sim requests test/scenarios/skewed.json --policy learn,prequal\n  dunlin sim jobs trace.json topology.json --scheduler SMARTG",
	}
	cmd.AddCommand(newSimRequestsCommand(), newSimJobsCommand(), newSimJobsTraceCommand(), newSimJobsTopologyCommand())
	return cmd
}

type simFlags struct {
	inputs                 simInputs
	policies               []string
	seed                   uint64
	seeds                  int
	cpu                    bool
	importFile, exportFile string
	plugin                 pluginclient.Config
	output                 *report.Output[*report.Report]
}

func newSimRequestsCommand() *cobra.Command {
	var f simFlags
	cmd := &cobra.Command{
		Use:   "requests SCENARIO.json|TRACE-FOLDER...",
		Short: "Compare routing policies on scenarios or an Azure Functions trace",
		Long: `Plays each workload on simulated nodes that run the real scheduler and policies.

A policy is NAME or NAME:KEY=VALUE:..., where KEY is queue, max_tries or one of its options.
Names: ` + strings.Join(callsim.Names(), ", ") + `, or all.
A baseline named without options runs at the best of a small grid of settings.`,
		Example: `  dunlin sim requests test/scenarios/skewed.json --policy learn,power-of-n,central --seeds 3
  dunlin sim requests test/scenarios/*.json --policy all --html report.html`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.policies, "policy", []string{"learn"}, "policies to compare")
	flags.Uint64Var(&f.seed, "seed", 1, "the first seed")
	flags.IntVar(&f.seeds, "seeds", 1, "how many seeds to average over")
	flags.BoolVar(&f.cpu, "cpu", false, "also report CPU time per call, which varies from run to run")
	flags.StringVar(&f.importFile, "import", "", "start every node from the learned state in this `FILE`")
	flags.StringVar(&f.exportFile, "export", "", "write what the busiest node learned to this `FILE`")
	flags.StringVar(&f.plugin.Address, "learner", "", "also run, and so train, the plug-in at this `ADDRESS`")
	flags.StringVar(&f.plugin.TokenFile, "learner-token-file", "", "file with the plug-in's token")
	flags.StringVar(&f.plugin.CAFile, "learner-ca-file", "", "PEM certificates to trust for the plug-in")
	f.inputs.addFlags(flags)
	f.output = report.AddFlags(flags)
	return cmd
}

func (f *simFlags) run(cmd *cobra.Command, paths []string) error {
	experiment, err := f.experiment(cmd, paths)
	if err != nil {
		return err
	}
	if err := f.output.Check(append(paths, f.importFile)...); err != nil {
		return err
	}
	line := progress.New(cmd.ErrOrStderr(), "simulating")
	experiment.Progress = line.Update
	results, state, err := experiment.Run(cmd.Context())
	line.Done()
	if err != nil {
		return err
	}
	if err := results.Write(cmd.OutOrStdout(), f.output); err != nil || f.exportFile == "" {
		return err
	}
	return renameio.WriteFile(f.exportFile, state, 0o644)
}

func (f *simFlags) experiment(cmd *cobra.Command, paths []string) (e *callsim.Experiment, err error) {
	if f.seeds < 1 || f.seeds > 1000 {
		return nil, badUsage("--seeds is %d; it must be from 1 to 1000", f.seeds)
	}
	e = &callsim.Experiment{MeasureCPU: f.cpu}
	for i := range uint64(f.seeds) {
		e.Seeds = append(e.Seeds, f.seed+i)
	}
	if e.Entrants, err = f.entrants(); err != nil {
		return nil, err
	}
	if f.plugin.Address != "" {
		if !cmd.Flags().Changed("policy") {
			e.Entrants = nil
		}
		entrant, err := callsim.PluginEntrant(cmd.Context(), f.plugin)
		if err != nil {
			return nil, err
		}
		e.Entrants = append(e.Entrants, entrant)
	}
	if (f.importFile != "" || f.exportFile != "") && len(e.Entrants) > 1 {
		return nil, badUsage("--import and --export need a single --policy, or --learner alone")
	}
	e.Export = f.exportFile != ""
	if f.importFile != "" {
		if e.State, err = os.ReadFile(f.importFile); err != nil {
			return nil, fmt.Errorf("--import: %w", err)
		}
	}
	e.Cases, err = f.inputs.load(cmd.Flags(), paths)
	return e, err
}

func (f *simFlags) entrants() (entrants []callsim.Entrant, err error) {
	names := f.policies
	if i := slices.Index(names, "all"); i >= 0 {
		names = slices.Concat(names[:i], callsim.Names(), names[i+1:])
	}
	for i, name := range names {
		setting, err := callsim.ParseSetting(name)
		if err != nil {
			return nil, fmt.Errorf("--policy: %w", err)
		}
		if !slices.Contains(names[:i], name) {
			entrants = append(entrants, callsim.Entrant{Setting: setting})
		}
	}
	if len(entrants) == 0 {
		return nil, badUsage("--policy names no policy")
	}
	return entrants, nil
}
