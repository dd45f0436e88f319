package openfaas

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

// Deployed is the answer to a deploy, which does not wait for instances.
type Deployed struct {
	adminapi.Accepted
	// Unhonoured names each key that has no effect, or another, and says why.
	Unhonoured []string `json:"unhonoured,omitempty"`
}

// Create deploys a function that does not exist yet.
func (s *Service) Create(ctx context.Context, d openfaas.Deployment) (Deployed, error) {
	name := openfaas.Qualify(d.Service, d.Namespace)
	if err := cmp.Or(scope.From(ctx).CheckApp(name), s.apps.CheckFunction(ctx, name)); err != nil {
		return Deployed{}, err
	}
	if _, taken := s.apps.Deployment(name); taken {
		return Deployed{}, httperr.New(httperr.Conflict, "there is a function named %s already; update it, or remove it first", name)
	}
	if slices.ContainsFunc(s.apps.Deployments(), func(other apps.Deployment) bool { return other.App == name }) {
		return Deployed{}, httperr.New(httperr.Conflict, "there is an app named %s already, with other functions; choose another name", name)
	}
	return s.deploy(ctx, d, name)
}

// Update replaces a function, and its instances. It is a 404 if there is none.
func (s *Service) Update(ctx context.Context, d openfaas.Deployment) (Deployed, error) {
	if err := s.checkScope(ctx, d.Service, d.Namespace); err != nil {
		return Deployed{}, err
	}
	present, ok := s.deployment(d.Service, d.Namespace)
	if !ok {
		return Deployed{}, noFunction(d.Service, d.Namespace)
	}
	if err := checkAlone(present); err != nil {
		return Deployed{}, err
	}
	return s.deploy(ctx, d, present.App)
}

func (s *Service) deploy(ctx context.Context, d openfaas.Deployment, appName string) (answer Deployed, err error) {
	app, unhonoured, err := d.App()
	if err != nil {
		return answer, httperr.New(httperr.BadRequest, "%v", err)
	}
	if err := s.checkNamespace(d.Namespace); err != nil {
		return answer, err
	}
	app.Name = appName
	openfaas.Restart(&app.Functions[0], time.Now())
	if answer.Accepted, err = s.apps.Deploy(ctx, app); err != nil {
		return answer, err
	}
	// faas-cli does not show the answer, so these are events too.
	for _, remark := range unhonoured {
		answer.Unhonoured = append(answer.Unhonoured, remark.Error())
		s.Journal.By(scope.Author(ctx)).Record(app.Name, app.Functions[0].Name, "unhonoured", "%.400s", remark.Error())
	}
	return answer, nil
}

// Remove kills the app of a function.
func (s *Service) Remove(ctx context.Context, name, namespace string) (adminapi.Accepted, error) {
	d, err := s.changeable(ctx, name, namespace)
	if err == nil {
		err = checkAlone(d)
	}
	if err != nil {
		return adminapi.Accepted{}, err
	}
	return s.apps.Transition(ctx, d.App, placement.Kill)
}

// changeable finds a deployed function, or says why there is none to change.
func (s *Service) changeable(ctx context.Context, name, namespace string) (apps.Deployment, error) {
	if err := s.checkScope(ctx, name, namespace); err != nil {
		return apps.Deployment{}, err
	}
	if d, ok := s.deployment(name, namespace); ok {
		return d, nil
	}
	_, err := s.Describe(ctx, name, namespace)
	if err == nil {
		err = httperr.New(httperr.Conflict, "function %s comes from a node's configuration, or from the gateway behind a node; change it there", name)
	}
	return apps.Deployment{}, err
}

// checkScope refuses a function that the request's token is not for.
func (s *Service) checkScope(ctx context.Context, name, namespace string) error {
	return s.apps.CheckFunction(ctx, openfaas.Qualify(name, namespace))
}

func checkAlone(d apps.Deployment) error {
	if !d.Alone {
		return httperr.New(httperr.Conflict, "function %s is one of several in app %s; change that with: dunlin deploy", d.Spec.Name, d.App)
	}
	return nil
}
