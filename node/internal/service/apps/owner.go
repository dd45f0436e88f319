package apps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	// A node that does not answer, but that gossip has not given up on, counts as
	// gone after this long. Until then the apps that it may hold are left alone.
	silenceLimit = 15 * time.Second
	// After a restart the owner leaves old apps alone until it has found its peers,
	// for this long at most. Alone, it would start again what they are still running.
	rejoinGrace = 4 * time.Second
	// lookAgain is the interval of rounds while something is unfinished or scales,
	// in a small cluster. Each node adds perNode, since a round asks them all.
	lookAgain, perNode = time.Second, 10 * time.Millisecond
)

// owner places the apps that rendezvous hashing gives this node, and serves
// OwnerService.
type owner struct {
	hostv1.UnimplementedOwnerServiceServer
	*Service
	nudged periodic.Signal

	mu     sync.Mutex
	apps   map[string]*tended
	heard  map[string]*lastHeard // by node ID
	roster map[string]bool       // whether each member drains
	// inherited holds the versions that the node started with, until rejoined.
	inherited map[string]int64
	rejoined  time.Time
}

// tended is the owner's memory of one app. Losing it costs only some patience.
type tended struct {
	// busy is set while actions are under way. A view from before idleSince does
	// not show their results.
	busy      bool
	idleSince time.Time
	scalers   map[string]*scaler
	setbacks  map[string]*setback // by function
	// pending is what was last recorded as an event, by function.
	pending     map[string]string
	trial       *trialState
	crashOutput crashOutput
	// secretDueSince is since when it has been due a release for a secret's sake, if it is.
	secretDueSince time.Time
}

type lastHeard struct {
	// silentSince is zero while the node answers. apps is nil if it never has.
	silentSince time.Time
	apps        map[string]bool
}

func newOwner(s *Service) *owner {
	return &owner{
		Service: s, nudged: make(periodic.Signal, 1), apps: map[string]*tended{}, heard: map[string]*lastHeard{},
		roster: map[string]bool{}, inherited: s.goals.Load().versions,
	}
}

// PeerChanged takes a member that has joined or changed.
func (s *Service) PeerChanged(m discovery.Member) {
	o := s.owner
	o.mu.Lock()
	defer o.mu.Unlock()
	if draining, known := o.roster[m.ID]; !known || draining != m.Draining {
		o.roster[m.ID] = m.Draining
		o.nudged.Raise()
		// A restart that is quicker than gossip shows in nobody's list of members, so
		// the owners must be told that this node's instances are gone.
		if !known && time.Now().Before(o.rejoined) {
			for app := range o.inherited {
				o.Changed(app)
			}
		}
	}
}

// PeerLeft takes a member that is gone.
func (s *Service) PeerLeft(m discovery.Member) {
	s.restock.Raise()
	o, members := s.owner, s.Peers.Members()
	o.mu.Lock()
	defer o.mu.Unlock()
	for app := range cmp.Or(o.heard[m.ID], new(lastHeard)).apps {
		if !m.Draining && ownerAmong(members, app) == s.NodeID {
			s.Journal.Because("node %s has gone", m.Name).Record(app, "", "lost", "its instances on %s are lost", m.Name)
		}
	}
	delete(o.roster, m.ID)
	delete(o.heard, m.ID)
	o.nudged.Raise()
}

// ownerAmong returns the ID of the node that places the app. One that is shutting
// down gives its apps up, unless all are.
func ownerAmong(members []discovery.Member, app string) string {
	var staying, all []string
	for _, m := range members {
		if all = append(all, m.ID); !m.Draining {
			staying = append(staying, m.ID)
		}
	}
	if len(staying) == 0 {
		staying = all
	}
	return placement.Owner(app, staying)
}

// Nudge implements OwnerService.
func (o *owner) Nudge(context.Context, *hostv1.NudgeRequest) (*hostv1.NudgeResponse, error) {
	o.nudged.Raise()
	return &hostv1.NudgeResponse{}, nil
}

// Changed implements host.Cluster.
func (s *Service) Changed(app string) {
	s.changedMu.Lock()
	defer s.changedMu.Unlock()
	s.changedApps[app] = true
	s.changed.Raise()
}

func (s *Service) nudgeOwners() {
	s.changedMu.Lock()
	changed := s.changedApps
	s.changedApps = map[string]bool{}
	s.changedMu.Unlock()
	owners, _ := s.ownersOf(slices.Collect(maps.Keys(changed)))
	// An owner that does not hear finds out at its next periodic round.
	peers.AskEach(s.alive, s.Peers, owners, statusTimeout, func(ctx context.Context, node peers.Node) (any, error) {
		return hostv1.NewOwnerServiceClient(node).Nudge(ctx, &hostv1.NudgeRequest{})
	})
}

// ownersOf returns the nodes that place these apps, and the apps of each by its ID.
func (s *Service) ownersOf(apps []string) ([]discovery.Member, map[string][]string) {
	members, owned := s.Peers.Members(), map[string][]string{}
	for _, app := range apps {
		id := ownerAmong(members, app)
		owned[id] = append(owned[id], app)
	}
	return slices.DeleteFunc(members, func(m discovery.Member) bool { return owned[m.ID] == nil }), owned
}

// settleTime lets a burst of changes add up to one round, and keeps the round
// from competing with the cold start that caused it.
const settleTime = 15 * time.Millisecond

// expectPeers starts the grace after a restart.
func (o *owner) expectPeers() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.rejoined = time.Now().Add(rejoinGrace)
	clear(o.roster) // Those met so far have yet to be told of the restart.
}

