package callsim

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// node is one life of a machine. Adding a killed machine again makes a new one.
type node struct {
	workload.Node
	id      string
	index   int
	alive   bool
	entered int

	instances []instance // by function
	cpu       processor
	due       []*scheduler.Function

	sched     *scheduler.Scheduler
	policy    scheduler.Policy
	plugin    *pluginclient.Client
	functions []*scheduler.Function
	peers     []*scheduler.Peer // by index; nil for a node that it does not know
	held      []*call           // running or queued here
}

func (w *world) build() {
	for i, spec := range w.Workload.Nodes {
		n := &node{id: fmt.Sprintf("sim-%d", i), index: i, Node: spec}
		w.nodes = append(w.nodes, n)
		if !spec.Absent && w.err == nil {
			w.fail(w.boot(n))
		}
	}
	for _, n := range w.nodes {
		w.meetAll(n)
	}
}

func (w *world) boot(n *node) (err error) {
	if n.policy, err = w.Setting.policy(); err != nil {
		return err
	}
	types := make([]scheduler.TaskType, len(w.Workload.Types))
	for i, t := range w.Workload.Types {
		types[i] = scheduler.TaskType{Name: t.Name, Weight: t.Weight, RejectLate: t.RejectLate}
	}
	n.sched, err = scheduler.New(scheduler.Config{
		ID: n.id, Slots: n.Slots, Queue: w.Setting.Queue, MaxTries: w.Setting.MaxTries,
		Types: types, Policy: n.policy, Rand: rand.New(rand.NewPCG(w.rng.Uint64(), w.rng.Uint64())),
	})
	if err != nil {
		return err
	}
	n.sched.SetCores(float64(n.Cores))
	n.instances = make([]instance, len(w.Workload.Functions))
	for _, name := range w.Workload.Functions {
		f := n.sched.NewFunction(name)
		f.SetServed(true)
		n.functions = append(n.functions, f)
	}
	n.peers, n.alive = make([]*scheduler.Peer, len(w.Workload.Nodes)), true
	if w.Plugin != nil {
		if n.plugin, err = w.Plugin(n.id, types); err != nil {
			return err
		}
	}
	return w.restore(n)
}

func (w *world) meetAll(n *node) {
	// Each node lists its peers from its own successor on. With one common order,
	// policies that break ties by position would all pick the same peer.
	for i := 1; n.alive && i < len(w.nodes); i++ {
		if other := w.nodes[(n.index+i)%len(w.nodes)]; other.alive {
			n.meet(other)
		}
	}
}

func (n *node) meet(other *node) {
	if n.peers[other.index] != nil {
		return
	}
	p := scheduler.NewPeer(other.id)
	p.Owner, n.peers[other.index] = other, p
	for _, f := range n.functions {
		f.AddPeer(p)
	}
}

func (n *node) forget(other *node) {
	if p := n.peers[other.index]; p != nil {
		for _, f := range n.functions {
			f.RemovePeer(p)
		}
		n.peers[other.index] = nil
	}
}

func (w *world) change(e workload.Event) {
	n := w.nodes[e.Node]
	switch e.Kind {
	case workload.SetSpeed:
		n.Speed = e.Speed
	case workload.Kill:
		w.kill(n)
		w.at(w.now+deathDelay, event{kind: gossipSpreads, node: n})
	case workload.Add:
		n = &node{id: n.id, index: n.index, Node: n.Node}
		w.nodes[e.Node] = n
		w.fail(w.boot(n))
		w.meetAll(n)
		w.at(w.now+joinDelay, event{kind: gossipSpreads, node: n})
	}
}

// kill fails the calls that the node holds. Those that entered there and are
// now elsewhere fail when their reply finds it gone.
func (w *world) kill(n *node) {
	n.alive = false
	w.fail(n.disconnect())
	for _, c := range n.held {
		c.epoch++
		if c.at = nil; c.entry == n {
			w.end(c, report.Failed)
		} else {
			w.reply(n, c, scheduler.Broken)
		}
	}
	n.held = nil
}

// spread tells every node whether the machine is up.
func (w *world) spread(n *node) {
	n = w.nodes[n.index]
	for _, other := range w.nodes {
		switch {
		case !other.alive || other == n:
		case n.alive:
			other.meet(n)
		default:
			other.forget(n)
		}
	}
}

func (n *node) letGo(c *call) {
	i := slices.Index(n.held, c)
	n.held, c.at = slices.Delete(n.held, i, i+1), nil
}
