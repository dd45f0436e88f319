package jobsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

const oneNode = `{"rack": "r", "nodes": [{"node": "n"}]}`

func job(number int, start any, count, duration, mb int) string {
	return fmt.Sprintf(`{"job.id": "job_%d", "job.start.ms": %#v, "job.tasks": [{"c.nr": %d, "c.dur": %d, "c.mem": %d, "c.prio": 1, "c.type": "map"}]}`+"\n",
		number, start, count, duration, mb)
}

func simulateText(t *testing.T, trace, topology, args string) (*Comparison, error) {
	dir := t.TempDir()
	for name, text := range map[string]string{"trace": trace, "topo": topology} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return simulate(t, filepath.Join(dir, "trace"), filepath.Join(dir, "topo"), strings.Fields(args)...)
}

func mustRun(t *testing.T, trace, topology, args string) *Result {
	t.Helper()
	c, err := simulateText(t, trace, topology, args)
	if err != nil {
		t.Fatal(args, err)
	}
	return c.Results[0]
}

func scenario(t *testing.T, name, args string) *Result {
	t.Helper()
	args = "--am-mem-mb=500 --penalty=STEP --ib=1.5 --reservations " + args
	c, err := simulate(t, "testdata/sim/"+name+".trace", "testdata/sim/"+name+".topo", strings.Fields(args)...)
	if err != nil {
		t.Fatal(args, err)
	}
	return c.Results[0]
}

