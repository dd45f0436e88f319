package placement

import (
	"cmp"
	"fmt"
	"slices"
)

// Plan returns the next step for one app. It changes none of its arguments.
//
// The other apps matter only to a node that is short of memory: every owner
// chooses among all its instances, and acts if the choice is its own. Their
// Replicas and Cold are ignored, the list may include app itself, and instances
// of an app that is not listed count as immovable.
//
// To remove an app, plan it with the status Exited until it is settled.
func Plan(app App, others []App, nodes []Node) (Result, error) {
	v, err := newView(app, others, nodes)
	if err != nil {
		return Result{}, err
	}
	r := &round{view: v, current: map[string]string{}, desired: map[string]string{}, details: map[string]Action{}}
	switch app.Status {
	case Exited:
		err = r.transition(app, Running, Kill, func(*member) bool { return true })
	case Paused:
		err = r.transition(app, Running, Pause, func(m *member) bool { return m.hasProcess() })
	default:
		err = r.transition(app, Paused, Resume, func(m *member) bool { return m.State == StatePaused && m.group.fn != nil })
		r.reconcile(app)
	}
	if err != nil {
		return Result{}, err
	}
	return r.result(), nil
}

func (in *Instance) hasProcess() bool {
	return in.State == StateStarting || in.State == StateReady || in.State == StateFailed
}

// round collects one step's decisions.
type round struct {
	*view
	requests []*request
	// current and desired map the instances that come, go or move to their
	// nodes, and details holds what Diff cannot know about each.
	current, desired map[string]string
	details          map[string]Action
	inPlace          []Action
	pending          []Pending
}

// transition brings the instances that lag behind the app's status up to it.
func (r *round) transition(app App, from Status, op Kind, lags func(*member) bool) error {
	nodes, members := map[string]string{}, map[string]*member{}
	for _, h := range r.hosts {
		for _, m := range h.members {
			if m.App == app.Name && !m.going && lags(m) {
				nodes[m.key()], members[m.key()] = h.ID, m
			}
		}
	}
	_, actions, err := from.Transition(op, nodes)
	for _, a := range actions {
		r.inPlace = append(r.inPlace, members[a.Instance].action(a.Kind, a.Reason))
	}
	return err
}

func (r *round) reconcile(app App) {
	r.rebalance()
	var groups []*group
	for _, g := range r.groups {
		if g.app == app.Name {
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.function, b.function) })
	for _, g := range groups {
		switch {
		case g.fn == nil && !g.has(StateMigrating):
			r.killAll(g.live(), "the function was removed from the app")
		case g.busy():
		case g.fn.Stateful:
			r.planStateful(g)
		default:
			r.planStateless(g)
		}
		if g.canary != nil && !g.canary.busy() {
			r.planStateless(g.canary)
		}
	}
	r.placeRequests()
}

func (m *member) action(kind Kind, reason string) Action {
	return Action{Kind: kind, Function: m.Function, Instance: m.ID, Node: m.host.ID, Revision: m.Revision, Reason: reason}
}

func (r *round) kill(m *member, reason string) {
	m.going = true
	m.host.releasing += m.memory
	r.current[m.key()] = m.host.ID
	r.details[m.key()] = m.action(Kill, reason)
}

func (r *round) killAll(members []*member, reason string) {
	for _, m := range members {
		r.kill(m, reason)
	}
}

func (r *round) sleep(m *member, reason string) {
	m.asleep = true
	m.host.releasing += m.memory
	r.inPlace = append(r.inPlace, m.action(Sleep, reason))
}

func (r *round) wake(m *member) {
	m.host.free -= m.group.fn.Memory
	takeGPU(m.host.gpus, m.group.fn.GPUMemory)
	r.inPlace = append(r.inPlace, m.action(Wake, "the function is wanted warm"))
}

func (r *round) run(f *Function, on *host, cold bool, reason string) {
	key := fmt.Sprint("new ", len(r.desired))
	r.desired[key] = on.ID
	r.details[key] = Action{Function: f.Name, Revision: f.Revision, Cold: cold, Reason: reason}
}

func (r *round) migrate(m *member, to *host, reason string) {
	a := m.action(Migrate, reason)
	a.To, a.Revision = to.ID, m.group.fn.Revision
	if to == m.host {
		r.inPlace = append(r.inPlace, a)
		return
	}
	r.current[m.key()], r.desired[m.key()], r.details[m.key()] = m.host.ID, to.ID, a
}

func (r *round) hold(g *group, count int, reason string) {
	r.pending = append(r.pending, Pending{Function: g.function, Count: count, Reason: reason})
}

func (r *round) wait(g *group, count int, on *host) {
	r.pending = append(r.pending, Pending{
		Function: g.function, Count: count, Transient: true,
		Reason: fmt.Sprintf("waiting for an instance on %v to stop", on),
	})
}

func (r *round) result() Result {
	actions := r.inPlace
	for _, change := range diff(r.current, r.desired) {
		a := r.details[change.Instance]
		a.Kind, a.Node, a.To = change.Kind, change.Node, change.To
		actions = append(actions, a)
	}
	sortActions(actions)
	slices.SortStableFunc(r.pending, func(a, b Pending) int { return cmp.Compare(a.Function, b.Function) })
	return Result{Actions: actions, Pending: r.pending}
}
