package openfaas

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

const (
	// namespaceKey and a name make the catalogue's key for a storedNamespace.
	namespaceKey    = "openfaas-namespace/"
	namespaceFormat = 1
	maxNamespaces   = 1000
)

type namespace struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type storedNamespace struct {
	Format int `json:"format"`
	namespace
}

// namespaces lists the default one, those that were created, and those that a
// stack.yml has put a function in.
func (s *Service) namespaces() []string {
	names := []string{openfaas.DefaultNamespace}
	for _, e := range s.Catalogue.List(namespaceKey) {
		names = append(names, strings.TrimPrefix(e.Key, namespaceKey))
	}
	for _, d := range s.apps.Deployments() {
		names = append(names, openfaas.Describe(d.Spec).Namespace)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// inScope reports whether the token has a function in the namespace, or is for it by name.
func (s *Service) inScope(who scope.Scope, namespace string) bool {
	return namespace == openfaas.DefaultNamespace || who.Covers(openfaas.Qualify("*", namespace)) ||
		slices.ContainsFunc(who.Apps, func(pattern string) bool { return strings.HasSuffix(pattern, openfaas.Qualify("", namespace)) }) ||
		slices.ContainsFunc(s.apps.Deployments(), func(d apps.Deployment) bool {
			return who.Covers(d.App) && openfaas.Describe(d.Spec).Namespace == namespace
		})
}

func (s *Service) listNamespaces(r *http.Request) (any, error) {
	return slices.DeleteFunc(s.namespaces(), func(name string) bool { return !s.inScope(scope.From(r.Context()), name) }), nil
}

func (s *Service) hasNamespace(name string) bool {
	return name == openfaas.DefaultNamespace || slices.Contains(s.namespaces(), name)
}

// checkNamespace is for a request that names one in passing, or none.
func (s *Service) checkNamespace(name string) error {
	if !s.hasNamespace(openfaas.NamespaceOr(name)) {
		return httperr.New(httperr.BadRequest, "there is no namespace named %.80q; make it with: faas-cli namespace create", name)
	}
	return nil
}

func (s *Service) findNamespace(r *http.Request) (namespace, error) {
	name := r.PathValue("name")
	if who := scope.From(r.Context()); !s.inScope(who, name) {
		return namespace{}, who.Refuse("none of them is in namespace %.80q", name)
	}
	if !s.hasNamespace(name) {
		return namespace{}, httperr.New(httperr.NotFound, "there is no namespace named %.80q", name)
	}
	stored := storedNamespace{namespaceFormat, namespace{Name: name}}
	if e, ok := s.Catalogue.Get(namespaceKey + name); ok {
		if err := json.Unmarshal(e.Value, &stored); err != nil {
			return namespace{}, fmt.Errorf("the record of namespace %s is damaged: %w", name, err)
		}
	}
	if stored.Format != namespaceFormat {
		return namespace{}, httperr.New(httperr.Conflict, "namespace %s has format %d, which this release cannot read; upgrade this node", name, stored.Format)
	}
	return stored.namespace, nil
}

func (s *Service) getNamespace(r *http.Request) (any, error) { return s.findNamespace(r) }

func (s *Service) createNamespace(r *http.Request, n namespace) (any, error) {
	if err := openfaas.CheckNamespace(n.Name); err != nil {
		return nil, httperr.New(httperr.BadRequest, "%v", err)
	}
	switch names := s.namespaces(); {
	case slices.Contains(names, n.Name):
		return nil, httperr.New(httperr.Conflict, "there is a namespace named %s already", n.Name)
	case len(names) >= maxNamespaces:
		return nil, httperr.New(httperr.Conflict, "there are %d namespaces already; delete one", len(names))
	}
	return s.storeNamespace(r, n)
}

func (s *Service) updateNamespace(r *http.Request, n namespace) (any, error) {
	present, err := s.findNamespace(r)
	if err != nil {
		return nil, err
	}
	n.Name = present.Name
	return s.storeNamespace(r, n)
}

func (s *Service) storeNamespace(r *http.Request, n namespace) (any, error) {
	text, _ := json.Marshal(storedNamespace{namespaceFormat, n}) // Strings always encode.
	e, err := s.Catalogue.Put(namespaceKey+n.Name, text)
	if err != nil {
		return nil, err
	}
	s.Journal.By(scope.Author(r.Context())).Record("", "", "namespace", "namespace %s was set", n.Name)
	_, err = s.Catalogue.Spread(r.Context(), e)
	return n, err
}

func (s *Service) deleteNamespace(r *http.Request) (any, error) {
	n, err := s.findNamespace(r)
	switch {
	case err != nil:
		return nil, err
	case n.Name == openfaas.DefaultNamespace:
		return nil, httperr.New(httperr.Conflict, "the default namespace cannot be deleted")
	case slices.ContainsFunc(s.apps.Deployments(), func(d apps.Deployment) bool { return openfaas.Describe(d.Spec).Namespace == n.Name }):
		return nil, httperr.New(httperr.Conflict, "namespace %s still has functions; remove them first", n.Name)
	case len(s.secretsIn(r.Context(), n.Name)) > 0:
		return nil, httperr.New(httperr.Conflict, "namespace %s still has secrets; remove them first", n.Name)
	}
	e, err := s.Catalogue.Delete(namespaceKey + n.Name)
	if err != nil {
		return nil, err
	}
	s.Journal.By(scope.Author(r.Context())).Record("", "", "namespace", "namespace %s was deleted", n.Name)
	return s.Catalogue.Spread(r.Context(), e)
}
