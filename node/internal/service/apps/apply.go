package apps

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	actionTimeout = 30 * time.Second
	// migrationTimeout allows for pulling an image. The source bounds the time for
	// which calls are held.
	migrationTimeout = 10 * time.Minute
	maxActing        = 16
)

// setbackWait is how long a function whose action failed waits for the next. Each
// failed migration holds its calls for a moment.
var setbackWait = backoff.Policy{Min: 500 * time.Millisecond, Max: time.Minute}

// setback is a function's latest failed action.
type setback struct {
	action placement.Action
	reason string
	// transient is set when the view was merely out of date.
	transient bool
	version   int64
	delay     time.Duration
	until     time.Time
}

// covers reports whether the action is another try at what failed. Anything else,
// such as replacing the instance of a dead node, need not wait.
func (s *setback) covers(a placement.Action) bool {
	return a.Function == s.action.Function && a.Kind == s.action.Kind && a.Revision == s.action.Revision
}

// due leaves out the actions that must wait. A change to the app, or there being
// nothing left to try, ends the wait. Locked.
func (t *tended) due(actions []placement.Action, a *app, v *view) []placement.Action {
	maps.DeleteFunc(t.setbacks, func(name string, s *setback) bool {
		// Nothing is planned while a failed migration is being cleared away.
		clearing := slices.ContainsFunc(v.of(a.name, name), func(p placed) bool { return p.is(placement.StateStopping, placement.StateMigrating) })
		return s.version != a.stamp.Time || !clearing && !slices.ContainsFunc(actions, s.covers)
	})
	return slices.DeleteFunc(slices.Clone(actions), func(action placement.Action) bool {
		s := t.setbacks[action.Function]
		return s != nil && s.covers(action) && time.Now().Before(s.until)
	})
}

// apply takes the actions, those of one kind side by side, and the kinds in order.
func (o *owner) apply(g *goals, a *app, t *tended, actions []placement.Action) {
	defer o.release(t)
	for len(actions) > 0 && o.alive.Err() == nil {
		end := slices.IndexFunc(actions, func(next placement.Action) bool { return next.Kind != actions[0].Kind })
		if end < 0 {
			end = len(actions)
		}
		sideBySide(actions[:end], func(_ int, action placement.Action) {
			if _, err := o.take(o.alive, g, a, action); err != nil {
				o.setBack(t, a, action, err)
			}
		})
		actions = actions[end:]
	}
}

func (o *owner) release(t *tended) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t.busy, t.idleSince = false, time.Now()
	o.nudged.Raise()
}

func (o *owner) setBack(t *tended, a *app, action placement.Action, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := &setback{action: action, reason: o.failure(action, err), version: a.stamp.Time, delay: setbackWait.Min}
	switch status.Code(err) {
	case codes.NotFound, codes.AlreadyExists, codes.ResourceExhausted, codes.Unavailable, codes.Unknown:
		s.transient = true
	}
	if last := t.setbacks[action.Function]; last != nil && last.covers(action) && !s.transient {
		s.delay = setbackWait.Next(last.delay)
	}
	s.until, t.setbacks[action.Function] = time.Now().Add(s.delay), s
}

func (o *owner) failure(action placement.Action, err error) string {
	return fmt.Sprintf("cannot %s %s: %s", action.Kind, o.where(action), status.Convert(err).Message())
}

func (o *owner) where(action placement.Action) string {
	if action.Kind == placement.Migrate {
		return fmt.Sprintf("from %s to %s", o.nameOf(action.Node), o.nameOf(action.To))
	}
	return "on " + o.nameOf(action.Node)
}

// take asks a node to carry out one action, and records the event. Only a
// migration has a result.
func (o *owner) take(ctx context.Context, g *goals, a *app, action placement.Action) (*hostv1.MigrateResponse, error) {
	timeout := actionTimeout
	var run *hostv1.RunRequest
	if action.Kind == placement.Run || action.Kind == placement.Migrate {
		run, timeout = g.runRequest(a.at(action.Function, action.Revision)), migrationTimeout
		run.Id, run.Cold = strings.ToLower(rand.Text()[:12]), action.Cold
	}
	migration, err := peers.Ask(ctx, o.Peers, action.Node, timeout, func(ctx context.Context, node peers.Node) (_ *hostv1.MigrateResponse, err error) {
		host := hostv1.NewHostServiceClient(node)
		switch action.Kind {
		case placement.Migrate:
			return host.Migrate(ctx, &hostv1.MigrateRequest{Id: action.Instance, ToNodeId: action.To, Successor: run})
		case placement.Run:
			ctx, cancel := context.WithTimeout(ctx, actionTimeout)
			defer cancel()
			_, err = host.Run(ctx, run)
		default:
			_, err = host.Act(ctx, &hostv1.ActRequest{Id: action.Instance, Action: string(action.Kind)})
		}
		return nil, err
	})
	journal, stored := o.Journal, g.apps[a.name] // In a, stateful functions may have been advanced.
	if stored.roleOf(action.Function) != unchanged && run.GetRevision() == stored.next.hashes[action.Function] {
		journal = journal.By(a.Trial.By).Because("revision %d is on trial", a.Trial.Number)
	}
	if err != nil {
		journal.Record(a.name, action.Function, "error", "%s", withoutOutput(o.failure(action, err)))
	} else {
		journal.Record(a.name, action.Function, string(action.Kind), "%s: %s", o.where(action), stored.numbered(action.Function, action.Reason))
	}
	return migration, err
}

// numbered puts the numbers of revisions in place of the hashes by which placement knows them.
func (a *app) numbered(function, reason string) string {
	var names []string
	for _, r := range a.kept() {
		names = append(names, strconv.Quote(r.hashes()[function]), strconv.Itoa(r.Number))
	}
	if a.TakenBack != nil {
		names = append(names, strconv.Quote(a.Withdrawn[function]), strconv.Itoa(a.TakenBack.Revision))
	}
	return strings.NewReplacer(names...).Replace(reason)
}
