package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/deploy"
	"github.com/dunlin-faas/dunlin/internal/localcluster"
	"github.com/dunlin-faas/dunlin/internal/manifest"
)

// The targets: peek's mean job time as a multiple of regular's.
const maxHelped, maxHurt = 0.70, 1.05

const (
	sortInputs = 4
	// A line of 16 bytes takes 16 more in the sort's index.
	sortLineBytes, sortLineMemory = 16, 32
	// Each node has the cores for two tasks, and memory for one and this floor.
	sortFloor = 24 << 20
	// sortTrialLimit ends a trial that hangs.
	sortTrialLimit = 5 * time.Minute
)

// sortJob is a job of a workload. It arrives after that many task times.
type sortJob struct {
	at    float64
	tasks int
}

type sortWorkload struct {
	name, function string
	jobs           []sortJob
	schedulers     []string
	rounds         int
}

// sortTrial is one scheduler's run of a workload.
type sortTrial struct {
	// ranMS adds up the tasks' times.
	meanMS, ranMS            float64
	tasks, reduced, repeated int
}

// jobsRun gives each scheduler the same nodes, inputs, arrivals and history.
type jobsRun struct {
	nodes, lines, jobs, rounds int
	load                       float64
	seed                       uint64
	others                     string

	cluster *localcluster.Cluster
	inputs  [][]byte
	sums    [][]byte // of the sorted inputs
	memory  int64    // that a task asks for
	// taskTime is what a task at full size takes of its node, as measured.
	taskTime time.Duration
}

func jobsBenchmark(flags *flag.FlagSet) func(context.Context, string) error {
	var j jobsRun
	flags.IntVar(&j.nodes, "nodes", min(max(runtime.NumCPU()/2, 1), 4), "nodes, each of which needs two of the machine's cores")
	flags.IntVar(&j.lines, "lines", 2_000_000, "lines in each input")
	flags.IntVar(&j.jobs, "jobs", 28, "jobs for each node in the workload where elasticity helps")
	flags.Float64Var(&j.load, "load", 0.9, "their work as a fraction of what regular can do")
	flags.IntVar(&j.rounds, "rounds", 7, "rounds of the workload where elasticity hurts")
	flags.Uint64Var(&j.seed, "seed", 1, "seed of the inputs and arrivals")
	flags.StringVar(&j.others, "also", "", "further schedulers for the first workload, such as srtf,greedy")
	return j.run
}

