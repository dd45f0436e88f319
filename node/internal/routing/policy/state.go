package policy

import (
	"context"
	"encoding/json"
	"errors"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The data directory has one file for each policy that the node has used.
const learnedVersion = 1

func policyFile(name string) string { return "policy-" + name + ".json" }

// Save writes what the policy has learned.
func (s *Switch) Save() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.savePolicy()
}

// savePolicy needs Switch.changing.
func (s *Switch) savePolicy() {
	if save := s.routing.adopted.Save; save != nil {
		save()
		return
	}
	state, err := s.exportPolicy()
	if err == nil {
		err = s.o.Dir.Write(policyFile(s.routing.Policy), learnedVersion, json.RawMessage(state))
	}
	if err != nil && !errors.Is(err, learner.ErrStateless) {
		s.o.Log.Warn("cannot save what the policy has learned", zap.Error(err))
	}
}

func (s *Switch) restorePolicy(name string, policy scheduler.Policy) error {
	var state json.RawMessage
	version, err := s.o.Dir.Read(policyFile(name), learnedVersion, &state)
	if err == nil && version > 0 {
		if err = learner.Import(policy, state); err != nil && !errors.Is(err, learner.ErrNewerState) {
			err = errors.Join(datadir.ErrDamaged, err)
		}
	}
	return s.o.Dir.SetAside(policyFile(name), err)
}

// ExportState returns what has been learned by whatever decides: the plug-in if
// there is one, and otherwise the policy.
func (s *Switch) ExportState(ctx context.Context) ([]byte, error) {
	if client := s.current().learner; client != nil {
		return client.Export(ctx)
	}
	return s.exportPolicy()
}

func (s *Switch) exportPolicy() ([]byte, error) {
	s.o.Lock.Lock()
	encode := learner.Snapshot(s.routing.policy)
	s.o.Lock.Unlock()
	return encode()
}

// ImportState replaces that by the result of an export.
func (s *Switch) ImportState(ctx context.Context, state []byte) error {
	if client := s.current().learner; client != nil {
		return client.Import(ctx, state)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	take := s.replace
	if s.routing.adopted.Built != nil {
		take = s.routing.adopted.Import
	}
	err := take(state)
	if err == nil {
		s.savePolicy()
	}
	return err
}

// replace gives the state to a fresh policy, so that calls need not wait for the decoding.
func (s *Switch) replace(state []byte) error {
	policy, err := learner.New(s.routing.Policy, s.routing.Options)
	if err == nil {
		err = learner.Import(policy, state)
	}
	if err == nil {
		s.Exclusively(func() {
			s.routing.policy = policy
			s.o.Scheduler.SetPolicy(policy)
		})
	}
	return err
}
