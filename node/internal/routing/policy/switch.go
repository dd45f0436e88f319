// Package policy holds what decides a node's calls: the policy, any plug-in and shadow,
// and the task types that they are told of. It changes them while calls go on, and
// keeps what each policy has learned in the data directory.
//
// Policies decide under the dispatcher's lock. A [Switch] takes that only to swap or
// copy, and dials, encodes and writes outside it.
package policy

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Options are what New needs.
type Options struct {
	Node config.Node
	Dir  *datadir.Dir
	// Scheduler is given each policy and each new task type, under Lock. Declared is
	// then told all the types, under the same hold of it.
	Scheduler *scheduler.Scheduler
	Lock      sync.Locker
	Declared  func([]scheduler.TaskType)
	// Verdicts counts how the shadow fares.
	Verdicts *prometheus.CounterVec
	Log      *zap.Logger
}

// Switch is safe for concurrent use.
type Switch struct {
	o Options
	// changing serialises changes and saves, which do I/O. It is taken before the
	// dispatcher's lock. The rest is replaced under both, so either is enough to read it.
	changing sync.Mutex
	routing  routing
	// types only grows. Those configured come first.
	types []scheduler.TaskType
}

// New puts the configured routing in force, with what its policy had learned.
func New(o Options) (*Switch, error) {
	s, c := &Switch{o: o, types: Configured(o.Node)}, &o.Node
	return s, s.Change(adminapi.RoutingChange{Policy: &c.Policy, Options: c.PolicyOptions, Learner: &c.Learner, Shadow: &c.Shadow})
}

// Close ends the links to plug-ins.
func (s *Switch) Close() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.routing.closeExcept(new(routing))
}

// Plugin returns the plug-in, or nil. It needs the dispatcher's lock.
func (s *Switch) Plugin() *pluginclient.Client { return s.routing.learner }

// routing is what makes the decisions.
type routing struct {
	adminapi.Routing
	policy  scheduler.Policy
	learner *pluginclient.Client // nil without a plug-in
	shadow  *shadow              // nil without one
	adopted Adoption             // zero unless the policy came by Adopt
}

// Adoption is a policy that a dialect has chosen.
type Adoption struct {
	Policy  string
	Options map[string]string
	// Built, if set, is the policy itself. Its owner keeps what it learns, and is
	// asked to by Save, and to replace it by Import, under no lock that a call takes.
	Built  scheduler.Policy
	Save   func()
	Import func(state []byte) error
	// Tag is the dialect's, for [Switch.Adopted].
	Tag any
}

// closeExcept closes the links that the other routing, if any, does not share.
func (r *routing) closeExcept(other *routing) {
	// Only a lossless client's Close can fail.
	if r.learner != nil && r.learner != other.learner {
		_ = r.learner.Close()
	}
	if r.shadow != nil && r.shadow != other.shadow && r.shadow.client != nil {
		_ = r.shadow.client.Close()
	}
}

// Change takes effect from the next decision, and lasts until the node
// stops. After an error nothing has changed.
func (s *Switch) Change(change adminapi.RoutingChange) error {
	return s.change(change, Adoption{})
}

// Adopt is Change for a dialect. It switches any plug-in off.
func (s *Switch) Adopt(a Adoption) error {
	return s.change(adminapi.RoutingChange{Policy: &a.Policy, Options: a.Options, Learner: new("")}, a)
}

// Adopted returns the tag of the policy that decides, or nil if that has not
// come by Adopt. It also names the policy, and any plug-in.
func (s *Switch) Adopted() (tag any, r adminapi.Routing) {
	now := s.current()
	if now.learner != nil {
		return nil, now.Routing
	}
	return now.adopted.Tag, now.Routing
}

// current is for use under no lock: a plug-in that hangs must hold up neither saving
// nor the change that switches it off.
func (s *Switch) current() routing {
	s.o.Lock.Lock()
	defer s.o.Lock.Unlock()
	return s.routing
}

// Exclusively runs work while no policy is deciding or learning. The work must be
// brief, and not use the dispatcher.
func (s *Switch) Exclusively(work func()) {
	s.o.Lock.Lock()
	defer s.o.Lock.Unlock()
	work()
}

func (s *Switch) change(change adminapi.RoutingChange, adopted Adoption) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	old := s.routing
	next := old
	if err := s.prepare(&next, change, adopted); err != nil {
		next.closeExcept(&old)
		return err
	}
	s.o.Lock.Lock()
	if s.routing = next; change.Policy != nil || change.Options != nil {
		s.o.Scheduler.SetPolicy(next.policy)
	}
	s.o.Lock.Unlock()
	old.closeExcept(&next)
	if old.policy != nil {
		s.o.Log.Info("the routing changed", zap.String("policy", next.Policy), zap.String("learner", next.Learner), zap.String("shadow", next.Shadow))
	}
	return nil
}

func (s *Switch) prepare(r *routing, change adminapi.RoutingChange, adopted Adoption) (err error) {
	if change.Policy != nil || change.Options != nil {
		// Saving first lets a policy that is chosen again go on where it left off.
		s.savePolicy()
		if r.Options = maps.Clone(change.Options); change.Policy != nil {
			r.Policy = *change.Policy
		}
		if r.adopted, r.policy = adopted, adopted.Built; r.policy == nil {
			if r.policy, err = learner.New(r.Policy, r.Options); err != nil {
				return err
			}
			if err = s.restorePolicy(r.Policy, r.policy); err != nil {
				return err
			}
		}
	}
	if change.Learner != nil && *change.Learner != r.Learner {
		if r.Learner, r.learner = *change.Learner, nil; r.Learner != "" {
			if r.learner, err = s.dialPlugin(r.Learner, false, s.types); err != nil {
				return err
			}
		}
	}
	if change.Shadow != nil {
		if r.Shadow, r.shadow = *change.Shadow, nil; r.Shadow != "" {
			r.shadow, err = s.newShadow(r.Shadow, s.types)
		}
	}
	return err
}

func (s *Switch) dialPlugin(address string, shadow bool, types []scheduler.TaskType) (*pluginclient.Client, error) {
	return pluginclient.Dial(pluginclient.Config{
		Address: address, TokenFile: s.o.Node.LearnerTokenFile, CAFile: s.o.Node.LearnerCAFile,
		NodeID: s.o.Dir.NodeID(), NodeName: s.o.Node.Name, Types: types, Shadow: shadow,
		Timeout: s.o.Node.LearnerTimeout, Log: s.o.Log,
	})
}

// Status describes what makes the decisions, and how it fares.
func (s *Switch) Status() adminapi.RoutingStatus {
	r := s.current()
	status := adminapi.RoutingStatus{Routing: r.Routing, LearnerLink: describeLink(r.learner)}
	if status.Options == nil {
		status.Options = map[string]string{}
	}
	if r.shadow != nil {
		status.ShadowLink, status.ShadowScore = describeLink(r.shadow.client), r.shadow.report()
	}
	return status
}

func describeLink(client *pluginclient.Client) *adminapi.Link {
	if client == nil {
		return nil
	}
	s := client.Status()
	return &adminapi.Link{Connected: s.Connected, Slow: s.Slow, Name: s.Name, LastError: s.LastError}
}
