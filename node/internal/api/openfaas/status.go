package openfaas

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

// census is what the nodes know that the catalogue does not, by function.
type census struct {
	who        scope.Scope
	calls      map[string]uint64
	undeployed map[string]openfaas.Status
}

func (s *Service) takeCensus(ctx context.Context) census {
	c := census{scope.From(ctx), map[string]uint64{}, map[string]openfaas.Status{}}
	reports := s.reports(ctx, false)
	// The order makes every node describe a function in the same words.
	for _, id := range slices.Sorted(maps.Keys(reports)) {
		for name, count := range reports[id].GetCalls() {
			c.calls[name] += count
		}
		var functions []openfaas.Status
		if c.who.Limited() || json.Unmarshal(reports[id].GetFunctions(), &functions) != nil {
			continue
		}
		for _, f := range functions {
			if earlier, ok := c.undeployed[f.Name]; ok {
				f.Replicas += earlier.Replicas
				f.AvailableReplicas += earlier.AvailableReplicas
			}
			c.undeployed[f.Name] = f
		}
	}
	for name, f := range c.undeployed {
		f.InvocationCount = float64(c.calls[name])
		c.undeployed[name] = c.redact(f)
	}
	return c
}

func (c census) describe(d apps.Deployment, app adminapi.App) openfaas.Status {
	status := openfaas.Describe(d.Spec)
	status.CreatedAt, status.InvocationCount, status.Usage = d.Deployed, float64(c.calls[d.Spec.Name]), new(openfaas.Usage)
	f := functionOf(app, d.Spec.Name)
	status.Replicas, status.AvailableReplicas = f.Wanted, f.Ready
	for _, instance := range f.Instances {
		status.Usage.TotalMemoryBytes += float64(instance.MemoryBytes)
		status.Usage.CPU += 1000 * instance.CPUS / max(instance.AgeS, 1)
	}
	return c.redact(status)
}

// redact keeps the values of variables from a read-only token, since people put
// credentials there.
func (c census) redact(status openfaas.Status) openfaas.Status {
	if c.who.ReadOnly {
		for name := range status.EnvVars {
			status.EnvVars[name] = "(hidden)"
		}
	}
	return status
}

func functionOf(app adminapi.App, name string) adminapi.Function {
	for _, f := range app.Functions {
		if f.Name == name {
			return f
		}
	}
	return adminapi.Function{}
}

// List describes the functions of a namespace, by name. An empty one is the
// default, which has those of every app and every node's configuration too.
func (s *Service) List(ctx context.Context, namespace string) ([]openfaas.Status, error) {
	if err := s.checkNamespace(namespace); err != nil {
		return nil, err
	}
	c, byName := s.takeCensus(ctx), map[string]adminapi.App{}
	for _, app := range s.apps.Apps(ctx, false) {
		byName[app.Name] = app
	}
	all := maps.Clone(c.undeployed)
	for _, d := range s.apps.Deployments() {
		if c.who.Covers(d.App) {
			all[d.Spec.Name] = c.describe(d, byName[d.App])
		}
	}
	list := []openfaas.Status{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if status := all[name]; status.Namespace == openfaas.NamespaceOr(namespace) {
			status.Usage = nil
			list = append(list, status)
		}
	}
	return list, nil
}

// Describe is List for one function, with its usage.
func (s *Service) Describe(ctx context.Context, name, namespace string) (openfaas.Status, error) {
	if err := s.checkScope(ctx, name, namespace); err != nil {
		return openfaas.Status{}, err
	}
	c := s.takeCensus(ctx)
	if d, ok := s.deployment(name, namespace); ok {
		app, err := s.apps.App(ctx, d.App)
		return c.describe(d, app), err
	}
	if status, ok := c.undeployed[name]; ok && status.Namespace == openfaas.NamespaceOr(namespace) {
		return status, nil
	}
	return openfaas.Status{}, noFunction(name, namespace)
}

// deployment finds a function by the name that its clients know.
func (s *Service) deployment(name, namespace string) (apps.Deployment, bool) {
	d, ok := s.apps.Deployment(openfaas.Qualify(name, namespace))
	return d, ok && openfaas.Describe(d.Spec).Namespace == openfaas.NamespaceOr(namespace)
}

func noFunction(name, namespace string) error {
	return httperr.New(httperr.NotFound, "namespace %.80q has no function named %.80q", openfaas.NamespaceOr(namespace), name)
}
