package admin

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/service/tenants"
)

// AddTenants adds the routes of fair share.
func (a *API) AddTenants(s *tenants.Service) {
	a.Handle(adminapi.SharesPath, Get(func(r *http.Request) any { return s.Shares(r.Context()) }))
	a.Handle(adminapi.TenantsPath, Get(func(*http.Request) any { return s.Tenants() }))
	a.Handle(adminapi.TenantsPath+"/{name...}", Methods{
		http.MethodPut: withBody(func(r *http.Request, t adminapi.Tenant) (any, error) {
			return s.Declare(r.Context(), r.PathValue("name"), t.Share)
		}),
		http.MethodDelete: func(r *http.Request) (any, error) { return s.Remove(r.Context(), r.PathValue("name")) },
	})
	a.Handle(adminapi.KeysPath, Methods{
		http.MethodGet:  func(*http.Request) (any, error) { return s.Keys(), nil },
		http.MethodPost: withBody(func(r *http.Request, k adminapi.Key) (any, error) { return s.NewKey(r.Context(), k.Tenant) }),
	})
	a.Handle(adminapi.KeysPath+"/{id}", Methods{http.MethodDelete: func(r *http.Request) (any, error) {
		return s.Revoke(r.Context(), r.PathValue("id"))
	}})
}
