package jobmodel

// maxDecisions bounds Record.Decisions, which a periodic look-ahead fills without end.
const maxDecisions = 1_000_000

// Record is what happened in a run.
type Record struct {
	// Jobs is in order of job number, and Tasks, with the masters, in order of grant.
	Jobs  []JobRecord
	Tasks []TaskRecord
	// Decisions holds the first million peeks and races.
	Decisions []Decision
	Counts
	// Tree is nil unless the scheduler is Symbex. The rest then describes its best leaf.
	Tree *Tree
}

// Counts sums up a scheduler's choices.
type Counts struct {
	Reservations int `json:"reservations"`
	GapFills     int `json:"gap_fills"`
	LookAheads   int `json:"look_aheads"`
	// These count the elastic offers that Peek refused, by reason.
	PastLimit  int `json:"refused_past_limit"`
	PushedBack int `json:"refused_for_pushback"`
}

// JobRecord is the life of a job.
type JobRecord struct{ Number, Arrived, Ended int64 }

// TaskRecord is the life of a container.
type TaskRecord struct {
	Job  int64
	Node int
	Kind Kind
	Resources
	AskedMB, Estimate           int64
	Granted, Launched, Finished int64
}

// Decision is the outcome of a peek or a race.
type Decision struct {
	At int64
	// Job is the number of the job whose arrival caused it, or -1.
	Job     int64
	Verdict string
	// Scores has one for each rival in a race, the regular one first. A rival that stalls or is barred scores +Inf.
	Scores []float64
}

func (r *Record) grant(c *container, job *job) {
	if r == nil {
		return
	}
	class := &job.classes[c.class]
	c.row = int32(len(r.Tasks))
	r.Tasks = append(r.Tasks, TaskRecord{
		Job: job.Number, Node: int(c.node), Kind: class.Kind, Resources: c.Resources,
		AskedMB: class.MB, Estimate: c.runtime, Granted: c.grantedAt,
	})
}

// decided notes a decision that the arrival of job j, or none, led to.
func (s *state) decided(j int32, verdict string, scores []float64) {
	d := Decision{s.now, none, verdict, scores}
	if j != none {
		d.Job = s.jobs[j].Number
	}
	if len(s.record.Decisions) < maxDecisions {
		s.record.Decisions = append(s.record.Decisions, d)
	}
}
