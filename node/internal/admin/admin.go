// Package admin serves the routes under /system/. Every one of them needs the
// admin token, on loopback too.
package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/dispatch"
)

// Prefix starts the path of every admin route.
const Prefix = "/system/"

type api struct {
	dispatcher *dispatch.Dispatcher
	cluster    *discovery.Cluster
}

// route answers with a value for JSON, raw bytes, or an error.
type route func(*http.Request) (any, error)

// methods serves one path.
type methods map[string]route

// Handler returns the admin routes behind the token.
func Handler(token string, dispatcher *dispatch.Dispatcher, cluster *discovery.Cluster) http.Handler {
	a := api{dispatcher, cluster}
	mux := http.NewServeMux()
	mux.Handle(adminapi.PeersPath, methods{http.MethodGet: a.peers})
	mux.Handle(adminapi.CallsPath, methods{http.MethodGet: a.calls})
	mux.Handle(adminapi.CallsPath+"/{id}", methods{http.MethodGet: a.explain})
	mux.Handle(adminapi.PolicyPath, methods{http.MethodGet: a.routing, http.MethodPatch: a.changeRouting})
	mux.Handle(adminapi.StatePath, methods{http.MethodGet: a.exportState, http.MethodPut: a.importState})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		httperr.Write(w, http.StatusNotFound, httperr.NotFound, fmt.Sprintf("there is no admin route %.80q", r.URL.Path))
	})
	return guard(token, mux)
}

func guard(token string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A function's page has this very origin, so no page may use these routes.
		// The challenge is not Basic either, or a browser would ask for the token
		// and then lend it to such a page.
		if r.Header.Get("Origin") != "" || r.Header.Get("Referer") != "" || r.Header.Get("Sec-Fetch-Site") != "" {
			httperr.Write(w, http.StatusForbidden, httperr.Forbidden, "admin routes do not answer browsers; use the dunlin command or curl")
			return
		}
		if got := sha256.Sum256([]byte(presented(r))); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Bearer realm="dunlin"`)
			httperr.Write(w, http.StatusUnauthorized, httperr.Unauthorized, "the admin token is missing or wrong; send it as a bearer token, or as the password of user admin")
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, adminapi.MaxBody)
		next.ServeHTTP(w, r)
	})
}

func presented(r *http.Request) string {
	if user, password, ok := r.BasicAuth(); ok && user == "admin" {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (m methods) ServeHTTP(w http.ResponseWriter, r *http.Request) {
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
	if raw, ok := answer.([]byte); ok {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(raw)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

func badRequest(cause error) error {
	return &httperr.Error{Status: http.StatusBadRequest, Slug: httperr.BadRequest, Message: cause.Error()}
}

func (a api) peers(*http.Request) (any, error) {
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

func (a api) calls(r *http.Request) (any, error) {
	query, limit := r.URL.Query(), 20
	if text := query.Get("limit"); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 {
			return nil, badRequest(fmt.Errorf("limit is %.40q; it must be a positive whole number", text))
		}
	}
	return a.dispatcher.Calls(limit, query.Get("missed") == "true"), nil
}

func (a api) explain(r *http.Request) (any, error) {
	call, found := a.dispatcher.Explain(r.PathValue("id"))
	if !found {
		return nil, &httperr.Error{Status: http.StatusNotFound, Slug: httperr.NotFound, Message: fmt.Sprintf(
			"this node has no record of call %.130q; ask the node where it entered, which keeps its latest explain_calls calls", r.PathValue("id"))}
	}
	return call, nil
}

func (a api) routing(*http.Request) (any, error) { return a.dispatcher.Routing(), nil }

func (a api) changeRouting(r *http.Request) (any, error) {
	var change adminapi.RoutingChange
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&change); err != nil {
		return nil, badRequest(fmt.Errorf("the body must be JSON with policy, options, learner or shadow: %w", err))
	}
	if err := a.dispatcher.ChangeRouting(change); err != nil {
		return nil, badRequest(err)
	}
	return a.dispatcher.Routing(), nil
}

func (a api) exportState(r *http.Request) (any, error) {
	state, err := a.dispatcher.ExportState(r.Context())
	if err != nil {
		return nil, badRequest(err)
	}
	return state, nil
}

func (a api) importState(r *http.Request) (any, error) {
	state, err := io.ReadAll(r.Body)
	if err == nil {
		err = a.dispatcher.ImportState(r.Context(), state)
	}
	if err != nil {
		return nil, badRequest(err)
	}
	return a.dispatcher.Routing(), nil
}