func (j *jobsRun) run(ctx context.Context, binary string) (err error) {
	if j.nodes < 1 || j.jobs < 1 || j.rounds < 1 || j.lines < 1_000_000 || !(j.load > 0) {
		return errors.New("-nodes, -jobs, -rounds and -load must be above zero, and -lines at least a million")
	}
	if j.cluster, err = localcluster.New(binary); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, j.cluster.Close()) }()
	j.makeInputs(rand.New(rand.NewPCG(j.seed, 0)))
	if err := j.setUp(ctx); err != nil {
		return err
	}

	helps := sortWorkload{name: "helps", function: "sort", rounds: 1,
		schedulers: append([]string{"regular", "peek"}, strings.FieldsFunc(j.others, func(r rune) bool { return r == ',' })...)}
	var span, tasks float64
	random := rand.New(rand.NewPCG(j.seed, 1))
	for range j.jobs * j.nodes {
		job := sortJob{span, 1 + random.IntN(4)}
		helps.jobs, span, tasks = append(helps.jobs, job), span+random.ExpFloat64(), tasks+float64(job.tasks)
	}
	for i := range helps.jobs {
		helps.jobs[i].at *= tasks / float64(j.nodes) / j.load / span
	}
	// The wait is one task long, and spilling takes several. smartg shows that it does.
	hurts := sortWorkload{"hurts", "packed", []sortJob{{0, 2 * j.nodes}}, []string{"regular", "peek", "smartg"}, j.rounds}

	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "nodes: %d, each with %d MiB and 2 cores; a task sorts %d MiB, asks for %d MiB and takes %v\n\n",
		j.nodes, (j.memory+sortFloor)>>20, len(j.inputs[0])>>20, j.memory>>20, j.taskTime.Round(time.Millisecond))
	fmt.Fprintln(out, "ELASTICITY\tSCHEDULER\tMEAN JOB TIME\tOF REGULAR\tTASKS\tWITH LESS MEMORY\tRUN AGAIN")
	ratios, load := map[string]float64{}, 0.0
	for _, w := range []sortWorkload{helps, hurts} {
		trials, err := j.compare(ctx, w)
		if err != nil {
			return err
		}
		if w.name == helps.name {
			load = j.load * trials["regular"][0].ranMS / 1000 / tasks / j.taskTime.Seconds()
		}
		for _, scheduler := range w.schedulers {
			var sum sortTrial
			var paired []float64
			for round, t := range trials[scheduler] {
				sum.tasks, sum.reduced, sum.repeated = sum.tasks+t.tasks, sum.reduced+t.reduced, sum.repeated+t.repeated
				paired = append(paired, t.meanMS/trials["regular"][round].meanMS)
			}
			ratio := median(paired, func(r float64) float64 { return r })
			ratios[w.name+" "+scheduler] = ratio
			fmt.Fprintf(out, "%s\t%s\t%.0f ms\t%.2f\t%d\t%d\t%d\n", w.name, scheduler,
				median(trials[scheduler], func(t sortTrial) float64 { return t.meanMS }), ratio, sum.tasks, sum.reduced, sum.repeated)
		}
	}
	fmt.Fprintln(out, "\nEvery output was the sorted input.")
	if err := out.Flush(); err != nil {
		return err
	}
	var v verdicts
	// Arrivals are spaced by the task time, which holds only on a quiet machine.
	v.check(load > 0.7*j.load && load < 1.1*j.load, "the machine kept its speed: regular's tasks made a load of %.2f, and %.2f was meant", load, j.load)
	v.check(ratios["helps peek"] <= maxHelped, "where elasticity helps, peek takes %.2f of regular's time (at most %.2f)", ratios["helps peek"], maxHelped)
	v.check(ratios["hurts peek"] <= maxHurt, "where it hurts, peek takes %.2f of regular's time (at most %.2f)", ratios["hurts peek"], maxHurt)
	v.check(ratios["hurts smartg"] > maxHurt, "it does hurt there: smartg takes %.2f of regular's time", ratios["hurts smartg"])
	return v.err()
}

// makeInputs also works out the least memory in which they sort without spilling,
// since asking for more would make regular look worse than it is.
func (j *jobsRun) makeInputs(random *rand.Rand) {
	for range sortInputs {
		keys := make([]uint64, j.lines)
		for i := range keys {
			keys[i] = random.Uint64() >> 4
		}
		text := func() (all []byte) {
			for _, key := range keys {
				all = fmt.Appendf(all, "%0*x\n", sortLineBytes-1, key)
			}
			return all
		}
		j.inputs = append(j.inputs, text())
		slices.Sort(keys)
		sum := sha256.Sum256(text())
		j.sums = append(j.sums, sum[:])
	}
	// The sort keeps a sixteenth for the page cache, and 10 MiB for the program.
	j.memory = (int64(j.lines)*sortLineMemory*16/15>>20 + 11) << 20
}

// setUp deploys both functions with fitted models, and gives them past runs.
func (j *jobsRun) setUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sortTrialLimit)
	defer cancel()
	for range j.nodes {
		if _, err := j.cluster.Add(localcluster.Settings{"memory": j.memory + sortFloor, "job_cores": 2, "docker": "off"}); err != nil {
			return err
		}
	}
	if err := j.cluster.Await(ctx); err != nil {
		return err
	}
	client := deploy.Client{Admin: j.cluster.Nodes[0].Admin}
	for name, flags := range map[string]string{"sort": "", "packed": ", --compress"} {
		app, err := manifest.Parse("app.yaml", fmt.Appendf(nil,
			`{app: %s, functions: [{name: %[1]s, command: [%q, sample, sort%s], mode: exec, memory: %d, elastic: {floor: %d}}]}`,
			name, j.cluster.Binary, flags, j.memory, sortFloor), "")
		if err != nil {
			return err
		}
		accepted, err := client.Deploy(ctx, app)
		if err == nil {
			_, err = client.Wait(ctx, accepted)
		}
		if err != nil {
			return err
		}
		if _, err := j.trial(ctx, "smartg", name, []sortJob{{0, 6 * j.nodes}}); err != nil {
			return err
		}
	}
	if log := j.cluster.Nodes[0].Log(); strings.Contains(log, "memory limits of processes are not enforced") {
		return errors.New("the nodes cannot enforce memory limits; run this as root, or with a delegated cgroup")
	}
	const inTurn = 4
	t, err := j.trial(ctx, "regular", "sort", []sortJob{{0, inTurn * j.nodes}})
	j.taskTime = time.Duration(t.meanMS / inTurn * float64(time.Millisecond))
	return err
}

