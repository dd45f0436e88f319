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
			name := r.PathValue("name")
			return a.Record(r, "tenant", "the share of %s was set to %g", name, t.Share)(s.Declare(r.Context(), name, t.Share))
		}),
		http.MethodDelete: func(r *http.Request) (any, error) {
			name := r.PathValue("name")
			return a.Record(r, "tenant", "tenant %s was removed", name)(s.Remove(r.Context(), name))
		},
	})
	a.Handle(adminapi.KeysPath, Methods{
		http.MethodGet: func(*http.Request) (any, error) { return s.Keys(), nil },
		http.MethodPost: withBody(func(r *http.Request, k adminapi.Key) (any, error) {
			k, err := s.NewKey(r.Context(), k.Tenant, k.Functions...)
			return a.Record(r, "tenant", "key %s was created for %s", k.ID, k.Tenant)(k, err)
		}),
	})
	a.Handle(adminapi.KeysPath+"/{id}", Methods{http.MethodDelete: func(r *http.Request) (any, error) {
		id := r.PathValue("id")
		return a.Record(r, "tenant", "key %s was revoked", id)(s.Revoke(r.Context(), id))
	}})
}
