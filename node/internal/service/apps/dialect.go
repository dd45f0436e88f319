package apps

import (
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

// Deployment is a deployed function as the catalogue has it, for APIs that know
// functions but no apps. Spec must not be changed.
type Deployment struct {
	Spec *manifest.Function
	App  string
	// Alone is set if its app has no other function.
	Alone    bool
	Deployed time.Time
}

// Deployment finds a function as it was last deployed, unless that has been taken back.
// It takes no lock.
func (s *Service) Deployment(name string) (Deployment, bool) {
	f, ok := s.goals.Load().functions[name]
	if !ok {
		return Deployment{}, false
	}
	if next := f.app.next; next != nil && next.hashes[name] != "" {
		return Deployment{next.spec(name), next.name, len(f.app.Spec.Functions) == 1, next.Deployed}, true
	}
	return Deployment{f.spec, f.app.name, len(f.app.Spec.Functions) == 1, f.app.Deployed}, true
}

// Deployments lists the deployed functions, by name.
func (s *Service) Deployments() (list []Deployment) {
	for _, name := range slices.Sorted(maps.Keys(s.goals.Load().functions)) {
		if d, ok := s.Deployment(name); ok {
			list = append(list, d)
		}
	}
	return list
}

// OwnerID names the node that places the app.
func (s *Service) OwnerID(app string) string { return ownerAmong(s.Peers.Members(), app) }

// Want counts as demand for that many replicas of a function, which holds for its
// idle time. Like Rest, it acts only on the node that places the function.
func (s *Service) Want(function string, replicas int) {
	s.owner.withScaler(function, func(sc *scaler, f *manifest.Function) {
		sc.wanted = sc.Observe(time.Now(), placement.Sample{InFlight: float64(replicas)}, placement.Scaling{
			Min: f.Replicas.Min, Max: f.Replicas.Max, Idle: time.Duration(f.Idle),
		})
	})
}

// Rest forgets a function's demand so far, so that it falls to its minimum now.
func (s *Service) Rest(function string) {
	s.owner.withScaler(function, func(sc *scaler, _ *manifest.Function) {
		now := time.Now()
		sc.Scaler, sc.wanted, sc.fed = placement.NewScaler(now, 0), 0, now
	})
	s.owner.nudged.Raise()
}

func (o *owner) withScaler(name string, change func(*scaler, *manifest.Function)) {
	f, ok := o.goals.Load().functions[name]
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.apps[f.app.name]; t != nil && t.scalers[name] != nil {
		change(t.scalers[name], f.spec)
	}
}
