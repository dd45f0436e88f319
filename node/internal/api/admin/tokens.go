package admin

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/service/tokens"
)

// AddTokens adds the routes of scoped tokens.
func (a *API) AddTokens(s *tokens.Service) {
	a.Handle(adminapi.TokensPath, Methods{
		http.MethodGet: func(*http.Request) (any, error) { return s.List(), nil },
		http.MethodPost: withBody(func(r *http.Request, t adminapi.Token) (any, error) {
			return a.Record(r, "token", "token %s was created", t.Name)(s.Create(r.Context(), t))
		}),
	})
	a.Handle(adminapi.TokensPath+"/{name}", Methods{http.MethodDelete: func(r *http.Request) (any, error) {
		name := r.PathValue("name")
		return a.Record(r, "token", "token %s was removed", name)(s.Remove(r.Context(), name))
	}})
}
