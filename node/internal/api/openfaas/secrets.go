package openfaas

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

// secret belongs to the whole cluster, whichever namespace a request names.
type secret struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	Value     string `json:"value,omitempty"`
	RawValue  []byte `json:"rawValue,omitempty"`
}

func (s *Service) listSecrets(r *http.Request) (any, error) {
	namespace := r.URL.Query().Get("namespace")
	list := []secret{}
	for _, known := range s.apps.Secrets(r.Context()) {
		list = append(list, secret{Name: known.Name, Namespace: openfaas.NamespaceOr(namespace)})
	}
	return list, s.checkNamespace(namespace)
}

func (s *Service) setSecret(r *http.Request, given secret) (any, error) {
	if err := manifest.CheckSecretName(given.Name); err != nil {
		return nil, httperr.New(httperr.BadRequest, "%v", err)
	}
	if err := cmp.Or(s.apps.CheckSecret(r.Context(), given.Name), s.checkNamespace(given.Namespace)); err != nil {
		return nil, err
	}
	value := given.RawValue
	if len(value) == 0 {
		value = []byte(given.Value)
	}
	switch exists := slices.ContainsFunc(s.apps.Secrets(r.Context()), func(known adminapi.Secret) bool { return known.Name == given.Name }); {
	case len(value) > catalogue.MaxSecret:
		return nil, httperr.New(httperr.BodyTooLarge, "a secret has up to %d bytes", catalogue.MaxSecret)
	case exists && r.Method == http.MethodPost:
		return nil, httperr.New(httperr.Conflict, "there is a secret named %s already, which all namespaces share; update it", given.Name)
	case !exists && r.Method == http.MethodPut:
		return nil, httperr.New(httperr.NotFound, "there is no secret named %s; create it", given.Name)
	}
	return accepted(s.apps.SetSecret(r.Context(), given.Name, value))
}

func (s *Service) removeSecret(r *http.Request, given secret) (any, error) {
	if err := s.checkNamespace(given.Namespace); err != nil {
		return nil, err
	}
	return accepted(s.apps.RemoveSecret(r.Context(), given.Name))
}