func TestBadInputNamesTheJobAndTheCause(t *testing.T) {
	good := job(1, 0, 1, 1000, 500)
	edit := func(from, to string) string { return good + strings.Replace(job(7, 0, 2, 1000, 500), from, to, 1) }
	for _, c := range []struct{ trace, topology, args, want string }{
		{"", oneNode, "", "has no jobs"},
		{"[" + good + "]", oneNode, "", "no enclosing array"},
		{edit("]}", ""), oneNode, "", "job_7: not valid JSON"},
		{edit(`"c.dur": 1000`, `"c.dur": ,`), oneNode, "", "trace:2: job_7: not valid JSON"},
		{edit("job_7", "seven"), oneNode, "", `job.id is "seven"`},
		{edit(`"c.mem": 500, `, ""), oneNode, "", "trace:2: job_7: task class 1: c.mem is missing"},
		{edit("500", "99"), oneNode, "", "job_7: task class 1: c.mem is 99"},
		{edit("1000", `"soon"`), oneNode, "", `job_7: task class 1: c.dur is "soon"`},
		{edit(`"map"`, `"mapp"`), oneNode, "", `job_7: task class 1: c.type: unknown name "mapp"; did you mean "map"?`},
		{edit(`"map"`, `"map", "c.penalty": "step"`), oneNode, "", "job_7: task class 1: c.ib is missing"},
		{edit(`"c.nr": 2`, `"c.nr": 0`), oneNode, "", "job_7: it has no tasks"},
		{edit(`"c.nr": 2`, `"c.nr": 2, "c.nr": 3`), oneNode, "", `job_7: task class 1: the key "c.nr" is there twice`},
		{good + good, oneNode, "", "job_1: duplicate job.id"},
		{edit("500", "10001"), oneNode, "", "job_7: its map tasks need 10001 MB and 1 core, but the largest node has 10000 MB"},
		{good, oneNode, "--am-cores=9", "job_1: its master needs"},
		{good + job(2, "job_9", 1, 1, 100), oneNode, "", "job_2: it starts after job_9, which is not in the trace"},
		{good + job(2, "job_3", 1, 1, 100) + job(3, "job_2", 1, 1, 100), oneNode, "", "job_3: it starts after job_2, which closes a cycle"},
		{good + job(2, 0, 1, 1, 100), oneNode, "--node-cores=1 --scheduler=PEEK", "job_1: stalled"},
		{edit("500", "9500"), oneNode, "--scheduler=RACE_CONTINUOUS", "job_7: stalled"},
		{edit("500", "9500"), oneNode, "--scheduler=SYMBEX", "the masters of waiting jobs (1)"},
		{good, oneNode + oneNode, "", `the node "n" is listed twice`},
		{good, good, "", "rack is missing"},
		{good, oneNode, "--penalty=STEP", "--ib is missing"},
		{good, oneNode, "--scheduler=smart", `did you mean "SMARTG"?`},
		{good, oneNode, "--node-hb-ms=0", "from 1 to"},
		{good, oneNode, "--mem-error=-100", "under 100"},
		{good, oneNode, "--ib-error=5 --ib-error-sign=MIXED --ib-error-mode=CONSTANT", "needs --ib-error-mode RANDOM"},
	} {
		if _, err := simulateText(t, c.trace, c.topology, c.args); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestSpellingAndEpochDoNotMatter(t *testing.T) {
	odd := "\ufeff" + `{"JOB.ID": "Job_0", "job.start.ms": 1700000004887, "x": [], "job.tasks": [` + "\r\n" +
		`{"C.NR": "1", "c.dur": "22000", "c.mem": 2000.0, "c.prio": "20", "c.type": "REDUCE", "c.penalty": "Power1"}]}`
	for _, name := range jobmodel.SchedulerNames {
		if got := mustRun(t, odd, oneNode, "--scheduler="+name).Mean; got != 28000 {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestMeganodePoolsEachRack(t *testing.T) {
	racks := `{"rack": "a", "nodes": [{"node": "1"}, {"node": "2"}]} {"rack": "b", "nodes": [{"node": "3"}]}`
	if r := mustRun(t, job(0, 0, 1, 1000, 15000), racks, "--meganode"); r.capacity != (jobmodel.Resources{MB: 30000, Cores: 24}) {
		t.Error(r.capacity)
	}
}

func TestGapsTakeOnlyTasksThatEndInTime(t *testing.T) {
	// Job 1 reserves the node until job 0's task ends, at about 104 s. Job 2 has tasks to start when job 3's arrival wakes the node.
	for _, c := range []struct {
		args     string
		duration int
		fills    bool
	}{{"", 20000, false}, {"--gap-filling", 20000, true}, {"--gap-filling", 200000, false}} {
		trace := job(0, 0, 1, 100000, 6000) + job(1, 10000, 1, 1000, 6000) + job(2, 10000, 2, c.duration, 1000) + job(3, 15000, 1, 1, 100)
		r := mustRun(t, trace, oneNode, "--reservations --assign-multiple --am-mem-mb=100 "+c.args)
		if early := r.Jobs()[2].FirstTask < 100000; early != c.fills || (r.GapFills > 0) != c.fills {
			t.Errorf("%+v: %d fills, %+v", c, r.GapFills, r.Jobs())
		}
	}
	trace := job(0, 0, 1, 100000, 6000) + job(1, 10000, 1, 1000, 6000) + job(2, 30000, 1, 1000, 1000)
	without, with := mustRun(t, trace, oneNode, "--reservations --gap-filling"), mustRun(t, trace, oneNode, "--reservations --gap-filling-masters")
	if without.JobTimes[2] < 70000 || with.JobTimes[2] > 10000 {
		t.Errorf("a late job took %v, and %v with its master in the gap", without.JobTimes, with.JobTimes)
	}
}

func TestRandomErrorsStayInRangeAndFollowTheSeed(t *testing.T) {
	runtimes := func(args string) (byJob [2][]int64) {
		for _, task := range mustRun(t, job(0, 0, 40, 1000, 100)+job(1, 0, 40, 1000, 100), oneNode, "--duration-error=20 "+args).record.Tasks {
			if task.Kind != jobmodel.Master {
				byJob[task.Job] = append(byJob[task.Job], task.Finished-task.Launched)
			}
		}
		return byJob
	}
	for sign, want := range map[string][2]int64{"POSITIVE": {1000, 1200}, "NEGATIVE": {800, 1000}, "MIXED": {800, 1200}} {
		args := "--duration-error-sign=" + sign
		got := runtimes(args)
		all := slices.Concat(got[0], got[1])
		if low, high := slices.Min(all), slices.Max(all); low < want[0] || low > want[0]+40 || high > want[1] || high < want[1]-40 {
			t.Errorf("%s: from %d to %d", sign, low, high)
		}
		if slices.Equal(got[0], got[1]) || slices.Equal(got[0], runtimes(args + " --seed=2")[0]) || !slices.Equal(got[0], runtimes(args + " --scheduler=SRTF")[0]) {
			t.Errorf("%s: draws must differ by job and seed, and by nothing else", sign)
		}
	}
}

func TestRaceOptions(t *testing.T) {
	const race = "--scheduler=RACE_LOCKSTEP "
	grantsWhileDeciding := func(r *Result) (regular, elastic int) {
		for _, task := range r.record.Tasks {
			if slices.ContainsFunc(r.record.Decisions, func(d jobmodel.Decision) bool { return task.Granted > d.At && task.Granted < d.At+9000 }) {
				if task.MB < task.AskedMB {
					elastic++
				} else {
					regular++
				}
			}
		}
		return regular, elastic
	}
	if regular, elastic := grantsWhileDeciding(scenario(t, "contended", race+"--race-latency-ms=9000:12000")); regular == 0 || elastic > 0 {
		t.Errorf("%d regular and %d elastic grants while deciding", regular, elastic)
	}
	if regular, elastic := grantsWhileDeciding(scenario(t, "contended", race+"--race-latency-ms=9000 --race-suspend")); regular+elastic > 0 {
		t.Errorf("%d grants while suspended", regular+elastic)
	}
	whole, cut := scenario(t, "contended", race), scenario(t, "contended", race+"--race-cutoff=10")
	if a, b := whole.record.Decisions[0].Scores[0], cut.record.Decisions[0].Scores[0]; b >= a || cut.Tasks != whole.Tasks {
		t.Errorf("a cut-off changed the first score from %v to %v, and the real tasks from %d to %d", a, b, whole.Tasks, cut.Tasks)
	}
	barred := func(d jobmodel.Decision) bool { return math.IsInf(d.Scores[1], 1) && d.Verdict == "regular" }
	wary := scenario(t, "contended", race+"--race-never-degrade")
	if !slices.ContainsFunc(wary.record.Decisions, barred) || slices.ContainsFunc(whole.record.Decisions, barred) {
		t.Errorf("with never-degrade: %v; without: %v", wary.record.Decisions, whole.record.Decisions)
	}
}

func TestSymbexAlwaysHoldsThePureRuns(t *testing.T) {
	for _, args := range []string{"", "--symbex-depth-first", "--symbex-at-arrivals"} {
		r := scenario(t, "contended", "--scheduler=SYMBEX --symbex-max-leaves=9 "+args)
		if r.Count != 9 || !r.Capped || r.Totals[0] != 8*90625 || r.Totals[1] != 8*256000 || float64(r.Best) != 8*r.Mean {
			t.Errorf("%s: %+v", args, r.Leaves)
		}
	}
	wide, deep := scenario(t, "tiny", "--scheduler=SYMBEX"), scenario(t, "tiny", "--scheduler=SYMBEX --symbex-depth-first")
	if !slices.Equal(slices.Sorted(slices.Values(wide.Totals)), slices.Sorted(slices.Values(deep.Totals))) || deep.Capped {
		t.Errorf("breadth first gave %v, and depth first %v", wide.Totals, deep.Totals)
	}
	if r := scenario(t, "tiny", "--scheduler=SYMBEX --symbex-at-arrivals"); r.Count != 4 {
		t.Errorf("two arrivals gave %d leaves", r.Count)
	}
}

func TestAnyMixOfOptionsRunsEveryTaskAndOverdrawsNoNode(t *testing.T) {
	options := []string{
		"--reservations=false", "--assign-multiple", "--gap-filling", "--gap-filling-masters", "--elastic-pool=50", "--penalty=POWER1",
		"--pushback=PEEK_EACH_ELASTIC", "--pushback=TIMELINE_CHECK_CURRENT_JOB", "--race-cutoff=40", "--race-latency-ms=0:9000", "--race-suspend",
		"--race-metric=CDF_75", "--race-never-degrade", "--mem-overestimate=1:3", "--mem-error=60 --mem-error-sign=MIXED", "--ib-error=-90", "--am-hb-ms=300",
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 60 {
		args := "--symbex-max-leaves=4 --race-period-ms=5000 --scheduler=" + jobmodel.SchedulerNames[i%10]
		for _, option := range options {
			if random.IntN(3) == 0 {
				args += " " + option
			}
		}
		r := scenario(t, "mixed", args)
		for _, a := range r.record.Tasks {
			var held jobmodel.Resources
			for _, b := range r.record.Tasks {
				if b.Node == a.Node && b.Granted <= a.Granted && a.Granted < b.Finished {
					held.MB, held.Cores = held.MB+b.MB, held.Cores+b.Cores
				}
			}
			if r.Tasks != 58 || held.MB > 10000 || held.Cores > 8 || a.Launched < a.Granted || a.Finished <= a.Launched {
				t.Fatalf("%s: %d tasks; %v held at %+v", args, r.Tasks, held, a)
			}
		}
	}
}

// BenchmarkLarge plays 100 jobs on 100 nodes.
func BenchmarkLarge(b *testing.B) {
	for _, name := range []string{"REGULAR", "SMARTG", "PEEK"} {
		b.Run(name, func(b *testing.B) {
			args := strings.Fields("--node-mem-mb=12000 --node-cores=16 --am-mem-mb=500 --penalty=STEP --ib=1.5 --reservations --scheduler=" + name)
			for b.Loop() {
				if _, err := simulate(b, "testdata/sim/large.trace", "testdata/sim/large.topo", args...); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
