package jobsim

import (
	"cmp"
	"math"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// Result is one scheduler's run. Its JSON is what `dunlin sim jobs --json` prints.
type Result struct {
	Scheduler string  `json:"scheduler"`
	Mean      float64 `json:"mean_ms"`
	P50       float64 `json:"p50_ms"`
	P90       float64 `json:"p90_ms"`
	P99       float64 `json:"p99_ms"`
	Makespan  int64   `json:"makespan_ms"`
	// Tasks leaves out the masters.
	Tasks        int `json:"tasks"`
	ElasticTasks int `json:"elastic_tasks"`
	// These are the shares of the cluster that were granted, on average over the makespan.
	MemoryUse float64 `json:"memory_use"`
	CoreUse   float64 `json:"core_use"`
	jobmodel.Counts
	*Leaves
	// JobTimes is by job number.
	JobTimes []int64 `json:"job_ms"`

	record   *jobmodel.Record
	capacity jobmodel.Resources
	start    int64 // the first arrival
}

// Leaves is what SYMBEX found. Totals are sums of job times.
type Leaves struct {
	Count   int     `json:"leaves"`
	Stalled int     `json:"stalled_leaves"`
	Capped  bool    `json:"capped"`
	Best    int64   `json:"best_total_ms"`
	Worst   int64   `json:"worst_total_ms"`
	Totals  []int64 `json:"leaf_total_ms"`
}

func thousandths(x float64) float64 { return math.Round(x*1000) / 1000 }

func newResult(name string, record *jobmodel.Record, nodes []jobmodel.Resources) *Result {
	r := &Result{Scheduler: name, Counts: record.Counts, record: record, start: math.MaxInt64}
	for _, n := range nodes {
		r.capacity.MB += n.MB
		r.capacity.Cores += n.Cores
	}
	total, end := 0.0, int64(0)
	for _, job := range record.Jobs {
		r.JobTimes = append(r.JobTimes, job.Ended-job.Arrived)
		total, r.start, end = total+float64(job.Ended-job.Arrived), min(r.start, job.Arrived), max(end, job.Ended)
	}
	r.Mean, r.Makespan = thousandths(total/float64(len(r.JobTimes))), end-r.start
	sorted := slices.Sorted(slices.Values(r.JobTimes))
	r.P50, r.P90, r.P99 = jobmodel.Percentile(sorted, 50), jobmodel.Percentile(sorted, 90), jobmodel.Percentile(sorted, 99)
	for _, task := range record.Tasks {
		share := float64(task.Finished-task.Granted) / float64(r.Makespan)
		r.MemoryUse += share * float64(task.MB) / float64(r.capacity.MB)
		r.CoreUse += share * float64(task.Cores) / float64(r.capacity.Cores)
		if task.Kind != jobmodel.Master {
			r.Tasks++
		}
		if task.MB < task.AskedMB {
			r.ElasticTasks++
		}
	}
	r.MemoryUse, r.CoreUse = thousandths(r.MemoryUse), thousandths(r.CoreUse)
	if t := record.Tree; t != nil {
		r.Leaves = &Leaves{len(t.Totals), t.Stalled, t.Capped, slices.Min(t.Totals), slices.Max(t.Totals), t.Totals}
	}
	return r
}

// load is what the cluster holds from an instant until the next.
type load struct{ at, mb, cores, containers, elastic int64 }

// occupancy lists the load after each instant at which a container was granted or finished.
func (r *Result) occupancy() []load {
	changes := make([]load, 0, 2*len(r.record.Tasks))
	for _, task := range r.record.Tasks {
		var elastic int64
		if task.MB < task.AskedMB {
			elastic = 1
		}
		changes = append(changes, load{task.Granted, task.MB, task.Cores, 1, elastic}, load{task.Finished, -task.MB, -task.Cores, -1, -elastic})
	}
	slices.SortFunc(changes, func(a, b load) int { return cmp.Compare(a.at, b.at) })
	var loads []load
	var sum load
	for i, c := range changes {
		sum = load{c.at, sum.mb + c.mb, sum.cores + c.cores, sum.containers + c.containers, sum.elastic + c.elastic}
		if i == len(changes)-1 || changes[i+1].at != c.at {
			loads = append(loads, sum)
		}
	}
	return loads
}

// JobResult is the life of one job in a run.
type JobResult struct {
	ID string
	// FirstTask is when its first task was launched.
	Arrived, FirstTask, Ended int64
	Tasks, ElasticTasks       int
}

// Jobs lists the jobs by number.
func (r *Result) Jobs() []JobResult {
	jobs, byNumber := make([]JobResult, len(r.record.Jobs)), map[int64]*JobResult{}
	for i, job := range r.record.Jobs {
		jobs[i] = JobResult{ID: jobID(job.Number), Arrived: job.Arrived, FirstTask: job.Ended, Ended: job.Ended}
		byNumber[job.Number] = &jobs[i]
	}
	for _, task := range r.record.Tasks {
		if job := byNumber[task.Job]; task.Kind != jobmodel.Master {
			job.Tasks, job.FirstTask = job.Tasks+1, min(job.FirstTask, task.Launched)
			if task.MB < task.AskedMB {
				job.ElasticTasks++
			}
		}
	}
	return jobs
}
