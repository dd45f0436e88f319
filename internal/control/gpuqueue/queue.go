package gpuqueue

import (
	"slices"
	"time"
)

const (
	// history is how many response times Need looks back on.
	history = 50
	// A CPU time is forgotten once no call has tested it for this long, or for ten
	// times itself. The core controller changes it, and so does a cold start.
	cpuTrust = 10 * time.Second
)

// Call is one that waits for a device.
type Call struct {
	Type int
	// Arrived is when it reached the node.
	Arrived time.Duration
	// Owner is the caller's, to find its own record of the call.
	Owner any
}

// Ended describes a call that has left an instance.
type Ended struct {
	Type             int
	Arrived, Started time.Duration
	// Completed says that it succeeded. Nothing is learned from other calls.
	Completed bool
}

// Queue is one function's waiting calls, oldest first, and what is known of its
// two variants. The caller bounds its length.
type Queue struct {
	// SLA is zero for a function that has none.
	SLA time.Duration

	name         string
	waiting      []*Call
	onGPU, onCPU []estimate // by task type
	responses    []time.Duration
	oldest       int // of the responses, once there are enough
}

// NewQueue returns a function's empty queue, for calls of so many task types.
func NewQueue(name string, types int) *Queue {
	return &Queue{name: name, onGPU: make([]estimate, types), onCPU: make([]estimate, types)}
}

// Fit makes room for calls of so many task types, which must be no fewer than before.
func (q *Queue) Fit(types int) {
	q.onGPU = append(q.onGPU, make([]estimate, types-len(q.onGPU))...)
	q.onCPU = append(q.onCPU, make([]estimate, types-len(q.onCPU))...)
}

// Enqueue adds a call that was told to wait.
func (q *Queue) Enqueue(c *Call) { q.waiting = append(q.waiting, c) }

// Withdraw removes a call, if it still waits.
func (q *Queue) Withdraw(c *Call) {
	if at := slices.Index(q.waiting, c); at >= 0 {
		q.waiting = slices.Delete(q.waiting, at, at+1)
	}
}

// EndOnCPU learns from a call that the CPU instance had.
func (q *Queue) EndOnCPU(now time.Duration, e Ended) {
	if !e.Completed {
		return
	}
	if q.cpuTime(now, e.Type) == 0 {
		q.onCPU[e.Type] = estimate{}
	}
	q.onCPU[e.Type].add(now, now-e.Started)
	q.respond(now - e.Arrived)
}

// cpuTime is 0 while it is unknown.
func (q *Queue) cpuTime(now time.Duration, taskType int) time.Duration {
	if e := q.onCPU[taskType]; now-e.at < max(cpuTrust, 10*e.mean) {
		return e.mean
	}
	return 0
}

func (q *Queue) respond(took time.Duration) {
	if len(q.responses) < history {
		q.responses = append(q.responses, took)
		return
	}
	q.responses[q.oldest], q.oldest = took, (q.oldest+1)%history
}

// estimate is a moving mean of run times.
type estimate struct{ mean, at time.Duration }

// add believes a much quicker run at once: a first call often loads a model.
func (e *estimate) add(now, took time.Duration) {
	if e.at = now; e.mean == 0 || took < e.mean/8 {
		e.mean = took
	} else {
		e.mean += (took - e.mean) / 4
	}
}
