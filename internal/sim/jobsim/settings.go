package jobsim

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// Settings is what the user asks of a simulation. It comes from AddFlags.
type Settings struct {
	flags      *pflag.FlagSet
	model      jobmodel.Config
	schedulers []string
	node       jobmodel.Resources
	meganode   bool
	penalty    jobmodel.Penalty
	noises     []*noiseFlags
}

// AddFlags adds every setting of a simulation to flags.
func AddFlags(flags *pflag.FlagSet) *Settings {
	const hour = 3_600_000
	s := &Settings{flags: flags, model: jobmodel.Config{Granule: granule}}
	m := &s.model
	flags.StringSliceVar(&s.schedulers, "scheduler", []string{"REGULAR"}, "schedulers to compare, or all")
	numberFlag(flags, &s.node.MB, "node-mem-mb", "10000", granule, maxMB, "memory of each node")
	numberFlag(flags, &s.node.Cores, "node-cores", "8", 1, maxCores, "cores of each node")
	numberFlag(flags, &m.NodeBeat, "node-hb-ms", "1000", 1, hour, "period of a node's heartbeat")
	flags.BoolVar(&s.meganode, "meganode", false, "pool each rack into one node")
	numberFlag(flags, &m.Master.MB, "am-mem-mb", "1000", 0, maxMB, "memory of a job's master")
	numberFlag(flags, &m.Master.Cores, "am-cores", "1", 0, maxCores, "cores of a job's master")
	numberFlag(flags, &m.MasterBeat, "am-hb-ms", "1000", 1, hour, "period of a master's heartbeat")

	nameFlag(flags, &s.penalty.Model, "penalty", "NONE", jobmodel.ModelNames, "model for tasks that name none")
	numberFlag(flags, &s.penalty.IB, "ib", "", 1, jobmodel.MaxBump, "initial bump of STEP, SAWTOOTH and SPARKWC: the slowdown just below full size")
	flags.BoolVar(&m.Reservations, "reservations", false, "let a job that does not fit keep a node for itself")
	flags.BoolVar(&m.AssignMultiple, "assign-multiple", false, "grant as much as fits at a heartbeat, not one container")
	flags.BoolVar(&m.FillGaps, "gap-filling", false, "lend a reserved node to tasks that end before it is needed")
	flags.BoolVar(&m.MastersFillGaps, "gap-filling-masters", false, "lend it to masters too")
	numberFlag(flags, &m.Pool, "elastic-pool", "100", 0, 100, "percentage of nodes on which GREEDY and SMARTG are elastic")
	nameFlag(flags, &m.Pushback, "pushback", "NONE", jobmodel.PushbackNames, "PEEK's further check")

	nameFlag(flags, &m.Race.Metric, "race-metric", "TOTAL_JRT", jobmodel.MetricNames, "what a race minimises")
	flags.BoolVar(&m.Race.NeverDegrade, "race-never-degrade", false, "an elastic rival loses if it slows any job")
	numberFlag(flags, &m.Race.Period, "race-period-ms", "", 1, 24*hour, "period of RACE_CONTINUOUS (default: the node heartbeat)")
	rangeFlag[int64](flags, &m.Race.Latency, "race-latency-ms", "0", 0, hour, "time that a race's verdict takes, or LOW:HIGH")
	flags.BoolVar(&m.Race.Suspend, "race-suspend", false, "grant nothing while a verdict is awaited, not even full sizes")
	numberFlag(flags, &m.Race.Cutoff, "race-cutoff", "0", 0, 100, "percentage of pending tasks after which a rival drops the rest; 0 for no cut-off")
	flags.BoolVar(&m.Explore.AtArrivals, "symbex-at-arrivals", false, "fork at each arrival, not at each elastic offer")
	flags.BoolVar(&m.Explore.DepthFirst, "symbex-depth-first", false, "explore depth first, not breadth first")
	numberFlag(flags, &m.Explore.MaxLeaves, "symbex-max-leaves", "1024", 2, 100_000, "most runs that SYMBEX makes")

	rangeFlag[float64](flags, &m.Errors.Overestimate, "mem-overestimate", "1", 1, 1000, "factor by which jobs overstate their memory, or LOW:HIGH")
	numberFlag(flags, &m.Assume, "mem-overestimate-assume", "1", 1, 1000, "factor by which offers take them to")
	s.addNoise(&m.Errors.Memory, "mem-error", "a job's ideal memory")
	s.addNoise(&m.Errors.IB, "ib-error", "a job's initial bump")
	s.addNoise(&m.Errors.Duration, "duration-error", "a task's runtime")
	flags.BoolVar(&m.Errors.OnlyElastic, "duration-error-only-elastic", false, "spare full-size tasks the duration error")
	flags.Uint64Var(&m.Seed, "seed", 1, "seed of random errors and latencies")
	return s
}

