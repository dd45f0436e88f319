package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

// maxStderrs is how many tasks of a job keep their stderr. The rest is in the
// function's log.
const maxStderrs = 100

// terms are what each task of a job asks for. They are fixed when it is taken.
type terms struct {
	Function   string           `json:"function"`
	Tenant     string           `json:"tenant"`
	Memory     int64            `json:"memory"`
	Millicores int32            `json:"millicores"`
	Timeout    time.Duration    `json:"timeout_ns"`
	Elastic    manifest.Elastic `json:"elastic,omitzero"`
}

// record is what is fixed when a job is taken, but for its inputs.
type record struct {
	ID string `json:"id"`
	terms
	Count     int       `json:"tasks"`
	Submitted time.Time `json:"submitted"`
}

// ending is zero until the job is over.
type ending struct {
	Ended   time.Time `json:"ended,omitzero"`
	Outcome string    `json:"outcome,omitempty"`
	Reason  string    `json:"reason,omitempty"`
}

// input is a stretch of the job's one value of inputs.
type input struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset"`
	Size   int64  `json:"size"`
}

// progress is a task as the store keeps it, once a run has ended.
type progress struct {
	// Outcome is empty until the task is done or has failed for good.
	Outcome  string `json:"outcome,omitempty"`
	Runs     int    `json:"runs"`
	Failures int    `json:"failures,omitempty"`
	Losses   int    `json:"losses,omitempty"`
	// FullSize is set once it has been killed for memory.
	FullSize bool `json:"full_size,omitempty"`

	Node       string        `json:"node"`
	Memory     int64         `json:"memory"`
	Waited     time.Duration `json:"waited_ns"`
	Ran        time.Duration `json:"ran_ns"`
	OutputSize int64         `json:"output_size"`
	Error      string        `json:"error,omitempty"`
	Stderr     []string      `json:"stderr,omitempty"`
}

// job is guarded by Service.mu, except for the first four fields, which never change.
type job struct {
	record
	Inputs []input
	// unindexed says that the inputs' names and places are lost.
	unindexed bool
	ledger    *ledger

	ending
	tasks []progress
	// ready and fullSize hold the indexes of the tasks to start: those that may be
	// given less than they ask for, and those that may not.
	ready, fullSize []int
	runs            map[int]*run
	// attempts counts the runs, and the tasks being stored or waiting for a retry.
	attempts              int
	done, failed, stderrs int
	// obstacle says why no node could run a task even if it were idle, and moved
	// when one last could.
	moved    time.Time
	obstacle string
	// crowded says that instances leave too little memory on the nodes that could.
	crowded bool
	// served is when a run last ended.
	served time.Time
	// raisedFloor is set once a task has failed with less than it asked for.
	raisedFloor int64
	// failedAt holds when a task last failed on each node.
	failedAt map[string]time.Time

	// open ends when the job is closing, and over is closed once it has an ending.
	open    context.Context
	stop    context.CancelFunc
	closing bool
	over    chan struct{}
	// doomed is set once it is to be removed, so that its ending need not be stored.
	doomed bool
}

// run is a task that holds a grant.
type run struct {
	node, nodeName string
	memory         int64
	expected       time.Duration
	started        time.Time
	cancel         context.CancelCauseFunc
}

// adopt adds a job that is in its ledger's group. Locked.
func (s *Service) adopt(j *job) {
	j.runs, j.failedAt, j.over = map[int]*run{}, map[string]time.Time{}, make(chan struct{})
	j.moved, j.served = time.Now(), time.Now()
	for index, t := range j.tasks {
		if j.count(t); t.Outcome == "" {
			j.enqueue(index)
		}
		if len(t.Stderr) > 0 {
			j.stderrs++
		}
	}
	s.jobs[j.ID] = j
	if j.Outcome != "" {
		j.closing, j.ready, j.fullSize = true, nil, nil
		close(j.over)
		return
	}
	j.open, j.stop = context.WithCancel(j.ledger.alive)
	s.active = append(s.active, j)
}

func (j *job) inputsSize() (size int64) {
	for _, in := range j.Inputs {
		size += in.Size
	}
	return size
}

// storedSize is what counts against job_store. Locked.
func (j *job) storedSize() (size int64) {
	for _, t := range j.tasks {
		size += t.OutputSize
	}
	if j.Outcome == "" {
		size += j.inputsSize()
	}
	return size
}

func (j *job) count(t progress) {
	switch t.Outcome {
	case adminapi.JobDone:
		j.done++
	case adminapi.JobFailed:
		j.failed++
	}
}

func (j *job) enqueue(index int) {
	if j.tasks[index].FullSize {
		j.fullSize = append(j.fullSize, index)
	} else {
		j.ready = append(j.ready, index)
	}
}

