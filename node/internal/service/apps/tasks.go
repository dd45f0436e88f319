package apps

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
)

// Runnable returns how this node would run a task of the function, or nil if it
// knows no such function. The error says why it would not.
func (s *Service) Runnable(name string) (*host.Runnable, error) {
	g := s.goals.Load()
	r := s.host.Configured(name)
	if f, deployed := g.functions[name]; r == nil && deployed {
		request := g.runRequest(f)
		r = &host.Runnable{
			Function: *f.spec, App: request.GetApp(), AppRevision: request.GetAppRevision(),
			SealedSecrets: request.GetSecrets(), FileSources: request.GetFileSources(),
		}
		if f.app.Status == placement.Paused {
			return r, fmt.Errorf("app %s is paused", f.app.name)
		}
		if reason := g.obstacle(f.app, f.spec); reason != "" {
			return r, errors.New(reason)
		}
	}
	switch {
	case r == nil:
		return nil, errors.New("the function is not deployed")
	case g.drained[s.NodeID]:
		return r, errors.New("the node is drained")
	}
	return r, s.host.CanRun(r)
}

// FunctionNames lists the functions that are deployed, or configured on this node.
func (s *Service) FunctionNames() []string {
	names := slices.Sorted(maps.Keys(s.goals.Load().functions))
	for _, f := range s.Config.Functions {
		names = append(names, f.Name)
	}
	return names
}
