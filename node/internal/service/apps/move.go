package apps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	// turnTimeout is how long a move waits for the app's other actions.
	turnTimeout  = time.Minute
	pollInterval = 20 * time.Millisecond
)

// Migrate has the app's owner move one instance, and waits for that.
func (s *Service) Migrate(ctx context.Context, m adminapi.Migration) (adminapi.Migrated, error) {
	f, err := s.function(ctx, m.Function)
	if err != nil {
		return adminapi.Migrated{}, err
	}
	request := &hostv1.MoveRequest{Function: m.Function}
	for id, name := range map[*string]string{&request.From: m.From, &request.To: m.To} {
		if name == "" {
			continue
		}
		member, err := s.member(name)
		if err != nil {
			return adminapi.Migrated{}, err
		}
		*id = member.ID
	}
	moved, err := peers.Ask(ctx, s.Peers, s.OwnerID(f.app.name), turnTimeout+migrationTimeout, func(ctx context.Context, node peers.Node) (*hostv1.MoveResponse, error) {
		return hostv1.NewOwnerServiceClient(node).Move(ctx, request)
	})
	if err != nil {
		return adminapi.Migrated{}, refusal("%s", status.Convert(err).Message())
	}
	m.From, m.To = s.nameOf(moved.GetFrom()), s.nameOf(moved.GetTo())
	return adminapi.Migrated{
		Migration: m, PauseMS: adminapi.MS(time.Duration(moved.GetMigration().GetPauseNs())), StateBytes: moved.GetMigration().GetStateBytes(),
	}, nil
}

// Move implements OwnerService.
func (o *owner) Move(ctx context.Context, r *hostv1.MoveRequest) (*hostv1.MoveResponse, error) {
	f, err := o.read().function(r.GetFunction())
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	t, err := o.takeTurn(ctx, f.app.name)
	if err != nil {
		return nil, err
	}
	defer o.release(t)
	g, v := o.goals.Load(), o.assess(ctx)
	var action placement.Action
	if f, err = g.function(r.GetFunction()); err == nil {
		action, err = chooseMove(g, f, v, r.GetFrom(), r.GetTo())
	}
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	moved := &hostv1.MoveResponse{From: action.Node, To: action.To}
	if f.spec.Stateful {
		moved.Migration, err = o.take(ctx, g, f.app, action)
	} else {
		err = o.replace(ctx, g, f, action, v.of(f.app.name, f.spec.Name))
	}
	if err != nil {
		return nil, status.Error(codes.Aborted, o.failure(action, err))
	}
	return moved, nil
}

// takeTurn keeps the rounds away from the app until release.
func (o *owner) takeTurn(ctx context.Context, app string) (*tended, error) {
	for limit := time.Now().Add(turnTimeout); ctx.Err() == nil && time.Now().Before(limit); time.Sleep(pollInterval) {
		o.mu.Lock()
		t := o.tended(app)
		free := !t.busy
		t.busy = true
		if o.mu.Unlock(); free {
			return t, nil
		}
	}
	return nil, status.Errorf(codes.Aborted, "app %s is busy with another change; try again", app)
}

// chooseMove checks an operator's wish, and fills in what it leaves open.
func chooseMove(g *goals, f function, v *view, from, to string) (placement.Action, error) {
	name := f.spec.Name
	all := slices.DeleteFunc(slices.Clone(v.of(f.app.name, name)), func(p placed) bool { return p.is(placement.StateStopping) })
	sources := slices.DeleteFunc(slices.Clone(all), func(p placed) bool { return from != "" && p.node.ID != from })
	// Placement would undo a move that left one node with none and another with several.
	taken := func(id string) bool {
		return id == sources[0].node.ID || len(sources) == 1 && slices.ContainsFunc(all, func(p placed) bool { return p.node.ID == id })
	}
	var err error
	switch {
	case f.app.Status != placement.Running:
		err = fmt.Errorf("app %s is %s", f.app.name, f.app.Status)
	case f.app.roleOf(name) != unchanged:
		err = fmt.Errorf("%s has a revision on trial; wait for that, promote it or roll it back first", name)
	case len(all) == 0:
		err = fmt.Errorf("%s has no instance", name)
	case len(sources) == 0:
		err = fmt.Errorf("%s has no instance on %s", name, v.nameOf(from))
	case slices.ContainsFunc(sources, func(p placed) bool { return p.node != sources[0].node }):
		err = fmt.Errorf("%s has %d instances; say which node's is to move, with --from", name, len(sources))
	case taken(to):
		err = fmt.Errorf("%s has an instance on %s already", name, v.nameOf(to))
	case !slices.ContainsFunc(v.nodes, func(n nodeView) bool { return n.err == nil && !taken(n.ID) && (to == "" || n.ID == to) }):
		err = errors.New("no such node answers that could take it")
	}
	if err != nil {
		return placement.Action{}, err
	}

	// The planner picks among the nodes that are left, or says why none will do.
	goal, _ := g.goalOf(f.app, func(*manifest.Function) int { return 1 })
	goal.Functions = slices.DeleteFunc(goal.Functions, func(other placement.Function) bool { return other.Name != name })
	targets := slices.DeleteFunc(v.forPlacement(g), func(n placement.Node) bool { return taken(n.ID) || to != "" && n.ID != to })
	vacant := slices.DeleteFunc(slices.Clone(targets), func(n placement.Node) bool {
		return slices.ContainsFunc(all, func(p placed) bool { return p.node.ID == n.ID })
	})
	if len(vacant) > 0 {
		targets = vacant
	}
	for i := range targets {
		targets[i].Instances = nil
	}
	result, err := placement.Plan(goal, nil, targets)
	switch {
	case err != nil:
		return placement.Action{}, err
	case len(result.Pending) > 0:
		return placement.Action{}, fmt.Errorf("%s cannot move: %s", name, result.Pending[0].Reason)
	case len(result.Actions) == 0:
		return placement.Action{}, fmt.Errorf("%s cannot move: %s", name, g.obstacle(f.app, f.spec))
	}
	return placement.Action{
		Kind: placement.Migrate, Function: name, Instance: sources[0].GetId(), Node: sources[0].node.ID, To: result.Actions[0].Node,
		Cold: sources[0].is(placement.StateCold), Reason: "an operator asked",
	}, nil
}

// replace moves a stateless instance: it starts another, and kills the first once
// that is ready. Whatever an error leaves behind, the next round removes.
func (o *owner) replace(ctx context.Context, g *goals, f function, move placement.Action, before []placed) error {
	run := placement.Action{Kind: placement.Run, Function: move.Function, Node: move.To, Cold: move.Cold, Reason: move.Reason}
	if _, err := o.take(ctx, g, f.app, run); err != nil {
		return err
	}
	for pause, up := pollInterval, false; !up; pause = min(pause+pause/4, lookAgain) {
		time.Sleep(pause)
		instances := o.assess(ctx).of(f.app.name, move.Function)
		at := slices.IndexFunc(instances, func(p placed) bool {
			known := slices.ContainsFunc(before, func(old placed) bool { return old.GetId() == p.GetId() })
			return p.node.ID == move.To && !known && !p.is(placement.StateStopping)
		})
		switch {
		case at < 0:
			return errors.New("the target no longer answers; the instance goes on where it was")
		case instances[at].is(placement.StateFailed):
			return fmt.Errorf("the new instance did not start: %s; the instance goes on where it was", instances[at].GetFailure())
		}
		up = instances[at].is(placement.StateReady, placement.StateCold)
	}
	move.Kind = placement.Kill
	_, err := o.take(ctx, g, f.app, move)
	return err
}
