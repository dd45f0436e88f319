package dispatch

import (
	"context"
	"maps"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// routing is what makes the decisions. It is replaced whole, under both
// Dispatcher.changing and Dispatcher.mu, so either is enough to read it.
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
	// asked to by Save, under no lock that a call takes.
	Built scheduler.Policy
	Save  func()
	// Tag is the dialect's, for [Dispatcher.Adopted].
	Tag any
}

// closeExcept closes the links that the other routing, if any, does not share.
func (r *routing) closeExcept(other *routing) {
	if other == nil {
		other = new(routing)
	}
	// Only a lossless client's Close can fail.
	if r.learner != nil && r.learner != other.learner {
		_ = r.learner.Close()
	}
	if r.shadow != nil && r.shadow != other.shadow && r.shadow.client != nil {
		_ = r.shadow.client.Close()
	}
}

// ChangeRouting takes effect from the next decision, and lasts until the node
// stops. After an error nothing has changed.
func (d *Dispatcher) ChangeRouting(change adminapi.RoutingChange) error {
	return d.changeRouting(change, Adoption{})
}

// Adopt is ChangeRouting for a dialect. It switches any plug-in off.
func (d *Dispatcher) Adopt(a Adoption) error {
	return d.changeRouting(adminapi.RoutingChange{Policy: &a.Policy, Options: a.Options, Learner: new("")}, a)
}

// Adopted returns the tag of the policy that decides, or nil if that has not
// come by Adopt. It also names the policy, and any plug-in.
func (d *Dispatcher) Adopted() (tag any, r adminapi.Routing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.routing.learner != nil {
		return nil, d.routing.Routing
	}
	return d.routing.adopted.Tag, d.routing.Routing
}

// Exclusively runs work while no policy is deciding or learning. The work must be
// brief, and not use the dispatcher.
func (d *Dispatcher) Exclusively(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	work()
}

func (d *Dispatcher) changeRouting(change adminapi.RoutingChange, adopted Adoption) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	old := d.routing
	next := old
	if err := d.prepare(&next, change, adopted); err != nil {
		next.closeExcept(&old)
		return err
	}
	d.mu.Lock()
	if d.routing = next; change.Policy != nil || change.Options != nil {
		d.sched.SetPolicy(next.policy)
	}
	d.mu.Unlock()
	old.closeExcept(&next)
	if old.policy != nil {
		d.log.Info("the routing changed", zap.String("policy", next.Policy), zap.String("learner", next.Learner), zap.String("shadow", next.Shadow))
	}
	return nil
}

func (d *Dispatcher) prepare(r *routing, change adminapi.RoutingChange, adopted Adoption) (err error) {
	if change.Policy != nil || change.Options != nil {
		// Saving first lets a policy that is chosen again go on where it left off.
		d.savePolicy()
		if r.Options = maps.Clone(change.Options); change.Policy != nil {
			r.Policy = *change.Policy
		}
		if r.adopted, r.policy = adopted, adopted.Built; r.policy == nil {
			if r.policy, err = learner.New(r.Policy, r.Options); err != nil {
				return err
			}
			if err = d.restorePolicy(r.Policy, r.policy); err != nil {
				return err
			}
		}
	}
	if change.Learner != nil && *change.Learner != r.Learner {
		if r.Learner, r.learner = *change.Learner, nil; r.Learner != "" {
			if r.learner, err = d.dialPlugin(r.Learner, false, d.types); err != nil {
				return err
			}
		}
	}
	if change.Shadow != nil {
		if r.Shadow, r.shadow = *change.Shadow, nil; r.Shadow != "" {
			r.shadow, err = d.newShadow(r.Shadow, d.types)
		}
	}
	return err
}

func (d *Dispatcher) dialPlugin(address string, shadow bool, types []scheduler.TaskType) (*pluginclient.Client, error) {
	return pluginclient.Dial(pluginclient.Config{
		Address: address, TokenFile: d.config.LearnerTokenFile, CAFile: d.config.LearnerCAFile,
		NodeID: d.id, NodeName: d.config.Name, Types: types, Shadow: shadow,
		Timeout: d.config.LearnerTimeout, Log: d.log,
	})
}

// Routing describes what makes the decisions, and how it fares.
func (d *Dispatcher) Routing() adminapi.RoutingStatus {
	d.mu.Lock()
	r := d.routing
	d.mu.Unlock()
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

// ExportState returns what has been learned by whatever decides: the plug-in if
// there is one, and otherwise the policy.
func (d *Dispatcher) ExportState(ctx context.Context) ([]byte, error) {
	if client := d.plugin(); client != nil {
		return client.Export(ctx)
	}
	return d.exportPolicy()
}

// plugin returns the plug-in, if any, for use under no lock: one that hangs must
// hold up neither saving nor the change that switches it off.
func (d *Dispatcher) plugin() *pluginclient.Client {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.routing.learner
}

func (d *Dispatcher) exportPolicy() ([]byte, error) {
	d.mu.Lock()
	encode := learner.Snapshot(d.routing.policy)
	d.mu.Unlock()
	return encode()
}

// ImportState replaces that by the result of an export.
func (d *Dispatcher) ImportState(ctx context.Context, state []byte) error {
	if client := d.plugin(); client != nil {
		return client.Import(ctx, state)
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	policy, err := d.routing.adopted.Built, error(nil)
	if policy != nil {
		d.Exclusively(func() { err = learner.Import(policy, state) }) // Its dialect holds on to this one.
	} else if policy, err = learner.New(d.routing.Policy, d.routing.Options); err == nil {
		// A fresh policy takes the state, so that calls need not wait for the decoding.
		if err = learner.Import(policy, state); err == nil {
			d.Exclusively(func() {
				d.routing.policy = policy
				d.sched.SetPolicy(policy)
			})
		}
	}
	if err == nil {
		d.savePolicy()
	}
	return err
}
