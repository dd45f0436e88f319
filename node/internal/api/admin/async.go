package admin

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/service/async"
)

// AddAsync adds the routes of async calls.
func (a *API) AddAsync(calls *async.Service) {
	a.Handle(adminapi.AsyncPath, Methods{http.MethodGet: func(r *http.Request) (any, error) {
		limit, err := number(r, "limit", 50, 0)
		if err != nil {
			return nil, err
		}
		q := r.URL.Query()
		return calls.List(r.Context(), adminapi.AsyncFilter{
			ID: q.Get("id"), Function: q.Get("function"), Tenant: q.Get("tenant"), State: q.Get("state"), Callback: q.Get("callback"),
		}, limit)
	}})
	a.Handle(adminapi.AsyncRetryPath, Methods{http.MethodPost: withBody(func(r *http.Request, f adminapi.AsyncFilter) (any, error) {
		return calls.Retry(r.Context(), f)
	})})
	a.Handle(adminapi.AsyncDiscardPath, Methods{http.MethodPost: withBody(func(r *http.Request, f adminapi.AsyncFilter) (any, error) {
		return calls.Discard(r.Context(), f)
	})})
}
