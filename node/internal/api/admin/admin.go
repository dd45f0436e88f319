// Package admin serves the routes under /system/. Every one of them needs the
// admin token, on loopback too.
package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

// Prefix starts the path of every admin route.
const Prefix = "/system/"

// API is the admin routes. Add the optional ones before it serves.
type API struct {
	http.Handler
	mux        *http.ServeMux
	dispatcher *dispatch.Dispatcher
	cluster    *discovery.Cluster
	apps       *apps.Service
}

// route answers with a value for JSON, raw bytes, a Stream, or an error.
type route func(*http.Request) (any, error)

// Methods serves one path.
type Methods map[string]route

// Stream is an answer that writes lines of JSON for as long as it likes.
type Stream func(w io.Writer, flush func() error) error

// Accepted is an answer to send with status 202.
type Accepted struct{ Answer any }

// Handle adds a route behind the token.
func (a *API) Handle(pattern string, route http.Handler) { a.mux.Handle(pattern, route) }

// New returns the admin routes behind the token.
func New(tokens Tokens, dispatcher *dispatch.Dispatcher, cluster *discovery.Cluster, service *apps.Service) *API {
	mux := http.NewServeMux()
	a := &API{Handler: tokens.Guard(mux), mux: mux, dispatcher: dispatcher, cluster: cluster, apps: service}
	a.addAppRoutes(mux)
	mux.Handle(adminapi.PeersPath, Methods{http.MethodGet: a.peers})
	mux.Handle(adminapi.CallsPath, Methods{http.MethodGet: a.calls})
	mux.Handle(adminapi.CallsPath+"/{id}", Methods{http.MethodGet: a.explain})
	mux.Handle(adminapi.PolicyPath, Methods{http.MethodGet: a.routing, http.MethodPatch: withBody(a.changeRouting)})
	mux.Handle(adminapi.StatePath, Methods{http.MethodGet: a.exportState, http.MethodPut: a.importState})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		httperr.Write(w, http.StatusNotFound, httperr.NotFound, fmt.Sprintf("there is no admin route %.80q", r.URL.Path))
	})
	return a
}

func (m Methods) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	serve := m[r.Method]
	if serve == nil {
		allowed := strings.Join(slices.Sorted(maps.Keys(m)), ", ")
		w.Header().Set("Allow", allowed)
		httperr.Write(w, http.StatusMethodNotAllowed, httperr.MethodNotAllowed, "this route takes "+allowed)
		return
	}
	answer, err := serve(r)
	if err != nil {
		httperr.WriteError(w, err)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// An error from here on is the client's leaving.
	switch answer := answer.(type) {
	case []byte:
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(answer)
	case Stream:
		w.Header().Set("Content-Type", "application/x-ndjson")
		_ = answer(w, http.NewResponseController(w).Flush)
	case Accepted:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusAccepted)
		_ = json.NewEncoder(w).Encode(answer.Answer)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	}
}

func (a *API) peers(*http.Request) (any, error) {
	var view adminapi.Cluster
	others := a.cluster.Peers()
	slices.SortStableFunc(others, func(a, b discovery.Member) int { return strings.Compare(a.Name, b.Name) })
	for _, m := range append([]discovery.Member{a.cluster.Self()}, others...) {
		view.Peers = append(view.Peers, a.dispatcher.Describe(m))
	}
	if err := a.cluster.JoinError(); err != nil {
		view.JoinError = err.Error()
	}
	return view, nil
}

func (a *API) calls(r *http.Request) (any, error) {
	limit, err := number(r, "limit", 20, 1)
	if err != nil {
		return nil, err
	}
	return a.dispatcher.Calls(limit, isSet(r, "missed")), nil
}

func (a *API) explain(r *http.Request) (any, error) {
	call, found := a.dispatcher.Explain(r.PathValue("id"))
	if !found {
		return nil, &httperr.Error{Status: http.StatusNotFound, Slug: httperr.NotFound, Message: fmt.Sprintf(
			"this node has no record of call %.130q; ask the node where it entered, which keeps its latest explain_calls calls", r.PathValue("id"))}
	}
	return call, nil
}

func (a *API) routing(*http.Request) (any, error) { return a.dispatcher.Routing(), nil }

func (a *API) changeRouting(_ *http.Request, change adminapi.RoutingChange) (any, error) {
	if err := a.dispatcher.ChangeRouting(change); err != nil {
		return nil, badRequest(err)
	}
	return a.dispatcher.Routing(), nil
}

func (a *API) exportState(r *http.Request) (any, error) {
	state, err := a.dispatcher.ExportState(r.Context())
	if err != nil {
		return nil, badRequest(err)
	}
	return state, nil
}

func (a *API) importState(r *http.Request) (any, error) {
	state, err := readBody(r, adminapi.MaxBody)
	if err != nil {
		return nil, err
	}
	if err := a.dispatcher.ImportState(r.Context(), state); err != nil {
		return nil, badRequest(err)
	}
	return a.dispatcher.Routing(), nil
}
