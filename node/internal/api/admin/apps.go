package admin

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

type appRoutes struct{ apps *apps.Service }

// AddApps adds the routes of apps, their files and secrets, and the nodes that run them.
// It comes before the services that run functions.
func (a *API) AddApps(s *apps.Service) {
	a.apps = s
	routes, app := appRoutes{s}, adminapi.AppsPath+"/{name}"
	a.Handle(adminapi.AppsPath, Get(func(r *http.Request) any { return s.Apps(r.Context(), isSet(r, "all")) }))
	a.Handle(app, Methods{http.MethodPut: routes.deploy, http.MethodDelete: routes.transition(placement.Kill), http.MethodGet: func(r *http.Request) (any, error) {
		return s.App(r.Context(), r.PathValue("name"))
	}})
	a.Handle(app+"/pause", Methods{http.MethodPost: routes.transition(placement.Pause)})
	a.Handle(app+"/resume", Methods{http.MethodPost: routes.transition(placement.Resume)})
	a.Handle(app+"/rollback", Methods{http.MethodPost: withBody(func(r *http.Request, to adminapi.Rollback) (any, error) {
		return s.Rollback(r.Context(), r.PathValue("name"), to.Revision)
	})})
	a.Handle(app+"/promote", Methods{http.MethodPost: func(r *http.Request) (any, error) { return s.Promote(r.Context(), r.PathValue("name")) }})
	a.Handle(app+"/restart", Methods{http.MethodPost: routes.restart})
	a.Handle(adminapi.ScalePath, Methods{http.MethodPost: withBody(func(r *http.Request, scale adminapi.Scale) (any, error) {
		return s.Scale(r.Context(), scale)
	})})
	a.Handle(adminapi.MigratePath, Methods{http.MethodPost: withBody(func(r *http.Request, m adminapi.Migration) (any, error) {
		return s.Migrate(r.Context(), m)
	})})
	a.Handle(adminapi.FilesPath+"/{hash}", Methods{http.MethodHead: routes.hasFiles, http.MethodPut: routes.putFiles})
	a.Handle(adminapi.NodesPath, Get(func(r *http.Request) any { return s.Nodes(r.Context()) }))
	a.Handle(adminapi.NodesPath+"/{node}/drain", Methods{http.MethodPost: routes.drain, http.MethodDelete: routes.drain})
	a.Handle(adminapi.SecretsPath, Get(func(r *http.Request) any { return s.Secrets(r.Context()) }))
	a.Handle(adminapi.SecretsPath+"/{name}", Methods{http.MethodPut: routes.setSecret, http.MethodDelete: func(r *http.Request) (any, error) {
		return s.RemoveSecret(r.Context(), r.PathValue("name"))
	}})
	a.Handle(adminapi.LogsPath+"/{name}", Methods{http.MethodGet: routes.logs})
	a.Handle(adminapi.EventsPath, Methods{http.MethodGet: routes.events})
}

func (a appRoutes) deploy(r *http.Request) (any, error) {
	text, err := readBody(r, manifest.MaxJSON)
	if err != nil {
		return nil, err
	}
	spec, err := manifest.ParseJSON(text)
	switch {
	case err != nil:
		return nil, badRequest(err)
	case spec.Name != r.PathValue("name"):
		return nil, badRequest(fmt.Errorf("the path names app %.80q, but the body names %q", r.PathValue("name"), spec.Name))
	case r.URL.Query().Has("dry_run") && r.URL.Query().Get("dry_run") != "false":
		return a.apps.DryRun(r.Context(), spec)
	}
	how, err := adminapi.ParseRelease(r.URL.Query())
	if err != nil {
		return nil, badRequest(err)
	}
	return a.apps.DeployAs(r.Context(), spec, how)
}

// releaseOf reads the query of a release that is not a deploy.
func releaseOf(r *http.Request) (adminapi.Release, error) {
	how, err := adminapi.ParseRelease(r.URL.Query())
	if err == nil && how.Canary > 0 {
		err = errors.New("only a deploy can be a canary")
	}
	if err != nil {
		return how, badRequest(err)
	}
	return how, nil
}

func (a appRoutes) restart(r *http.Request) (any, error) {
	how, err := releaseOf(r)
	if err != nil {
		return nil, err
	}
	return a.apps.Restart(r.Context(), r.PathValue("name"), how)
}

func (a appRoutes) transition(op placement.Kind) route {
	return func(r *http.Request) (any, error) { return a.apps.Transition(r.Context(), r.PathValue("name"), op) }
}

func (a appRoutes) drain(r *http.Request) (any, error) {
	return a.apps.SetDrained(r.Context(), r.PathValue("node"), r.Method == http.MethodPost)
}

func (a appRoutes) hasFiles(r *http.Request) (any, error) {
	if !a.apps.HasFiles(r.Context(), r.PathValue("hash")) {
		return nil, httperr.New(httperr.NotFound, "this node has no such archive")
	}
	return struct{}{}, nil
}

func (a appRoutes) putFiles(r *http.Request) (any, error) {
	if err := a.apps.Upload(r.Context(), r.PathValue("hash"), r.Body); err != nil {
		return nil, badRequest(err)
	}
	return struct{}{}, nil
}

func (a appRoutes) setSecret(r *http.Request) (any, error) {
	if err := manifest.CheckSecretName(r.PathValue("name")); err != nil {
		return nil, badRequest(err)
	}
	value, err := readBody(r, catalogue.MaxSecret)
	if err != nil {
		return nil, err
	}
	how, err := releaseOf(r)
	if err != nil {
		return nil, err
	}
	return a.apps.SetSecretAs(r.Context(), r.PathValue("name"), value, how)
}
