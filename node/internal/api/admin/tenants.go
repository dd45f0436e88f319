package admin

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/service/tenants"
)

// AddTenants adds the routes of fair share.
func (a *API) AddTenants(s *tenants.Service) {
	a.mux.Handle(adminapi.SharesPath, Methods{http.MethodGet: func(r *http.Request) (any, error) { return s.Shares(r.Context()), nil }})
	a.mux.Handle(adminapi.TenantsPath, Methods{http.MethodGet: func(*http.Request) (any, error) { return s.Tenants(), nil }})
	a.mux.Handle(adminapi.TenantsPath+"/{name...}", Methods{
		http.MethodPut: withBody(func(r *http.Request, t adminapi.Tenant) (any, error) {
			return s.Declare(r.Context(), r.PathValue("name"), t.Share)
		}),
		http.MethodDelete: func(r *http.Request) (any, error) { return s.Remove(r.Context(), r.PathValue("name")) },
	})
	a.mux.Handle(adminapi.KeysPath, Methods{
		http.MethodGet:  func(*http.Request) (any, error) { return s.Keys(), nil },
		http.MethodPost: withBody(func(r *http.Request, k adminapi.Key) (any, error) { return s.NewKey(r.Context(), k.Tenant) }),
	})
	a.mux.Handle(adminapi.KeysPath+"/{id}", Methods{http.MethodDelete: func(r *http.Request) (any, error) {
		return s.Revoke(r.Context(), r.PathValue("id"))
	}})
}
