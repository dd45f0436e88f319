package jobs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/elastic"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
)

const (
	// Plans count in MiB, and a job's memory is a whole number of them.
	mib = 1 << 20
	// guessedSlowdown stands in until a task has run with less memory.
	guessedSlowdown = 2
)

// plan returns this node's tasks to start, and its jobs whose nodes have too little
// left beside their instances. cut says that a look-ahead ran out of time.
func (v *view) plan(scheduler string, budget time.Duration) (grants []grant, crowded []*job, cut bool, err error) {
	cluster := elastic.Cluster{Running: v.running}
	nodes, jobs := map[string]*watch{}, map[string]*viewJob{}
	for i, w := range v.nodes {
		nodes[w.id] = &v.nodes[i]
		cluster.Nodes = append(cluster.Nodes, elastic.Node{ID: w.id, MB: w.room.GetMemoryBytes() / mib, Cores: int64(w.room.GetMillicores())})
	}
	for i, j := range v.jobs {
		if j.own != nil {
			jobs[j.ID], j.Penalty = &v.jobs[i], j.penalty()
		}
		cluster.Jobs = append(cluster.Jobs, j.Job)
	}
	limit, cancel := context.WithTimeout(context.Background(), budget)
	defer cancel()
	goruntime.Widen() // A look-ahead must not hold up calls.
	decision, err := elastic.Plan(cluster, elastic.Options{
		Scheduler: scheduler, Reserve: slices.ContainsFunc(v.jobs, func(j viewJob) bool { return j.starved }),
		Stop: func() bool { return limit.Err() != nil }, Run: inParallel,
	})
	for _, g := range decision.Grants {
		if j := jobs[g.Job]; j != nil {
			grants = append(grants, grant{j.own, nodes[g.Node], g.MB * mib, max(1, g.Duration.Seconds()/j.Duration.Seconds())})
		}
	}
	for _, id := range decision.Unplaceable {
		if j := jobs[id]; j != nil && len(j.Nodes) > 0 {
			crowded = append(crowded, j.own)
		}
	}
	return grants, crowded, decision.CutShort, err
}

func inParallel(n int, work func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { work(i) })
	}
	group.Wait()
}

// penalty is the declared model, or the one that fits past runs.
func (j *viewJob) penalty() elastic.Penalty {
	switch e := j.own.Elastic; {
	case j.FloorMB == 0:
		return elastic.Penalty{}
	case e.Penalty == manifest.Harmless:
		return elastic.Penalty{Model: "null"}
	case e.Penalty != "" && e.Penalty != manifest.Fitted:
		return elastic.Penalty{Model: e.Penalty, Bump: e.Slowdown}
	}
	runs := make([]elastic.Run, len(j.past))
	for i, r := range j.past {
		// Inputs differ in size, so each run is scaled to one that should take a minute.
		runs[i] = elastic.Run{
			Share:    float64(r.Granted) / float64(r.Asked),
			Duration: time.Duration(float64(time.Minute) * r.Ran.Seconds() / j.pace.of(r.InputSize).Seconds()),
		}
	}
	_, fitted := elastic.Fit(runs)
	return cmp.Or(fitted, elastic.Penalty{Model: "step", Bump: cmp.Or(j.own.Elastic.Slowdown, guessedSlowdown)})
}
