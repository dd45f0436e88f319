package jobsim

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// TraceGenerator makes up jobs of one class each. It comes from AddTraceFlags.
type TraceGenerator struct {
	seed                                    uint64
	jobs                                    int
	start, tasks, duration, memory, coreUse jobmodel.Range
	exponential, chained                    bool
	penalty                                 jobmodel.Penalty
}

// AddTraceFlags adds the settings of a generated trace to flags.
func AddTraceFlags(flags *pflag.FlagSet) *TraceGenerator {
	g := &TraceGenerator{}
	flags.Uint64Var(&g.seed, "seed", 1, "the same seed and flags give the same trace")
	numberFlag(flags, &g.jobs, "jobs", "20", 1, 1_000_000, "how many jobs")
	rangeFlag[int64](flags, &g.start, "start-ms", "0:300000", 0, maxStart, "when jobs arrive")
	rangeFlag[int64](flags, &g.tasks, "tasks", "1:40", 1, maxTasks, "tasks in a job")
	rangeFlag[int64](flags, &g.duration, "duration-ms", "10000:120000", 0, maxDuration, "duration of a job's tasks")
	rangeFlag[int64](flags, &g.memory, "mem-mb", "1000:8000", granule, maxMB, "memory of a job's tasks, in steps of 100 from the lower end")
	rangeFlag[int64](flags, &g.coreUse, "cores", "1", 1, maxCores, "cores of a job's tasks")
	flags.BoolVar(&g.exponential, "exponential", false, "draw tasks, duration and memory mostly near the lower end, with a long tail")
	flags.BoolVar(&g.chained, "chained", false, "start each job but the first when the one before it ends")
	nameFlag(flags, &g.penalty.Model, "penalty", "NONE", jobmodel.ModelNames, "model to write into each job")
	numberFlag(flags, &g.penalty.IB, "ib", "", 1, jobmodel.MaxBump, "its initial bump")
	return g
}

// draw picks from r in whole steps. A skewed draw is exponential with a mean of a fifth of the range, cut off at its end.
func draw(random *rand.Rand, r jobmodel.Range, step int64, skewed bool) int64 {
	u := random.Float64()
	if skewed {
		for u = 1; u >= 1; {
			u = random.ExpFloat64() / 5
		}
	}
	choices := int64(r.High-r.Low)/step + 1
	return int64(r.Low) + int64(u*float64(choices))*step
}

// Write writes the trace, a job to a line.
func (g *TraceGenerator) Write(w io.Writer) error {
	if err := g.penalty.Check(); err != nil {
		return fmt.Errorf("--ib is missing: %w", err)
	}
	if float64(g.jobs)*g.tasks.High > maxTasks {
		return fmt.Errorf("--jobs and --tasks allow more than the %d tasks that a trace may have", maxTasks)
	}
	var penalty string
	if g.penalty.Model != jobmodel.NoModel {
		penalty = fmt.Sprintf(`, "c.penalty": %q`, jobmodel.ModelNames[g.penalty.Model])
	}
	if g.penalty.IB > 0 {
		penalty += fmt.Sprintf(`, "c.ib": %g`, g.penalty.IB)
	}
	out, random := bufio.NewWriter(w), rand.New(rand.NewPCG(g.seed, 0))
	for i := range int64(g.jobs) {
		start := fmt.Sprint(draw(random, g.start, 1, false))
		if g.chained && i > 0 {
			start = `"` + jobID(i-1) + `"`
		}
		fmt.Fprintf(out, `{"am.type": "mapreduce", "job.id": %q, "job.start.ms": %s, "job.end.ms": 0, "job.tasks": [`, jobID(i), start)
		fmt.Fprintf(out, `{"c.nr": %d, "c.dur": %d, "c.mem": %d, "c.cores": %d, "c.prio": 20, "c.type": "reduce"%s}]}`+"\n",
			draw(random, g.tasks, 1, g.exponential), draw(random, g.duration, 1, g.exponential),
			draw(random, g.memory, granule, g.exponential), draw(random, g.coreUse, 1, false), penalty)
	}
	return out.Flush()
}

// TopologyGenerator makes up a cluster. It comes from AddTopologyFlags.
type TopologyGenerator struct{ nodes, racks int }

// AddTopologyFlags adds the settings of a generated topology to flags.
func AddTopologyFlags(flags *pflag.FlagSet) *TopologyGenerator {
	g := &TopologyGenerator{}
	numberFlag(flags, &g.nodes, "nodes", "10", 1, maxNodes, "how many nodes in all")
	numberFlag(flags, &g.racks, "racks", "1", 1, maxNodes, "how many racks share them")
	return g
}

// Write writes the topology, a rack to a line.
func (g *TopologyGenerator) Write(w io.Writer) error {
	if g.racks > g.nodes {
		return fmt.Errorf("--racks is %d, which is more than --nodes", g.racks)
	}
	out := bufio.NewWriter(w)
	for rack := range g.racks {
		var nodes []string
		for n := rack * g.nodes / g.racks; n < (rack+1)*g.nodes/g.racks; n++ {
			nodes = append(nodes, fmt.Sprintf(`{"node": "node%d"}`, n+1))
		}
		fmt.Fprintf(out, `{"rack": "rack%d", "nodes": [%s]}`+"\n", rack+1, strings.Join(nodes, ", "))
	}
	return out.Flush()
}
