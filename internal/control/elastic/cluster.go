package elastic

import (
	"fmt"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// Cluster is a snapshot. Where all else is equal, earlier nodes and jobs win.
// Cores may be in any unit, such as thousandths, so long as it is the same throughout.
type Cluster struct {
	Nodes   []Node
	Running []Task
	Jobs    []Job
}

// Node is the room that a node has for tasks, running ones included.
type Node struct {
	ID        string
	MB, Cores int64
}

// Task is a running task and its grant. One on a node that is not listed is ignored.
type Task struct {
	// Job need not be among the cluster's jobs.
	Job, Node string
	MB, Cores int64
	// Remaining is how much longer it should run. Look-aheads count on that, so
	// give an overdue task a fresh estimate, not zero.
	Remaining time.Duration
}

// Job is a number of like tasks that wait to start.
type Job struct {
	ID    string
	Tasks int
	// MB and Cores are what each task needs, and Duration is how long it runs with that.
	MB, Cores int64
	Duration  time.Duration
	// Penalty makes the job elastic, unless it is zero.
	Penalty Penalty
	// FloorMB is the least that an elastic task may get. 0 stands for a tenth of MB, rounded up to the granule.
	FloorMB int64
	// Age is the time since the job arrived.
	Age time.Duration
	// Rank puts a job before all those of higher rank. Within a rank, the job that
	// holds the least memory goes first or, under srtf, the one with the least work left.
	Rank int
	// Nodes, unless nil, lists the only nodes that the job may use.
	Nodes []string
}

// These bounds keep the model's sums within 64 bits.
const (
	maxAmount = 1 << 32
	maxTasks  = 1 << 24
)

// snapshot is a Cluster in the model's terms. A job's number is its index.
type snapshot struct {
	now         int64
	jobs        []jobmodel.Job
	running     []jobmodel.Running
	unplaceable []string
}

// millis is at least 1, so that no task takes no time.
func millis(d time.Duration) int64 { return max(d.Milliseconds(), 1) }

func amount(kind, id string, mb, cores int64) (jobmodel.Resources, error) {
	r := jobmodel.Resources{MB: mb, Cores: cores}
	if min(mb, cores) < 0 || max(mb, cores) > maxAmount {
		return r, fmt.Errorf("%s %.80q: %v is out of range", kind, id, r)
	}
	return r, nil
}

// translate also gives cfg its nodes.
func (c *Cluster) translate(cfg *jobmodel.Config) (*snapshot, error) {
	s, nodes, jobs := &snapshot{}, map[string]int{}, map[string]int{}
	for i, n := range c.Nodes {
		if _, twice := nodes[n.ID]; twice {
			return nil, fmt.Errorf("node %.80q is listed twice", n.ID)
		}
		room, err := amount("node", n.ID, n.MB, n.Cores)
		if err != nil {
			return nil, err
		}
		nodes[n.ID], cfg.Nodes = i, append(cfg.Nodes, room)
	}
	for _, j := range c.Jobs {
		s.now = max(s.now, j.Age.Milliseconds())
	}
	for i, j := range c.Jobs {
		if _, twice := jobs[j.ID]; twice {
			return nil, fmt.Errorf("job %.80q is listed twice", j.ID)
		}
		class, err := j.class()
		if err != nil {
			return nil, err
		}
		job := jobmodel.Job{Number: int64(i), Start: s.now - max(j.Age.Milliseconds(), 0), Rank: j.Rank, Barred: j.barred(c.Nodes)}
		// A job that can never start would stall every look-ahead, so they do not see it.
		if j.Tasks > 0 && !cfg.CanPlace(&job, &class) {
			s.unplaceable = append(s.unplaceable, j.ID)
		} else if j.Tasks > 0 {
			job.Classes = []jobmodel.Class{class}
		}
		jobs[j.ID], s.jobs = i, append(s.jobs, job)
	}
	for _, t := range c.Running {
		held, err := amount("a task of job", t.Job, t.MB, t.Cores)
		if err != nil {
			return nil, err
		}
		node, listed := nodes[t.Node]
		if !listed {
			continue
		}
		if _, known := jobs[t.Job]; !known {
			jobs[t.Job], s.jobs = len(s.jobs), append(s.jobs, jobmodel.Job{Number: int64(len(s.jobs)), Start: s.now})
		}
		s.running = append(s.running, jobmodel.Running{Resources: held, Job: jobs[t.Job], Node: node, Remaining: millis(t.Remaining)})
	}
	return s, nil
}

func (j *Job) class() (class jobmodel.Class, err error) {
	class = jobmodel.Class{Count: j.Tasks, Duration: millis(j.Duration), Floor: j.FloorMB}
	if class.Resources, err = amount("job", j.ID, j.MB, j.Cores); err != nil {
		return class, err
	}
	if j.Tasks < 0 || j.Tasks > maxTasks || j.MB == 0 || j.FloorMB < 0 {
		return class, fmt.Errorf("job %.80q: it needs 0 to %d tasks, some memory, and a floor that is not negative", j.ID, maxTasks)
	}
	if class.Penalty, err = j.Penalty.parse(); err != nil {
		return class, fmt.Errorf("job %.80q: %w", j.ID, err)
	}
	return class, nil
}

func (j *Job) barred(nodes []Node) (barred []bool) {
	if j.Nodes != nil {
		for _, n := range nodes {
			barred = append(barred, !slices.Contains(j.Nodes, n.ID))
		}
	}
	return barred
}
