package openfaas

import (
	"cmp"
	"net/http"
	"runtime"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

// Bounds on bodies. faas-cli sends a secret twice, as escaped text and as base64.
const (
	maxSmall      = 64 << 10
	maxDeployment = 1 << 20
	maxSecret     = 8 * catalogue.MaxSecret
)

// AddRoutes serves OpenFaaS's routes under /system/.
func (s *Service) AddRoutes(a *admin.API) {
	handle := func(pattern string, route admin.Methods) {
		a.Handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header()[servedByHeader] = s.servedBy
			route.ServeHTTP(w, r)
		}))
	}
	handle("/system/info", admin.Methods{http.MethodGet: info})
	handle("/system/functions", admin.Methods{
		http.MethodGet: func(r *http.Request) (any, error) { return s.List(r.Context(), r.URL.Query().Get("namespace")) },
		http.MethodPost: admin.WithLooseBody(maxDeployment, func(r *http.Request, d openfaas.Deployment) (any, error) {
			return accepted(s.Create(r.Context(), d))
		}),
		http.MethodPut: admin.WithLooseBody(maxDeployment, func(r *http.Request, d openfaas.Deployment) (any, error) {
			return accepted(s.Update(r.Context(), d))
		}),
		http.MethodDelete: admin.WithLooseBody(maxSmall, s.remove),
	})
	handle("/system/function/{name}", admin.Methods{http.MethodGet: func(r *http.Request) (any, error) {
		name, namespace := target(r, r.PathValue("name"), "")
		return s.Describe(r.Context(), name, namespace)
	}})
	handle("/system/scale-function/{name}", admin.Methods{http.MethodPost: admin.WithLooseBody(maxSmall, s.scale)})
	handle("/system/logs", admin.Methods{http.MethodGet: s.logs})

	setSecret := admin.WithLooseBody(maxSecret, s.setSecret)
	handle("/system/secrets", admin.Methods{
		http.MethodGet: s.listSecrets, http.MethodPost: setSecret, http.MethodPut: setSecret,
		http.MethodDelete: admin.WithLooseBody(maxSecret, s.removeSecret),
	})

	handle("/system/namespaces", admin.Methods{http.MethodGet: s.listNamespaces})
	create := admin.Methods{http.MethodPost: admin.WithLooseBody(maxSmall, s.createNamespace)}
	handle("/system/namespace", create)
	handle("/system/namespace/{$}", create)
	handle("/system/namespace/{name}", admin.Methods{
		http.MethodGet: s.getNamespace, http.MethodPut: admin.WithLooseBody(maxSmall, s.updateNamespace), http.MethodDelete: s.deleteNamespace,
	})
}

func accepted[T any](answer T, err error) (any, error) { return admin.Accepted{Answer: answer}, err }

// target finds the namespace, which clients put in the body, the query or the name.
func target(r *http.Request, name, inBody string) (function, namespace string) {
	function, suffix, _ := strings.Cut(name, ".")
	return function, cmp.Or(inBody, r.URL.Query().Get("namespace"), suffix)
}

type removal struct {
	FunctionName string `json:"functionName"`
	Namespace    string `json:"namespace"`
}

func (s *Service) remove(r *http.Request, body removal) (any, error) {
	if body.FunctionName == "" {
		return nil, httperr.New(httperr.BadRequest, `name the function, as in {"functionName": "NAME"}`)
	}
	name, namespace := target(r, body.FunctionName, body.Namespace)
	return accepted(s.Remove(r.Context(), name, namespace))
}

type scaleRequest struct {
	Replicas  *int   `json:"replicas"`
	Namespace string `json:"namespace"`
}

func (s *Service) scale(r *http.Request, body scaleRequest) (any, error) {
	if body.Replicas == nil {
		return nil, httperr.New(httperr.BadRequest, `give a count, as in {"replicas": 2}`)
	}
	name, namespace := target(r, r.PathValue("name"), body.Namespace)
	return accepted(s.Scale(r.Context(), name, namespace, *body.Replicas))
}

func info(*http.Request) (any, error) {
	version := map[string]string{"release": buildinfo.Version, "sha": buildinfo.Commit()}
	return map[string]any{
		"provider": map[string]any{"provider": provider, "orchestration": "peer-to-peer", "version": version},
		"version":  version, "arch": runtime.GOARCH,
	}, nil
}
