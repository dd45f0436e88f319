package jobmodel

// Scheduler says who gets memory, and when less than was asked for will do.
type Scheduler uint8

// The schedulers, which docs/job-simulator.md describes.
const (
	Regular Scheduler = iota
	SRTF
	Greedy
	SmartG
	Peek
	RaceLockstep
	RaceContinuous
	RaceJob
	RaceNodeG
	Symbex
)

// SchedulerNames is indexed by Scheduler.
var SchedulerNames = []string{"REGULAR", "SRTF", "GREEDY", "SMARTG", "PEEK", "RACE_LOCKSTEP", "RACE_CONTINUOUS", "RACE_JOB", "RACE_NODEG", "SYMBEX"}

// Pushback is how Peek checks that an elastic task does not delay its job's other tasks.
type Pushback uint8

// The pushback strategies.
const (
	NoPushback Pushback = iota
	TimelineCheck
	PeekEachElastic
)

// PushbackNames is indexed by Pushback.
var PushbackNames = []string{"NONE", "TIMELINE_CHECK_CURRENT_JOB", "PEEK_EACH_ELASTIC"}

// Metric scores a look-ahead in a race. Lower is better.
type Metric uint8

// The metrics: the sum of job times, first arrival to last end, and percentiles of job time.
const (
	TotalJobTime Metric = iota
	Makespan
	CDF50
	CDF75
	CDF90
	CDF99
)

// MetricNames is indexed by Metric.
var MetricNames = []string{"TOTAL_JRT", "MAKESPAN", "CDF_50", "CDF_75", "CDF_90", "CDF_99"}

// Resources is an amount of memory and of cores.
type Resources struct{ MB, Cores int64 }

func (r Resources) plus(o Resources) Resources  { return Resources{r.MB + o.MB, r.Cores + o.Cores} }
func (r Resources) minus(o Resources) Resources { return Resources{r.MB - o.MB, r.Cores - o.Cores} }

// Holds reports whether o fits in r.
func (r Resources) Holds(o Resources) bool { return o.MB <= r.MB && o.Cores <= r.Cores }

// Kind is a class's type. A reservation lasts while its job's next class is of one kind.
type Kind uint8

// The kinds. Only the model makes masters.
const (
	Map Kind = iota
	Reduce
	Master
)

// KindNames is indexed by Kind.
var KindNames = []string{"map", "reduce", "master"}

// Class is a number of like tasks.
type Class struct {
	Resources
	Kind     Kind
	Count    int
	Duration int64
	Penalty  Penalty
	// Floor is the least memory that a task may get. 0 stands for a tenth, rounded up to the granule.
	Floor int64
}

// Job is what a job asks for.
type Job struct {
	Number int64
	// Start is when the job arrives, unless it is Chained: then it arrives when job number After ends.
	Start   int64
	Chained bool
	After   int64
	// Classes are offered in this order. None may be empty.
	Classes []Class
	// Rank comes before all else in the order of the queue, lowest first.
	Rank int
	// Barred, if not nil, marks the nodes that the job may not use.
	Barred []bool
}

// Runner calls work(0) to work(n-1), in any order or at once, and returns when all have returned.
type Runner func(n int, work func(i int))

// Range is an interval with both its ends.
type Range struct{ Low, High float64 }

// Config is a cluster and its scheduler. The caller checks the values.
type Config struct {
	Nodes     []Resources
	Scheduler Scheduler
	// Granule is the step between the sizes that SmartG tries.
	Granule int64
	// Assume is the factor, at least 1, by which offers take requests to be overstated.
	Assume float64
	// Pool is the percentage of nodes on which Greedy and SmartG are elastic.
	Pool         float64
	Reservations bool
	Pushback     Pushback
	Race         Race

	// Only Simulate reads this group.
	NodeBeat, MasterBeat int64
	Master               Resources
	AssignMultiple       bool
	// FillGaps lends a reserved node to tasks that end in time, and MastersFillGaps to masters too.
	FillGaps, MastersFillGaps bool
	Errors                    Errors
	Explore                   Explore
	Seed                      uint64
	// Progress, if not nil, is told now and then what fraction of the run is done.
	Progress func(fraction float64)

	// Run runs rival look-aheads. If nil, they run one after another.
	Run Runner
	// Stop, if not nil, is asked now and then whether to give up, from within Run too.
	Stop func() bool
}

// Race holds the options of the racing schedulers.
type Race struct {
	Metric Metric
	// NeverDegrade makes an elastic rival lose if it slows any job.
	NeverDegrade bool
	// Period is the time between the races of RaceContinuous.
	Period int64
	// Latency is how long a verdict takes. Meanwhile scheduling is regular, or stops if Suspend.
	Latency Range
	Suspend bool
	// Cutoff, unless 0, is the percentage of the pending tasks that a look-ahead grants.
	Cutoff float64
}

func (c *Config) runAll(n int, work func(i int)) {
	if c.Run != nil && n > 1 {
		c.Run(n, work)
		return
	}
	for i := range n {
		work(i)
	}
}

func (c *Config) stopped() bool { return c.Stop != nil && c.Stop() }
