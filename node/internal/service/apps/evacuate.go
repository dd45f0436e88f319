package apps

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
)

// Drained reports whether an operator has drained this node.
func (s *Service) Drained() bool { return s.goals.Load().drained[s.NodeID] }

// Evacuate has the owners move this node's instances away, which go on serving
// meanwhile. It returns when they have, when the rest cannot move, or when ctx ends.
func (s *Service) Evacuate(ctx context.Context) {
	s.host.Leave()
	for ctx.Err() == nil {
		own, _ := s.host.Status(ctx, &hostv1.StatusRequest{}) // It cannot fail.
		here := map[string]bool{}
		for _, i := range own.GetInstances() {
			if placement.State(i.GetState()) != placement.StateStopping {
				here[i.GetApp()] = true
				s.Changed(i.GetApp())
			}
		}
		if len(here) == 0 || !slices.ContainsFunc(s.Peers.Members()[1:], func(m discovery.Member) bool { return !m.Draining }) {
			return
		}
		if !slices.ContainsFunc(s.describe(ctx, slices.Collect(maps.Keys(here))), s.mayStillMove) {
			return
		}
		time.Sleep(5 * pollInterval)
	}
}

// mayStillMove reports whether waiting could take an instance of the app off this node.
func (s *Service) mayStillMove(a adminapi.App) bool {
	return a.Status != string(placement.Paused) && slices.ContainsFunc(a.Functions, func(f adminapi.Function) bool {
		here, failing := false, false
		for _, i := range f.Instances {
			here = here || i.NodeID == s.NodeID && i.State != string(placement.StateStopping)
			failing = failing || i.State == string(placement.StateFailed)
		}
		return here && !failing && !slices.ContainsFunc(f.Pending, func(p adminapi.Pending) bool { return !p.Transient })
	})
}
