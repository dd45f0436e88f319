package jobmodel

import (
	"errors"
	"slices"
)

// Explore holds the options of Symbex.
type Explore struct {
	// AtArrivals forks into elasticity on and off at each arrival, and not at each elastic offer.
	AtArrivals bool
	DepthFirst bool
	// MaxLeaves is at least 2, since the all-elastic and all-regular leaves always run.
	MaxLeaves int
}

// Tree sums up the complete runs that Symbex made.
type Tree struct {
	// Totals holds each leaf's sum of job times, in the order explored.
	Totals []int64
	// Stalled counts the leaves that have no total, because they never ended.
	Stalled int
	// Capped is set if there were more leaves than MaxLeaves.
	Capped bool
}

// branch steers one run through the tree. It says yes at every fork, and changes
// its mind at those listed in flips. A leaf is thus a few numbers, and replaying
// it costs about as much as finishing a copy would, without the memory.
type branch struct {
	atArrivals bool
	flips      []int
	forks      int // so far
	flipped    int // so far
	refused    map[refusal]bool
}

type refusal struct {
	job, ordinal int32
	mb           int64
}

func (b *branch) choose() bool {
	if b.flipped < len(b.flips) && b.flips[b.flipped] == b.forks {
		b.flipped++
	}
	b.forks++
	return b.flipped%2 == 0
}

func (b *branch) allows(offer refusal) bool {
	if b.atArrivals {
		return true
	}
	if b.refused[offer] || !b.choose() {
		b.refused[offer] = true
		return false
	}
	return true
}

// fan is the unexplored siblings along one leaf's path: one at each fork in [from, to).
type fan struct {
	flips    []int
	from, to int
}

type explorer struct {
	cfg       Config
	jobs      []Job
	tree      Tree
	fans      []fan
	best      []int
	bestTotal int64
	stall     error
}

func explore(cfg Config, jobs []Job) (*Record, error) {
	e := &explorer{cfg: cfg, jobs: jobs}
	e.cfg.Progress = nil
	for paths := [][]int{nil}; len(paths) > 0; paths = e.next() {
		if err := e.visit(paths); err != nil {
			return nil, err
		}
		if cfg.Progress != nil {
			cfg.Progress(float64(e.leaves()) / float64(cfg.Explore.MaxLeaves))
		}
	}
	if len(e.tree.Totals) == 0 {
		return nil, e.stall
	}
	record, _, err := e.play(e.best)
	if err != nil {
		return nil, err
	}
	e.tree.Capped = len(e.fans) > 0
	record.Tree = &e.tree
	return record, nil
}

func (e *explorer) leaves() int { return len(e.tree.Totals) + e.tree.Stalled }

func (e *explorer) play(flips []int) (r *Record, forks int, err error) {
	b := &branch{atArrivals: e.cfg.Explore.AtArrivals, flips: flips, refused: map[refusal]bool{}}
	r, err = play(&e.cfg, e.jobs, b)
	return r, b.forks, err
}

func (e *explorer) visit(paths [][]int) error {
	totals, forks, errs := make([]int64, len(paths)), make([]int, len(paths)), make([]error, len(paths))
	e.cfg.runAll(len(paths), func(i int) {
		var r *Record
		if r, forks[i], errs[i] = e.play(paths[i]); r != nil {
			for _, job := range r.Jobs {
				totals[i] += job.Ended - job.Arrived
			}
		}
	})
	for i, flips := range paths {
		switch {
		case errors.Is(errs[i], errStalled):
			e.tree.Stalled++
			e.stall = errs[i]
		case errs[i] != nil:
			return errs[i]
		default:
			if len(e.tree.Totals) == 0 || totals[i] < e.bestTotal {
				e.best, e.bestTotal = flips, totals[i]
			}
			e.tree.Totals = append(e.tree.Totals, totals[i])
		}
		from := 0
		if len(flips) > 0 {
			from = flips[len(flips)-1] + 1
		}
		if from < forks[i] {
			e.fans = append(e.fans, fan{flips, from, forks[i]})
		}
	}
	return nil
}

// next takes the leaves to visit now: the deepest, or a batch of the shallowest.
func (e *explorer) next() (paths [][]int) {
	const batch = 64
	room := min(e.cfg.Explore.MaxLeaves-e.leaves(), batch)
	if room <= 0 || len(e.fans) == 0 {
		return nil
	}
	// In either order the second leaf flips at the first fork, which makes it the all-regular one.
	if e.cfg.Explore.DepthFirst && e.leaves() > 1 {
		f := &e.fans[len(e.fans)-1]
		f.to--
		paths = append(paths, append(slices.Clip(f.flips), f.to))
	} else {
		depth := slices.MinFunc(e.fans, func(a, b fan) int { return a.from - b.from }).from
		for i := range e.fans {
			if f := &e.fans[i]; f.from == depth && len(paths) < room {
				paths = append(paths, append(slices.Clip(f.flips), depth))
				f.from++
			}
		}
	}
	e.fans = slices.DeleteFunc(e.fans, func(f fan) bool { return f.from == f.to })
	return paths
}
