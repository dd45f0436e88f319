package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrNoRoom reports that a need for memory cannot be met.
var ErrNoRoom = errors.New("not enough free memory")

// worstFit assigns tasks to nodes by worst-fit decreasing: the largest need first,
// each to the node with the most free memory, which must be strictly more than
// the need. Ties go to the first listed. It returns an index into free for each
// need, or ErrNoRoom and no assignment if any task does not fit.
func worstFit(free, needs []int64) ([]int, error) {
	order := make([]int, len(needs))
	for task, need := range needs {
		if need < 0 {
			return nil, fmt.Errorf("task %d needs %d bytes: memory cannot be negative", task, need)
		}
		order[task] = task
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(needs[b], needs[a]) })

	free = slices.Clone(free)
	placed := make([]int, len(needs))
	for _, task := range order {
		if len(free) == 0 {
			return nil, fmt.Errorf("%w: there is no node", ErrNoRoom)
		}
		most := slices.Max(free)
		if most <= needs[task] {
			return nil, fmt.Errorf("%w: task %d needs %s but the roomiest node has %s", ErrNoRoom, task, size(needs[task]), size(most))
		}
		placed[task] = slices.Index(free, most)
		free[placed[task]] -= needs[task]
	}
	return placed, nil
}

// diff returns the kills, migrations and runs, in that order and then by
// instance, that turn one mapping of instance IDs to node IDs into another.
func diff(current, desired map[string]string) []Action {
	var actions []Action
	for id, from := range current {
		if to, ok := desired[id]; !ok {
			actions = append(actions, Action{Kind: Kill, Instance: id, Node: from})
		} else if to != from {
			actions = append(actions, Action{Kind: Migrate, Instance: id, Node: from, To: to})
		}
	}
	for id, to := range desired {
		if _, ok := current[id]; !ok {
			actions = append(actions, Action{Kind: Run, Instance: id, Node: to})
		}
	}
	sortActions(actions)
	return actions
}

// sortActions puts what frees memory before what takes it.
func sortActions(actions []Action) {
	order := []Kind{Kill, Sleep, Pause, Resume, Migrate, Wake, Run}
	slices.SortFunc(actions, func(a, b Action) int {
		if a.Kind != b.Kind {
			return slices.Index(order, a.Kind) - slices.Index(order, b.Kind)
		}
		return cmp.Or(cmp.Compare(a.Function, b.Function), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.Node, b.Node))
	})
}

// size words an amount of memory.
func size(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value > -1024 && value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return fmt.Sprintf("%.4g %s", value, unit)
}
