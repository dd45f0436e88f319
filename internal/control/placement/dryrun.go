package placement

import (
	"fmt"
	"slices"
)

// Settled reports whether an app has exactly its wanted instances, all at the
// current revision and all ready (or cold, for a cold function). A paused app is
// settled when no process of it runs, and an exited one when it has no
// instance. Instances that are stopping take no calls and do not count.
func Settled(app App, nodes []Node) bool {
	functions := make(map[string]*Function, len(app.Functions))
	for i := range app.Functions {
		functions[app.Functions[i].Name] = &app.Functions[i]
	}
	present := map[*Function]int{}
	for _, n := range nodes {
		for _, in := range n.Instances {
			f := functions[in.Function].at(in.Revision)
			switch {
			case in.App != app.Name || in.State == StateStopping:
			case app.Status == Paused:
				if in.State != StatePaused && in.State != StateCold {
					return false
				}
			case app.Status == Exited || f == nil || in.Revision != f.Revision:
				return false
			case in.State == StateReady || in.State == StateCold && f.Cold && !f.Stateful:
				present[f]++
			default:
				return false
			}
		}
	}
	for _, f := range functions {
		if app.Status != Paused && app.Status != Exited && slices.ContainsFunc(f.revisions(), func(f *Function) bool { return present[f] != f.wanted() }) {
			return false
		}
	}
	return true
}

// DryRun plays Plan to its end on a copy of the cluster, assuming that every
// start succeeds. It returns the actions of all rounds in order, and what is
// still pending after them. New instances get the IDs new-1, new-2 and so on.
func DryRun(app App, others []App, nodes []Node) (Result, error) {
	// The slowest plan replaces one instance at a time, a few rounds for each.
	limit := 8 * (1 + len(nodes)) * (1 + len(app.Functions))
	for _, f := range app.Functions {
		limit += 8 * min(f.Replicas, maxReplicas)
	}
	c := newRehearsal(app, nodes)
	var all []Action
	for range limit {
		step, err := Plan(app, others, c.nodes)
		if err != nil {
			return Result{}, err
		}
		if len(step.Actions) == 0 {
			return Result{Actions: all, Pending: step.Pending}, nil
		}
		for _, a := range step.Actions {
			all = append(all, c.apply(a))
		}
	}
	return Result{}, fmt.Errorf("app %q: the plan has no end after %d rounds", app.Name, limit)
}

// rehearsal is a cluster in which every action takes effect at once.
type rehearsal struct {
	app   string
	goals map[string]Function
	nodes []Node
	byID  map[string]*Node
	runs  int
}

// newRehearsal copies the nodes, and finishes what is under way on them.
func newRehearsal(app App, nodes []Node) *rehearsal {
	c := &rehearsal{app: app.Name, goals: map[string]Function{}, nodes: slices.Clone(nodes), byID: map[string]*Node{}}
	for _, f := range app.Functions {
		c.goals[f.Name] = f
	}
	migrated := map[string]bool{}
	for i := range c.nodes {
		n := &c.nodes[i]
		c.byID[n.ID] = n
		observed := n.Instances
		n.Instances, n.GPUs = nil, copyGPUs(n.GPUs)
		for _, in := range observed {
			if in.State == StateStopping || in.State == StateMigrating && migrated[in.Function] && in.App == app.Name {
				n.Free += in.Memory
				in.releaseGPU(n.GPUs)
				continue
			}
			if in.App == app.Name && in.State == StateMigrating {
				migrated[in.Function] = true
			}
			if in.State == StateStarting || in.State == StateMigrating {
				in.State = StateReady
			}
			n.Instances = append(n.Instances, in)
		}
	}
	return c
}

// apply takes the instance off its node, and puts back what becomes of it.
func (c *rehearsal) apply(a Action) Action {
	n := c.byID[a.Node]
	goal, in := new(c.goals[a.Function]).at(a.Revision), Instance{}
	if a.Kind == Run {
		c.runs++
		a.Instance = fmt.Sprint("new-", c.runs)
		in = Instance{ID: a.Instance, App: c.app, Function: a.Function}
	} else if i := slices.IndexFunc(n.Instances, func(in Instance) bool { return in.ID == a.Instance }); i >= 0 {
		in = n.Instances[i]
		n.Instances = slices.Delete(n.Instances, i, i+1)
		n.Free += in.Memory
		if a.Kind != Pause && a.Kind != Resume {
			in.releaseGPU(n.GPUs)
			in.GPU, in.GPUMemory = "", 0
		}
	}
	switch {
	case a.Kind == Kill:
		return a
	case a.Kind == Sleep || a.Cold:
		in.State, in.Memory = StateCold, 0
	case a.Kind == Pause:
		in.State = StatePaused
	case a.Kind == Resume || a.Kind == Migrate && in.Revision == a.Revision:
		in.State = StateReady
	default:
		in.State, in.Memory = StateReady, goal.Memory
	}
	if a.Kind == Migrate {
		n = c.byID[a.To]
	}
	if need := goal.GPUMemory; in.State == StateReady && a.Kind != Resume {
		in.GPU, in.GPUMemory = takeGPU(n.GPUs, need), need
	}
	in.Revision = a.Revision
	n.Instances = append(n.Instances, in)
	n.Free -= in.Memory
	return a
}
