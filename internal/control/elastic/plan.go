package elastic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// Options says how to plan. The zero value is peek with a budget of a million events.
type Options struct {
	// Scheduler is one of Schedulers. The default is peek.
	Scheduler string
	// GranuleMB is the step between the sizes that are tried. The default is 16.
	GranuleMB int64
	// Reserve lets a job that does not fit yet hold nodes against the jobs behind
	// it. Memory then idles at times, but small tasks cannot starve large ones.
	Reserve bool
	// MaxEvents bounds the look-aheads of one call, which take about two events for each task that they play.
	MaxEvents int64
	// Stop, if not nil, ends the look-aheads once it returns true. It is called
	// at every event, from within Run too.
	Stop func() bool
	// Run, if not nil, calls work(0) to work(n-1), which are rival look-aheads and
	// may run at once, and returns when they all have.
	Run func(n int, work func(i int))
}

type schedulerEntry struct {
	name      string
	scheduler jobmodel.Scheduler
	pushback  jobmodel.Pushback
}

var schedulers = []schedulerEntry{
	{name: "regular", scheduler: jobmodel.Regular},
	{name: "srtf", scheduler: jobmodel.SRTF},
	{name: "greedy", scheduler: jobmodel.Greedy},
	{name: "smartg", scheduler: jobmodel.SmartG},
	{name: "peek", scheduler: jobmodel.Peek},
	{"peek-timeline", jobmodel.Peek, jobmodel.TimelineCheck},
	{"peek-each", jobmodel.Peek, jobmodel.PeekEachElastic},
	{name: "race", scheduler: jobmodel.RaceLockstep},
	{name: "race-job", scheduler: jobmodel.RaceJob},
	{name: "race-nodeg", scheduler: jobmodel.RaceNodeG},
}

// Schedulers lists the names that Options.Scheduler takes.
func Schedulers() (names []string) {
	for _, s := range schedulers {
		names = append(names, s.name)
	}
	return names
}

// Grant is a task to start now.
type Grant struct {
	Job, Node string
	MB        int64
	// Duration is how long it should run with that memory.
	Duration time.Duration
}

// Decision is what to do now.
type Decision struct {
	Grants []Grant
	// CutShort says that the budget ran out. Grants then holds all the full-size
	// ones, and only those smaller ones that a finished look-ahead allowed.
	CutShort bool
	// Unplaceable lists the jobs whose tasks would fit no node even if it were empty.
	Unplaceable []string
}

// Plan returns the grants to make now. It fails only on a snapshot or options that make no sense.
func Plan(cluster Cluster, options Options) (Decision, error) {
	name := cmp.Or(options.Scheduler, "peek")
	i := slices.IndexFunc(schedulers, func(s schedulerEntry) bool { return strings.EqualFold(s.name, name) })
	if i < 0 {
		return Decision{}, fmt.Errorf("unknown scheduler %.40q; %s", name, suggest.Hint(name, Schedulers()))
	}
	if options.GranuleMB < 0 || options.GranuleMB > maxAmount || options.MaxEvents < 0 {
		return Decision{}, fmt.Errorf("a granule of %d MB or a budget of %d events is out of range", options.GranuleMB, options.MaxEvents)
	}
	cfg := jobmodel.Config{
		Scheduler: schedulers[i].scheduler, Pushback: schedulers[i].pushback, Granule: cmp.Or(options.GranuleMB, 16),
		Assume: 1, Pool: 100, Reservations: options.Reserve, Run: options.Run, Stop: options.Stop,
	}
	s, err := cluster.translate(&cfg)
	if err != nil {
		return Decision{}, err
	}
	granted, cutShort := jobmodel.Decide(cfg, s.now, s.jobs, s.running, cmp.Or(options.MaxEvents, 1_000_000))
	d := Decision{CutShort: cutShort, Unplaceable: s.unplaceable}
	for _, g := range granted {
		const longest = 100 * 365 * 24 * time.Hour
		duration := time.Duration(min(g.Estimate, longest.Milliseconds())) * time.Millisecond
		d.Grants = append(d.Grants, Grant{cluster.Jobs[g.Job].ID, cluster.Nodes[g.Node].ID, g.MB, duration})
	}
	return d, nil
}
