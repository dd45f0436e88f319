package admin

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
)

// AddCores serves what report says of the node's CPU.
func (a *API) AddCores(report func() adminapi.Cores) {
	a.mux.Handle(adminapi.CoresPath, methods{http.MethodGet: func(*http.Request) (any, error) { return report(), nil }})
}
