package apps

import (
	"context"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const statusTimeout = 2 * time.Second

// view is what every live node said of itself at about one moment.
type view struct {
	began time.Time
	nodes []nodeView
	// complete is set if no node that this one knows of was missing.
	complete bool
	// instances are keyed by app and function.
	instances map[[2]string][]placed
}

// nodeView has a status or an error.
type nodeView struct {
	discovery.Member
	status *hostv1.StatusResponse
	err    error
}

type placed struct {
	*hostv1.Instance
	node *nodeView
}

func (p placed) is(states ...placement.State) bool {
	return slices.Contains(states, placement.State(p.GetState()))
}

func (s *Service) assess(ctx context.Context) *view { return s.assessWithin(ctx, statusTimeout) }

func (s *Service) assessWithin(ctx context.Context, timeout time.Duration) *view {
	// Complete is asked before the members are, so that it is true of them.
	v := &view{began: time.Now(), complete: s.Peers.Complete(), instances: map[[2]string][]placed{}}
	for _, a := range peers.AskEach(ctx, s.Peers, s.Peers.Members(), timeout, func(ctx context.Context, node peers.Node) (*hostv1.StatusResponse, error) {
		return hostv1.NewHostServiceClient(node).Status(ctx, &hostv1.StatusRequest{})
	}) {
		v.nodes = append(v.nodes, nodeView{a.Member, a.Value, a.Err})
	}
	for i := range v.nodes {
		for _, instance := range v.nodes[i].status.GetInstances() {
			key := [2]string{instance.GetApp(), instance.GetFunction()}
			v.instances[key] = append(v.instances[key], placed{instance, &v.nodes[i]})
		}
	}
	return v
}

func (v *view) of(app, function string) []placed { return v.instances[[2]string{app, function}] }

func (v *view) hasInstancesOf(app string) bool {
	for key := range v.instances {
		if key[0] == app {
			return true
		}
	}
	return false
}

// lagLimit is how long a node that lacks a change keeps an app from being settled.
// One that cannot store it, as on a full disk, must not hold up every deploy.
const lagLimit = 10 * time.Second

// spreading reports whether a node is still about to hear of the app's version. Until
// then it answers calls by the last one.
func (v *view) spreading(a *app) bool {
	return v.began.Sub(a.learned) < lagLimit && slices.ContainsFunc(v.nodes, func(n nodeView) bool {
		return n.err == nil && n.status.GetVersions()[a.name] < a.stamp.Time
	})
}

func (v *view) nameOf(id string) string {
	if at := slices.IndexFunc(v.nodes, func(n nodeView) bool { return n.ID == id }); at >= 0 {
		return v.nodes[at].Name
	}
	return id
}

// forPlacement lists the nodes that answered.
func (v *view) forPlacement(g *goals) (nodes []placement.Node) {
	for _, n := range v.nodes {
		if n.err != nil {
			continue
		}
		s := n.status
		node := placement.Node{
			ID: n.ID, Name: n.Name, Arch: s.GetArch(), Labels: s.GetLabels(), Docker: s.GetDocker(), NoCommands: s.GetNoCommands(),
			Cordoned: s.GetLeaving() || g.drained[n.ID], Free: s.GetFreeBytes(), LowWater: s.GetLowWaterBytes(),
			Cores: s.GetCores(), IdleCores: s.GetIdleCores(),
		}
		for _, d := range s.GetGpus() {
			if d.GetFault() == "" {
				node.GPUs = append(node.GPUs, placement.GPU{ID: d.GetId(), Free: d.GetFreeBytes(), Utilisation: d.GetUtilisation()})
			}
		}
		for _, i := range s.GetInstances() {
			node.Instances = append(node.Instances, placement.Instance{
				ID: i.GetId(), App: i.GetApp(), Function: i.GetFunction(), Revision: i.GetRevision(), State: placement.State(i.GetState()),
				Memory: i.GetChargedBytes(), InFlight: int(i.GetInFlight()), Age: time.Duration(i.GetAgeNs()),
				Epoch: i.GetEpoch(), GPU: i.GetGpu(), GPUMemory: i.GetGpuBytes(),
			})
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// goalOf describes the app to the planner. Functions that can run nowhere are
// left out, and returned as pending.
func (g *goals) goalOf(a *app, wanted func(*manifest.Function) int) (goal placement.App, stuck []placement.Pending) {
	goal = placement.App{Name: a.name, Status: a.Status}
	for i := range a.Spec.Functions {
		f := &a.Spec.Functions[i]
		replicas := wanted(f)
		if reason := g.obstacle(a, f); reason != "" {
			stuck = append(stuck, placement.Pending{Function: f.Name, Count: max(replicas, 1), Reason: reason})
			continue
		}
		goal.Functions = append(goal.Functions, placement.Function{
			Name: f.Name, Revision: g.revisionOf(a, f), Memory: f.Memory, Replicas: replicas, Cold: replicas == 0,
			Archs: f.Architectures(), Labels: f.Constraints, Docker: f.Image != "", Command: f.Image == "" && f.URL == "", Stateful: f.Stateful,
			GPUMemory: f.GPU.Memory, GPUOptional: f.GPU.Beside(),
		})
	}
	return goal, stuck
}

// others describes all apps, for choosing what leaves a node that is short of memory.
func (g *goals) others() (all []placement.App) {
	for _, a := range g.apps {
		goal, _ := g.goalOf(a, func(*manifest.Function) int { return 1 })
		all = append(all, goal)
	}
	return all
}

// firstGuess is the replicas to want with no record of demand: as many as there
// are. A revision that has never run gets one, to prove that it starts.
func (g *goals) firstGuess(a *app, f *manifest.Function, v *view) int {
	warm, proven := map[string]bool{}, false
	for _, p := range v.of(a.name, f.Name) {
		proven = proven || p.GetRevision() == g.revisionOf(a, f)
		if !p.is(placement.StateCold, placement.StateStopping) {
			warm[p.node.ID] = true
		}
	}
	guess := len(warm)
	if !proven {
		guess = max(guess, 1)
	}
	return min(max(guess, f.Replicas.Min), f.Replicas.Max)
}
