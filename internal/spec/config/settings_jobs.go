package config

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/elastic"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
)

// JobsSettings are part of a Node.
type JobsSettings struct {
	JobScheduler string
	JobLookahead time.Duration
	// JobCores is zero for the number of CPUs; see TaskCores.
	JobCores   int
	JobTimeout time.Duration
	JobRetries int
	JobLease   time.Duration
	JobKeep    time.Duration
	JobStore   int64 // bytes
	MaxJobs    int
}

// TaskCores returns the cores that the tasks on the node may hold in all.
func (s JobsSettings) TaskCores() int { return cmp.Or(s.JobCores, goruntime.Cores()) }

var jobsSettings = []setting{
	{"job_scheduler", "peek", "how this node's jobs get their grants: " + strings.Join(elastic.Schedulers(), ", "),
		plain("name", yamlfile.OneOf(elastic.Schedulers()...), func(n *Node) *string { return &n.JobScheduler })},
	{"job_lookahead", "50ms", "time that one plan may spend on looking ahead",
		period(func(n *Node) *time.Duration { return &n.JobLookahead })},
	{"job_cores", "", "cores that the tasks on this node may hold in all; calls are not counted (default: the number of CPUs)",
		count(1, 1<<16, func(n *Node) *int { return &n.JobCores })},
	{"job_timeout", "1h", "when a task is cut off, if neither its job nor its function sets a timeout",
		period(func(n *Node) *time.Duration { return &n.JobTimeout })},
	{"job_retries", "2", "times that a failed task runs again",
		count(0, 100, func(n *Node) *int { return &n.JobRetries })},
	{"job_lease", "15s", "silence between a job's node and a task's after which the task is given up",
		plain("duration", parseJobLease, func(n *Node) *time.Duration { return &n.JobLease })},
	{"job_keep", "24h", "how long a job and its outputs are kept after its end; inputs go at once",
		period(func(n *Node) *time.Duration { return &n.JobKeep })},
	{"job_store", "16GiB", "disk for the inputs and outputs of this node's jobs",
		size(1<<20, func(n *Node) *int64 { return &n.JobStore })},
	{"max_jobs", "10000", "jobs that this node keeps, ended or not",
		count(1, 50_000, func(n *Node) *int { return &n.MaxJobs })},
}

func parseJobLease(text string) (time.Duration, error) {
	lease, err := yamlfile.ParseDuration(text)
	if err == nil && lease < 2*time.Second {
		err = errors.New("nodes speak once a second; give at least 2s")
	}
	return lease, err
}
