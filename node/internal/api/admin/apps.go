package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/storage/archive"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

func (a *API) addAppRoutes(mux *http.ServeMux) {
	app := adminapi.AppsPath + "/{name}"
	mux.Handle(adminapi.AppsPath, Methods{http.MethodGet: func(r *http.Request) (any, error) {
		return a.apps.Apps(r.Context(), isSet(r, "all")), nil
	}})
	mux.Handle(app, Methods{http.MethodPut: a.deploy, http.MethodDelete: a.transition(placement.Kill), http.MethodGet: func(r *http.Request) (any, error) {
		return a.apps.App(r.Context(), r.PathValue("name"))
	}})
	mux.Handle(app+"/pause", Methods{http.MethodPost: a.transition(placement.Pause)})
	mux.Handle(app+"/resume", Methods{http.MethodPost: a.transition(placement.Resume)})
	mux.Handle(app+"/rollback", Methods{http.MethodPost: withBody(func(r *http.Request, to adminapi.Rollback) (any, error) {
		return a.apps.Rollback(r.Context(), r.PathValue("name"), to.Revision)
	})})
	mux.Handle(adminapi.ScalePath, Methods{http.MethodPost: withBody(func(r *http.Request, scale adminapi.Scale) (any, error) {
		return a.apps.Scale(r.Context(), scale)
	})})
	mux.Handle(adminapi.MigratePath, Methods{http.MethodPost: withBody(func(r *http.Request, m adminapi.Migration) (any, error) {
		return a.apps.Migrate(r.Context(), m)
	})})
	mux.Handle(adminapi.FilesPath+"/{hash}", Methods{http.MethodHead: a.hasFiles, http.MethodPut: a.putFiles})
	mux.Handle(adminapi.NodesPath, Methods{http.MethodGet: func(r *http.Request) (any, error) { return a.apps.Nodes(r.Context()), nil }})
	mux.Handle(adminapi.NodesPath+"/{node}/drain", Methods{http.MethodPost: a.drain, http.MethodDelete: a.drain})
	mux.Handle(adminapi.SecretsPath, Methods{http.MethodGet: func(*http.Request) (any, error) { return a.apps.Secrets(), nil }})
	mux.Handle(adminapi.SecretsPath+"/{name}", Methods{http.MethodPut: a.setSecret, http.MethodDelete: func(r *http.Request) (any, error) {
		return a.apps.RemoveSecret(r.Context(), r.PathValue("name"))
	}})
	mux.Handle(adminapi.LogsPath+"/{name}", Methods{http.MethodGet: a.logs})
	mux.Handle(adminapi.EventsPath, Methods{http.MethodGet: a.events})
}

func (a *API) deploy(r *http.Request) (any, error) {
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
	return a.apps.Deploy(r.Context(), spec)
}

func (a *API) transition(op placement.Kind) route {
	return func(r *http.Request) (any, error) { return a.apps.Transition(r.Context(), r.PathValue("name"), op) }
}

func (a *API) drain(r *http.Request) (any, error) {
	return a.apps.SetDrained(r.Context(), r.PathValue("node"), r.Method == http.MethodPost)
}

func (a *API) hasFiles(r *http.Request) (any, error) {
	if hash := r.PathValue("hash"); archive.CheckHash(hash) != nil || !a.apps.HasFiles(hash) {
		return nil, &httperr.Error{Status: http.StatusNotFound, Slug: httperr.NotFound, Message: "this node has no such archive"}
	}
	return struct{}{}, nil
}

func (a *API) putFiles(r *http.Request) (any, error) {
	if err := a.apps.PutFiles(r.PathValue("hash"), r.Body); err != nil {
		return nil, badRequest(err)
	}
	return struct{}{}, nil
}

func (a *API) setSecret(r *http.Request) (any, error) {
	if err := manifest.CheckSecretName(r.PathValue("name")); err != nil {
		return nil, badRequest(err)
	}
	value, err := readBody(r, catalogue.MaxSecret)
	if err != nil {
		return nil, err
	}
	return a.apps.SetSecret(r.Context(), r.PathValue("name"), value)
}

func (a *API) events(r *http.Request) (any, error) {
	limit, err := number(r, "limit", 100, 1)
	if err != nil {
		return nil, err
	}
	return a.apps.Events(r.Context(), r.URL.Query().Get("app"), limit)
}

func (a *API) logs(r *http.Request) (any, error) {
	tail, err := number(r, "tail", -1, -1)
	if err != nil {
		return nil, err
	}
	functions, err := a.apps.LogSources(r.Context(), r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return Stream(func(w io.Writer, flush func() error) error {
		encoder := json.NewEncoder(w)
		return a.apps.Logs(r.Context(), functions, min(tail, math.MaxInt32), isSet(r, "follow"), func(lines []adminapi.LogLine) error {
			for _, line := range lines {
				if err := encoder.Encode(line); err != nil {
					return err
				}
			}
			return flush()
		})
	}), nil
}