func (j *job) waiting() int { return len(j.ready) + len(j.fullSize) }

// typicalSize is the mean size of the next few inputs to start.
func (j *job) typicalSize() int64 {
	const few = 64
	next := slices.Concat(j.fullSize[:min(len(j.fullSize), few)], j.ready[:min(len(j.ready), few)])
	var sum int64
	for _, index := range next {
		sum += j.Inputs[index].Size
	}
	return sum / int64(max(len(next), 1))
}

// finishIfComplete ends a job whose tasks all have an outcome. Locked.
func (s *Service) finishIfComplete(j *job) {
	switch {
	case j.done == len(j.tasks):
		s.finish(j, adminapi.JobDone, "")
	case j.done+j.failed == len(j.tasks):
		s.finish(j, adminapi.JobFailed, "")
	}
}

// finish stops a job's tasks and stores its ending, in the background. Locked.
func (s *Service) finish(j *job, outcome, reason string) {
	if j.closing {
		return
	}
	j.closing, j.ready, j.fullSize = true, nil, nil
	j.stop()
	s.spawn(func() {
		s.mu.Lock()
		// Nothing may write to the job's keys after its ending.
		for j.attempts > 0 {
			s.mu.Unlock()
			time.Sleep(2 * time.Millisecond)
			s.mu.Lock()
		}
		s.mu.Unlock()
		end := ending{time.Now(), outcome, reason}
		if !s.storeEnding(j, end) {
			return
		}
		j.ledger.used.Add(-j.inputsSize())
		s.meters.jobs.WithLabelValues(outcome).Inc()
		s.Log.Info("a job has ended", zap.String("job", j.ID), zap.String("function", j.Function), zap.String("outcome", outcome))
		s.mu.Lock()
		defer s.mu.Unlock()
		j.ending = end
		s.active = slices.DeleteFunc(s.active, func(other *job) bool { return other == j })
		close(j.over)
		s.nudge()
	})
}

// storeEnding gives up the inputs too. It returns false if the ledger ends first.
func (s *Service) storeEnding(j *job, end ending) bool {
	return storeBackoff.Poll(j.ledger.alive, func() bool {
		err := j.ledger.write(set(endKey(j.ID), end), unset(inputsKey(j.ID)))
		if err != nil && j.ledger.alive.Err() == nil {
			s.rateLog().Warn("cannot store the end of a job; trying again", zap.String("job", j.ID), zap.Error(err))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		return err == nil || j.doomed && j.ledger.alive.Err() == nil
	}) == nil
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// report describes a job. Locked.
func (s *Service) report(j *job, tasks bool) adminapi.Job {
	r := adminapi.Job{
		ID: j.ID, Function: j.Function, Tenant: j.Tenant, Node: j.ledger.rules.Node, State: j.Outcome, Reason: j.Reason,
		Submitted: j.Submitted, Ended: j.Ended, ElapsedMS: milliseconds(cmp.Or(j.Ended, time.Now()).Sub(j.Submitted)),
		Memory: j.Memory, Floor: j.Elastic.FloorOf(j.Memory), Cores: float64(j.Millicores) / 1000,
		Total: len(j.tasks), Running: len(j.runs), Done: j.done, Failed: j.failed,
	}
	if r.State == "" {
		if r.State = adminapi.JobQueued; j.attempts+j.done+j.failed > 0 {
			r.State = adminapi.JobRunning
		}
		// The nodes take a moment to answer about a new job.
		if j.obstacle != "" && time.Since(j.moved) > roomWait {
			r.Reason = j.obstacle
		} else if j.crowded {
			r.Reason = "deployed instances leave no node the memory for a task; see `dunlin nodes`"
		}
	}
	if !tasks {
		return r
	}
	for index, t := range j.tasks {
		task := adminapi.Task{
			Name: j.Inputs[index].Name, State: t.Outcome, InputSize: j.Inputs[index].Size, OutputSize: t.OutputSize, Runs: t.Runs,
			Node: t.Node, Memory: t.Memory, WaitedMS: milliseconds(t.Waited), RanMS: milliseconds(t.Ran), Error: t.Error, Stderr: t.Stderr,
		}
		switch run := j.runs[index]; {
		case run != nil:
			task.State, task.Runs, task.Node, task.Memory = adminapi.JobRunning, t.Runs+1, run.nodeName, run.memory
			task.WaitedMS, task.RanMS = milliseconds(run.started.Sub(j.Submitted)), milliseconds(time.Since(run.started))
		case t.Outcome == "" && j.Outcome != "":
			task.State = adminapi.JobCancelled
		case t.Outcome == "":
			task.State = adminapi.JobQueued
		}
		r.Tasks = append(r.Tasks, task)
	}
	return r
}