// noiseFlags describes one injected error. A bare percentage is a constant error
// with its own sign; naming a sign makes it random unless the mode says otherwise.
type noiseFlags struct {
	name string
	into *jobmodel.Noise
	mode uint8
}

var modeNames = []string{"RANDOM", "CONSTANT"}

func (s *Settings) addNoise(into *jobmodel.Noise, name, what string) {
	n := &noiseFlags{name: name, into: into}
	numberFlag(s.flags, &into.Percent, name, "0", -100, 10_000, "error in "+what+", in percent; constant unless a sign or mode is named")
	nameFlag(s.flags, &into.Sign, name+"-sign", "", jobmodel.SignNames, "its direction")
	nameFlag(s.flags, &n.mode, name+"-mode", "", modeNames, "whether it is drawn")
	s.noises = append(s.noises, n)
}

func (n *noiseFlags) resolve(flags *pflag.FlagSet) error {
	noise, signed := n.into, flags.Changed(n.name+"-sign")
	noise.Random = modeNames[n.mode] == "RANDOM" && (signed || flags.Changed(n.name+"-mode"))
	if noise.Percent < 0 {
		if signed && noise.Sign != jobmodel.Negative {
			return fmt.Errorf("--%s is negative, but --%[1]s-sign is not", n.name)
		}
		noise.Percent, noise.Sign = math.Abs(noise.Percent), jobmodel.Negative
	}
	switch {
	case noise.Sign == jobmodel.Mixed && !noise.Random:
		return fmt.Errorf("--%s-sign MIXED needs --%[1]s-mode RANDOM", n.name)
	case noise.Sign != jobmodel.Positive && noise.Percent >= 100:
		return fmt.Errorf("--%s must be under 100 percent when it can be negative", n.name)
	}
	return nil
}

// entrant is one scheduler in a comparison.
type entrant struct {
	name      string
	scheduler jobmodel.Scheduler
	pushback  jobmodel.Pushback
}

// resolve checks the settings against each other, and returns the schedulers to run.
func (s *Settings) resolve() (entrants []entrant, err error) {
	if err := s.penalty.Check(); err != nil {
		return nil, fmt.Errorf("--ib is missing: %w", err)
	}
	for _, n := range s.noises {
		if err := n.resolve(s.flags); err != nil {
			return nil, err
		}
	}
	if m := &s.model; m.Race.Period == 0 {
		m.Race.Period = m.NodeBeat
	}
	s.model.FillGaps = s.model.FillGaps || s.model.MastersFillGaps
	for _, word := range s.schedulers {
		names := []string{strings.TrimSpace(word)}
		if strings.EqualFold(names[0], "all") {
			names = jobmodel.SchedulerNames[:jobmodel.Symbex]
		}
		for _, name := range names {
			e, err := s.entrant(name)
			if err != nil {
				return nil, fmt.Errorf("--scheduler: %w", err)
			}
			if !slices.Contains(entrants, e) {
				entrants = append(entrants, e)
			}
		}
	}
	if len(entrants) == 0 {
		return nil, errors.New("--scheduler names no scheduler")
	}
	return entrants, nil
}

// entrant reads NAME or PEEK:PUSHBACK.
func (s *Settings) entrant(word string) (e entrant, err error) {
	name, pushback, own := strings.Cut(word, ":")
	if e.scheduler, err = lookUp[jobmodel.Scheduler](name, jobmodel.SchedulerNames); err != nil {
		return e, err
	}
	switch {
	case own && e.scheduler != jobmodel.Peek:
		return e, fmt.Errorf("only PEEK takes a pushback strategy after a colon, not %s", jobmodel.SchedulerNames[e.scheduler])
	case own:
		e.pushback, err = lookUp[jobmodel.Pushback](pushback, jobmodel.PushbackNames)
	case e.scheduler == jobmodel.Peek:
		e.pushback = s.model.Pushback
	}
	if e.name = jobmodel.SchedulerNames[e.scheduler]; e.pushback != jobmodel.NoPushback {
		e.name += ":" + jobmodel.PushbackNames[e.pushback]
	}
	return e, err
}
