package apps

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/state"
)

// States keeps the memory of stateful functions; see [state.Service].
type States interface {
	Found(context.Context, state.Name) error
	Forget(ctx context.Context, app string, except []string) error
}

// Deployed reports whether the app exists, and has not been killed.
func (s *Service) Deployed(name string) bool {
	a := s.goals.Load().apps[name]
	return a != nil && a.Status != placement.Exited
}

// prepareStates comes before a deploy is written.
func (s *Service) prepareStates(ctx context.Context, spec manifest.App) error {
	// The node that took the kill may have failed halfway, or been of the first release.
	if a := s.read().apps[spec.Name]; a != nil && a.Status == placement.Exited {
		if err := s.States.Forget(ctx, spec.Name, nil); err != nil {
			return fmt.Errorf("cannot delete the states that app %s had before it was killed: %w", spec.Name, err)
		}
	}
	for _, f := range spec.Functions {
		if f.Stateful {
			_ = s.States.Found(ctx, state.Name{App: spec.Name, Function: f.Name}) // Its instance tries again, and says why it fails.
		}
	}
	return nil
}

// forgetStates follows a change at once, before a later one can make a state. A state lasts as
// long as a rollback could need it.
func (s *Service) forgetStates(ctx context.Context, app string, r *record) {
	s.read() // An instance whose state goes must not make another.
	var needed []string
	for _, kept := range r.kept() {
		for _, f := range kept.Spec.Functions {
			if f.Stateful {
				needed = append(needed, f.Name)
			}
		}
	}
	if err := s.States.Forget(ctx, app, needed); err != nil {
		s.Log.Warn("cannot delete the states that an app no longer has", zap.String("app", app), zap.Error(err))
	}
}