// compare lets the schedulers take turns at going first.
func (j *jobsRun) compare(ctx context.Context, w sortWorkload) (map[string][]sortTrial, error) {
	trials := map[string][]sortTrial{}
	for round := range w.rounds {
		for i := range w.schedulers {
			scheduler := w.schedulers[(i+round)%len(w.schedulers)]
			t, err := j.trial(ctx, scheduler, w.function, w.jobs)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", w.name, scheduler, err)
			}
			fmt.Fprintf(os.Stderr, "%s, round %d of %d: %s %.0f ms\n", w.name, round+1, w.rounds, scheduler, t.meanMS)
			trials[scheduler] = append(trials[scheduler], t)
		}
	}
	return trials, nil
}

// trial restarts the first node with the scheduler, and gives it the jobs. A job's
// time runs from when its inputs are stored until its outputs are.
func (j *jobsRun) trial(ctx context.Context, scheduler, function string, jobs []sortJob) (t sortTrial, err error) {
	ctx, cancel := context.WithTimeout(ctx, sortTrialLimit)
	defer cancel()
	node := j.cluster.Nodes[0]
	node.Stop(roundLimit)
	node.Settings["job_scheduler"] = scheduler
	if err := errors.Join(node.Start(), j.cluster.Await(ctx)); err != nil {
		return t, err
	}
	time.Sleep(quiet)

	ids, began := make([]string, len(jobs)), time.Now()
	group, running := errgroup.WithContext(ctx)
	for i, job := range jobs {
		group.Go(func() (err error) {
			select {
			case <-time.After(time.Until(began.Add(time.Duration(job.at * float64(j.taskTime))))):
				ids[i], err = j.submit(running, function, job.tasks)
			case <-running.Done():
			}
			return errors.Join(err, ctx.Err())
		})
	}
	if err := group.Wait(); err != nil {
		return t, err
	}
	for _, id := range ids {
		job, err := j.verify(ctx, id)
		if err != nil {
			return t, err
		}
		t.meanMS += job.ElapsedMS / float64(len(ids))
		for _, task := range job.Tasks {
			t.ranMS += task.RanMS
			if t.tasks, t.repeated = t.tasks+1, t.repeated+task.Runs-1; task.Memory < job.Memory {
				t.reduced++
			}
		}
	}
	return t, nil
}

// submit returns once the job is over.
func (j *jobsRun) submit(ctx context.Context, function string, tasks int) (string, error) {
	inputs := make([]adminapi.Input, tasks)
	for i := range inputs {
		inputs[i] = adminapi.Input{Name: "lines", Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(j.inputs[i%sortInputs])), nil }}
	}
	client := j.cluster.Nodes[0].Admin
	job, err := client.SubmitJob(ctx, url.Values{"function": {function}}, nil, inputs)
	for err == nil && !job.Over() {
		job, err = client.AwaitJob(ctx, job.ID, 20*time.Second)
	}
	return job.ID, err
}

// verify checks a job's outputs, and removes it.
func (j *jobsRun) verify(ctx context.Context, id string) (job adminapi.Job, err error) {
	client, path := j.cluster.Nodes[0].Admin, adminapi.Named(adminapi.JobsPath, id)
	if err := client.Do(ctx, http.MethodGet, path, nil, &job); err != nil {
		return job, err
	}
	for i, task := range job.Tasks {
		hash := sha256.New()
		if err := client.JobOutput(ctx, id, i, hash); err != nil {
			return job, fmt.Errorf("%w: %s %q", err, task.Error, task.Stderr)
		}
		if !bytes.Equal(hash.Sum(nil), j.sums[i%sortInputs]) {
			return job, fmt.Errorf("task %d of job %s, with %d bytes of memory, did not sort its input", i, id, task.Memory)
		}
	}
	return job, client.Do(ctx, http.MethodDelete, path, nil, nil)
}
