package apps

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

// SetSecret stores a value under a valid name. The functions that use it are
// then replaced, one by one.
func (s *Service) SetSecret(ctx context.Context, name string, value []byte) (adminapi.Accepted, error) {
	if err := s.CheckSecret(ctx, name); err != nil {
		return adminapi.Accepted{}, err
	}
	sealed, err := catalogue.SealSecret(name, value, s.Key)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	e, err := s.Catalogue.Put(secretKey+name, sealed)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	s.Journal.Record("", "", "secret", "secret %s was set", name)
	return s.spread(ctx, e), nil
}

// RemoveSecret deletes a secret that no function uses.
func (s *Service) RemoveSecret(ctx context.Context, name string) (adminapi.Accepted, error) {
	if err := s.CheckSecret(ctx, name); err != nil {
		return adminapi.Accepted{}, err
	}
	g := s.seen(ctx)
	if _, exists := g.secrets[name]; !exists {
		return adminapi.Accepted{}, notFound("secret", name, slices.Sorted(maps.Keys(g.secrets)))
	}
	if users := g.usersOf(name); len(users) > 0 {
		return adminapi.Accepted{}, refusal("secret %s is used by %s; deploy without it first", name, strings.Join(users, ", "))
	}
	e, err := s.Catalogue.Delete(secretKey + name)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	s.Journal.Record("", "", "secret", "secret %s was removed", name)
	return s.spread(ctx, e), nil
}

// Secrets lists the secrets, without their values.
func (s *Service) Secrets(ctx context.Context) []adminapi.Secret {
	g, list := s.seen(ctx), []adminapi.Secret{}
	for _, name := range slices.Sorted(maps.Keys(g.secrets)) {
		list = append(list, adminapi.Secret{Name: name, Updated: time.UnixMicro(g.secrets[name].Stamp.Time).UTC(), UsedBy: g.usersOf(name)})
	}
	return list
}

func (g *goals) usersOf(secret string) []string {
	users := []string{}
	for name, f := range g.functions {
		if slices.Contains(f.spec.NeededSecrets(), secret) {
			users = append(users, name)
		}
	}
	slices.Sort(users)
	return users
}
