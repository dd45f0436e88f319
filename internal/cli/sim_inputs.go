package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/sim/callsim"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// pilotLength keeps tuning a baseline about as cheap as one more run.
const pilotLength = 30 * time.Second

// simInputs are the flags that shape the simulator's workloads.
type simInputs struct {
	tune     string
	nodes    int
	duration time.Duration
	trace    workload.AzureOptions
	// traceFlags apply to traces only.
	traceFlags *pflag.FlagSet
}

func (in *simInputs) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&in.tune, "tune", "pilot", "how baselines get their settings: pilot (a short run), full, or off")
	flags.IntVar(&in.nodes, "nodes", 0, "repeat a scenario's nodes up to this many, or replay a trace on this many")
	flags.DurationVar(&in.duration, "duration", 0, "play a scenario's steps and events within this time")

	in.trace = workload.DefaultAzureOptions()
	t, set := &in.trace, pflag.NewFlagSet("trace", pflag.ContinueOnError)
	set.IntVar(&t.FirstMinute, "first-minute", t.FirstMinute, "trace: the minute to start at (default the file's first)")
	set.IntVar(&t.Minutes, "minutes", t.Minutes, "trace: how many minutes to replay (default 30)")
	set.IntVar(&t.Slots, "slots", t.Slots, "trace: slots on each node (default as --utilisation needs)")
	set.Float64Var(&t.Utilisation, "utilisation", t.Utilisation, "trace: offered work over capacity")
	set.DurationVar(&t.RTT, "rtt", t.RTT, "trace: round trip between nodes")
	set.Float64Var(&t.DeadlineFactor, "deadline-factor", t.DeadlineFactor, "trace: deadline over a function's median run time")
	set.DurationVar(&t.DeadlineFloor, "deadline-floor", t.DeadlineFloor, "trace: the shortest deadline")
	flags.AddFlagSet(set)
	in.traceFlags = set
}

func (in *simInputs) load(flags *pflag.FlagSet, paths []string) ([]callsim.Case, error) {
	if in.tune != "pilot" && in.tune != "full" && in.tune != "off" {
		return nil, badUsage("--tune is %q; it must be pilot, full or off", in.tune)
	}
	var cases []callsim.Case
	named := map[string]string{}
	for _, path := range paths {
		load := in.loadScenario
		if info, err := os.Stat(path); err == nil && info.IsDir() || strings.EqualFold(filepath.Ext(path), ".csv") {
			load = in.loadTrace
		}
		c, err := load(flags, path)
		if err != nil {
			return nil, err
		}
		if other, taken := named[c.Workload.Name]; taken {
			return nil, fmt.Errorf("%s and %s are both named %q, so the report could not tell them apart", other, path, c.Workload.Name)
		}
		named[c.Workload.Name] = path
		switch in.tune {
		case "full":
			c.Pilot = c.Workload
		case "off":
			c.Pilot = nil
		}
		cases = append(cases, c)
	}
	return cases, nil
}

func (in *simInputs) loadScenario(flags *pflag.FlagSet, path string) (c callsim.Case, err error) {
	in.traceFlags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			err = badUsage("--%s applies to traces, but %s is a scenario; edit the file instead", f.Name, path)
		}
	})
	if err != nil {
		return c, err
	}
	s, err := workload.LoadScenario(path)
	if err == nil && flags.Changed("nodes") {
		err = s.Scale(in.nodes)
	}
	if err == nil && flags.Changed("duration") {
		err = s.Compress(in.duration)
	}
	if err != nil {
		return c, err
	}
	c.Workload = s.Workload()
	err = s.Compress(min(c.Workload.Duration, pilotLength))
	c.Pilot = s.Workload()
	return c, err
}

func (in *simInputs) loadTrace(flags *pflag.FlagSet, path string) (c callsim.Case, err error) {
	if flags.Changed("duration") {
		return c, badUsage("--duration applies to scenarios, but %s is a trace; use --minutes", path)
	}
	options := in.trace
	if flags.Changed("nodes") {
		options.Nodes = in.nodes
	}
	// A part of a trace would be another workload, so it is its own pilot.
	c.Workload, err = workload.LoadAzure(path, options)
	c.Pilot = c.Workload
	return c, err
}