func (o *owner) run() {
	for {
		start := time.Now()
		next := o.Config.PlacementInterval
		if unfinished, nodes := o.round(); unfinished {
			next = min(next, lookAgain+time.Duration(nodes)*perNode)
		}
		rest := min(time.Since(start), lookAgain)
		select {
		case <-o.nudged:
			time.Sleep(max(settleTime, rest))
		case <-time.After(next):
		case <-o.alive.Done():
			return
		}
	}
}

// round takes one step for each app that this node owns, and reports whether
// any needs another soon.
func (o *owner) round() (unfinished bool, nodes int) {
	members := o.Peers.Members()
	owned := func() []string {
		return slices.DeleteFunc(o.goals.Load().names(), func(app string) bool { return ownerAmong(members, app) != o.NodeID })
	}
	v := new(view)
	if len(owned()) > 0 {
		v = o.assess(o.alive)
	}
	names, g := owned(), o.goals.Load()

	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.apps, func(name string, t *tended) bool { return !t.busy && !slices.Contains(names, name) })
	if o.listen(v); v.nodes == nil || o.alive.Err() != nil {
		return len(names) > 0, len(members)
	}
	cluster, others := v.forPlacement(g), g.others()
	for _, name := range names {
		if a := g.apps[name]; a != nil {
			unfinished = o.tend(g, a, v, cluster, others) || unfinished
		}
	}
	return unfinished, len(members)
}

// listen notes who answered, and with which apps. It forgets the nodes that were
// not asked, since what they last said grows old. Locked.
func (o *owner) listen(v *view) {
	before := o.heard
	o.heard = make(map[string]*lastHeard, len(v.nodes))
	for _, n := range v.nodes {
		h := cmp.Or(before[n.ID], new(lastHeard))
		o.heard[n.ID] = h
		if n.err == nil {
			*h = lastHeard{apps: map[string]bool{}}
			for _, i := range n.status.GetInstances() {
				h.apps[i.GetApp()] = true
			}
		} else if h.silentSince.IsZero() {
			h.silentSince = v.began
		}
	}
}

// waiting says why the app must be left alone for now, if it must. Locked.
func (o *owner) waiting(a *app, v *view) string {
	if !v.complete && time.Now().Before(o.rejoined) && o.inherited[a.name] == a.stamp.Time {
		return "its owner has just started, and is looking for its peers"
	}
	if o.goals.Load().awaitsSecret(a) {
		return "its owner has yet to hear of a secret's new value"
	}
	// A state may have moved to a node since it last answered, and a second
	// instance would fork it.
	stateful := slices.ContainsFunc(a.Spec.Functions, func(f manifest.Function) bool { return f.Stateful })
	for _, n := range v.nodes {
		h := cmp.Or(o.heard[n.ID], new(lastHeard))
		switch {
		case n.status.GetVersions()[a.name] > a.stamp.Time:
			o.Catalogue.Sync(n.ID)
			return fmt.Sprintf("node %s has a newer version of the app", n.Name)
		case n.err != nil && (h.silentSince.IsZero() || time.Since(h.silentSince) < silenceLimit) && (stateful || h.apps == nil || h.apps[a.name]):
			return fmt.Sprintf("node %s does not answer, and may have instances of it", n.Name)
		}
	}
	return ""
}

// tended returns the owner's memory of an app. Locked.
func (o *owner) tended(name string) *tended {
	if o.apps[name] == nil {
		o.apps[name] = &tended{scalers: map[string]*scaler{}, setbacks: map[string]*setback{}}
	}
	return o.apps[name]
}

// tend plans one step for the app and starts it. Locked.
func (o *owner) tend(g *goals, a *app, v *view, cluster []placement.Node, others []placement.App) (unfinished bool) {
	t := o.tended(a.name)
	if t.busy || v.began.Before(t.idleSince) || o.waiting(a, v) != "" {
		return true
	}
	if unfinished = o.renew(g, a, t, v) || a.Trial != nil && a.Status == placement.Running; !t.busy {
		o.evaluateTrial(g, a, t, v, cluster)
	}
	if t.busy {
		return true
	}
	a = t.trial.staged(a)
	maps.DeleteFunc(t.scalers, func(name string, _ *scaler) bool { return a.hashes[name] == "" })
	goal, stuck := g.goalOf(a, func(f *manifest.Function) int {
		unfinished = unfinished || f.Replicas.Min < f.Replicas.Max && a.Status == placement.Running
		return t.scale(g, a, f, v)
	})
	t.trial.amend(a, &goal)
	o.recordScaling(a.name, t)
	result, err := placement.Plan(goal, others, cluster)
	if err != nil {
		o.Log.Error("cannot plan an app", zap.String("app", a.name), zap.Error(err))
		return false
	}
	o.recordPending(a.name, t, append(stuck, result.Pending...))
	if actions := t.due(result.Actions, a, v); len(actions) > 0 {
		t.busy = true
		o.alive.Go(func() { o.apply(g, a, t, actions) })
	}
	// Room that another app gives up is announced only to that app's owner.
	return unfinished || len(result.Actions) > 0 || len(result.Pending) > 0
}

// recordPending makes an event of each function that has newly got stuck. Locked.
func (o *owner) recordPending(app string, t *tended, pending []placement.Pending) {
	now := map[string]string{}
	for _, p := range pending {
		if p.Transient {
			continue
		}
		if now[p.Function] = p.Reason; t.pending[p.Function] == "" {
			o.Journal.Record(app, p.Function, "pending", "%s", p.Reason)
		}
	}
	t.pending = now
}
