package openfaas

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

// secret is known to the rest of the cluster by its qualified name.
type secret struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	Value     string `json:"value,omitempty"`
	RawValue  []byte `json:"rawValue,omitempty"`
}

// secretsIn lists a namespace's secrets. The default one has all that no other has.
func (s *Service) secretsIn(ctx context.Context, namespace string) []secret {
	list, namespaces := []secret{}, s.namespaces()
	for _, known := range s.apps.Secrets(ctx) {
		found := secret{Name: known.Name, Namespace: openfaas.DefaultNamespace}
		for _, other := range namespaces {
			if name, cut := strings.CutSuffix(known.Name, openfaas.Qualify("", other)); cut && name != "" && other != openfaas.DefaultNamespace {
				found = secret{Name: name, Namespace: other}
			}
		}
		if found.Namespace == namespace {
			list = append(list, found)
		}
	}
	return list
}

func (s *Service) listSecrets(r *http.Request) (any, error) {
	namespace := openfaas.NamespaceOr(r.URL.Query().Get("namespace"))
	return s.secretsIn(r.Context(), namespace), s.checkNamespace(namespace)
}

// nameOf returns the qualified name of a secret that the request may change.
func (s *Service) nameOf(r *http.Request, given secret) (string, error) {
	namespace := cmp.Or(given.Namespace, r.URL.Query().Get("namespace"))
	name := openfaas.Qualify(given.Name, namespace)
	if err := cmp.Or(manifest.CheckSecretName(given.Name), manifest.CheckSecretName(name)); err != nil {
		return "", httperr.New(httperr.BadRequest, "%v", err)
	}
	return name, cmp.Or(s.apps.CheckSecret(r.Context(), name), s.checkNamespace(namespace))
}

func (s *Service) setSecret(r *http.Request, given secret) (any, error) {
	name, err := s.nameOf(r, given)
	if err != nil {
		return nil, err
	}
	value := given.RawValue
	if len(value) == 0 {
		value = []byte(given.Value)
	}
	switch exists := slices.ContainsFunc(s.apps.Secrets(r.Context()), func(known adminapi.Secret) bool { return known.Name == name }); {
	case len(value) > catalogue.MaxSecret:
		return nil, httperr.New(httperr.BodyTooLarge, "a secret has up to %d bytes", catalogue.MaxSecret)
	case exists && r.Method == http.MethodPost:
		return nil, httperr.New(httperr.Conflict, "the namespace has a secret named %s already; update it", given.Name)
	case !exists && r.Method == http.MethodPut:
		return nil, httperr.New(httperr.NotFound, "the namespace has no secret named %s; create it", given.Name)
	}
	return accepted(s.apps.SetSecret(r.Context(), name, value))
}

func (s *Service) removeSecret(r *http.Request, given secret) (any, error) {
	name, err := s.nameOf(r, given)
	if err != nil {
		return nil, err
	}
	return accepted(s.apps.RemoveSecret(r.Context(), name))
}
