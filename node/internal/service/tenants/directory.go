package tenants

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// A tenant's name follows tenantPrefix in the catalogue, and a key's ID keyPrefix.
const (
	tenantPrefix, keyPrefix = "tenant/", "tenant-key/"
	// A key for some functions has limitedVersion, so that it opens nothing at a node of
	// an earlier release.
	recordVersion, limitedVersion = 1, 2
	// maxRecords bounds each of the two kinds.
	maxRecords = 16384
)

// record is a tenant or a key. Of a key only the hash is kept.
type record struct {
	Version   int       `json:"version"`
	Share     float64   `json:"share,omitempty"`
	Tenant    string    `json:"tenant,omitempty"`
	SHA256    []byte    `json:"sha256,omitempty"`
	Created   time.Time `json:"created,omitzero"`
	Functions []string  `json:"functions,omitempty"`
}

// each visits the records of one kind in order. One that this release cannot read
// is given as the zero record.
func (s *Service) each(prefix string, visit func(name string, r record)) {
	for _, e := range s.Catalogue.List(prefix) {
		var r record
		if json.Unmarshal(e.Value, &r) != nil || r.Version != recordVersion && r.Version != limitedVersion {
			r = record{}
		}
		visit(strings.TrimPrefix(e.Key, prefix), r)
	}
}

func (s *Service) readDirectory() {
	s.reading.Lock()
	defer s.reading.Unlock()
	shares, keys := map[string]float64{}, identity.Keys{}
	s.each(keyPrefix, func(_ string, r record) {
		if len(r.SHA256) == sha256.Size && tenant.Check(r.Tenant) == nil {
			keys[[sha256.Size]byte(r.SHA256)], shares[r.Tenant] = identity.Key{Holder: r.Tenant, Functions: r.Functions}, 0
		} else {
			keys[[sha256.Size]byte{}] = identity.Key{} // It opens nothing, but bare headers stay barred.
		}
	})
	s.each(tenantPrefix, func(name string, r record) { shares[name] = min(r.Share, config.MaxShare) })
	s.Callers.SetKeys(keys)
	s.Ledger.WithLedger(func(l *fairshare.Ledger, _ time.Duration) { l.Declare(shares) })
}

func checkName(name string) error {
	if err := tenant.Check(name); err != nil {
		return httperr.New(httperr.BadRequest, "%v", err)
	}
	return nil
}

func (s *Service) put(ctx context.Context, prefix, name string, r record) (adminapi.Accepted, error) {
	if _, known := s.Catalogue.Get(prefix + name); !known && len(s.Catalogue.List(prefix)) >= maxRecords {
		return adminapi.Accepted{}, httperr.New(httperr.Conflict, "there are %d already, which is the limit; remove some", maxRecords)
	}
	if r.Version = recordVersion; len(r.Functions) > 0 {
		r.Version = limitedVersion
	}
	value, _ := json.Marshal(r) // The share has been checked.
	e, err := s.Catalogue.Put(prefix+name, value)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	s.readDirectory()
	return s.Catalogue.Spread(ctx, e)
}

func (s *Service) remove(ctx context.Context, prefix, name, what string) (adminapi.Accepted, error) {
	if _, known := s.Catalogue.Get(prefix + name); !known {
		return adminapi.Accepted{}, httperr.New(httperr.NotFound, "there is no %s %.140q", what, name)
	}
	e, err := s.Catalogue.Delete(prefix + name)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	s.readDirectory()
	return s.Catalogue.Spread(ctx, e)
}

// Tenants lists what has been declared.
func (s *Service) Tenants() []adminapi.Tenant {
	list := []adminapi.Tenant{}
	s.each(tenantPrefix, func(name string, r record) { list = append(list, adminapi.Tenant{Name: name, Share: r.Share}) })
	return list
}

// Declare gives a project or a user its share.
func (s *Service) Declare(ctx context.Context, name string, share float64) (adminapi.Accepted, error) {
	if err := checkName(name); err != nil {
		return adminapi.Accepted{}, err
	}
	if share != 0 && (share < config.MinShare || share > config.MaxShare) {
		return adminapi.Accepted{}, httperr.New(httperr.BadRequest,
			"the share is %g; give from %g to %g, or 0 for the default", share, config.MinShare, config.MaxShare)
	}
	return s.put(ctx, tenantPrefix, name, record{Share: share})
}

// Remove takes back a declaration. It will not leave a key that works for a tenant
// which the operator takes to be gone.
func (s *Service) Remove(ctx context.Context, name string) (adminapi.Accepted, error) {
	for _, key := range s.Keys() {
		if key.Tenant == name || tenant.Project(key.Tenant) == name {
			return adminapi.Accepted{}, httperr.New(httperr.Conflict,
				"%s has an API key; revoke it first with: dunlin tenant key revoke %s", key.Tenant, key.ID)
		}
	}
	return s.remove(ctx, tenantPrefix, name, "declared tenant")
}

// Keys lists the API keys, without their secrets.
func (s *Service) Keys() []adminapi.Key {
	list := []adminapi.Key{}
	s.each(keyPrefix, func(id string, r record) {
		list = append(list, adminapi.Key{ID: id, Tenant: r.Tenant, Functions: r.Functions, Created: r.Created})
	})
	return list
}

// NewKey makes an API key for a project or a user. With patterns, it calls only the
// functions that they fit.
func (s *Service) NewKey(ctx context.Context, name string, functions ...string) (adminapi.Key, error) {
	if err := cmp.Or(checkName(name), scope.CheckPatterns(functions)); err != nil {
		return adminapi.Key{}, err
	}
	secret := "dunlin_" + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	key := adminapi.Key{ID: hex.EncodeToString(hash[:6]), Tenant: name, Functions: functions, Created: time.Now().UTC().Truncate(time.Second), Secret: secret}
	_, err := s.put(ctx, keyPrefix, key.ID, record{Tenant: name, Functions: functions, SHA256: hash[:], Created: key.Created})
	return key, err
}

// Revoke removes an API key.
func (s *Service) Revoke(ctx context.Context, id string) (adminapi.Accepted, error) {
	return s.remove(ctx, keyPrefix, id, "key with the ID")
}
