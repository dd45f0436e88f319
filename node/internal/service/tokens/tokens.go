// Package tokens keeps the scoped tokens in the catalogue, as hashes, and recognises
// them. Package admin decides which routes they open.
package tokens

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

const (
	// keyPrefix and a token's name make the catalogue's key for its record.
	keyPrefix    = "token/"
	recordFormat = 1
	maxTokens    = 4096
	// secretPrefix lets people and scanners tell a token from other credentials.
	secretPrefix = "dunlin_token_"
)

// record has no Secret.
type record struct {
	Format int `json:"format"`
	adminapi.Token
	SHA256 []byte `json:"sha256"`
}

// known is a token that has not been removed. life ends when it is, or expires.
type known struct {
	adminapi.Token
	life context.Context
	end  context.CancelFunc
}

// Service is safe for concurrent use.
type Service struct {
	catalogue *catalogue.Replicator
	// onAppToken runs after each change to the catalogue while a token for apps exists.
	onAppToken func()
	background *periodic.Group

	mu     sync.Mutex
	byHash map[[sha256.Size]byte]*known
}

// Open reads the tokens. Once started, it calls onAppToken after each change to the
// catalogue for as long as a token can deploy.
func Open(c *catalogue.Replicator, onAppToken func()) *Service {
	s := &Service{catalogue: c, onAppToken: onAppToken, background: periodic.NewGroup()}
	s.read()
	return s
}

// Start follows the catalogue.
func (s *Service) Start() {
	written, unwatch := s.catalogue.Watch()
	context.AfterFunc(s.background, unwatch)
	follow := func() {
		if s.read(); s.AnyDeploys() {
			s.onAppToken()
		}
	}
	follow()
	s.background.Whenever(written, follow)
}

// Close stops following it.
func (s *Service) Close() { s.background.Close() }

// read ends the life of the tokens that are gone. A record that this release cannot
// read opens nothing.
func (s *Service) read() {
	s.mu.Lock()
	defer s.mu.Unlock()
	byHash := map[[sha256.Size]byte]*known{}
	for _, e := range s.catalogue.List(keyPrefix) {
		var r record
		if json.Unmarshal(e.Value, &r) != nil || r.Format != recordFormat || len(r.SHA256) != sha256.Size || check(r.Token) != nil {
			continue
		}
		hash := [sha256.Size]byte(r.SHA256)
		if byHash[hash] = s.byHash[hash]; byHash[hash] == nil {
			byHash[hash] = newKnown(r.Token)
		}
	}
	for hash, t := range s.byHash {
		if byHash[hash] == nil {
			t.end()
		}
	}
	s.byHash = byHash
}

func newKnown(t adminapi.Token) *known {
	k := &known{Token: t}
	k.life, k.end = context.WithCancel(context.Background())
	return k
}

// Find returns what a token allows, and a context that ends when it is removed or
// expires. The caller must release that. It is nil for a token that is not valid.
func (s *Service) Find(secret string) (_ scope.Scope, valid context.Context, release func()) {
	s.mu.Lock()
	t := s.byHash[sha256.Sum256([]byte(secret))]
	s.mu.Unlock()
	if t == nil || !t.Expires.IsZero() && !time.Now().Before(t.Expires) {
		return scope.Scope{}, nil, nil
	}
	// The timer is the request's, since the clock may have been set since the node started.
	if valid, release = t.life, func() {}; !t.Expires.IsZero() {
		valid, release = context.WithDeadline(t.life, t.Expires)
	}
	return scope.Scope{Name: t.Name, Apps: t.Apps, ReadOnly: t.ReadOnly}, valid, release
}

// List returns the tokens by name, expired ones too.
func (s *Service) List() []adminapi.Token {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []adminapi.Token{}
	for _, t := range s.byHash {
		list = append(list, t.Token)
	}
	slices.SortFunc(list, func(a, b adminapi.Token) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// AnyDeploys reports whether there is a token for apps that is not read-only, even an
// expired one.
func (s *Service) AnyDeploys() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.byHash {
		if !t.ReadOnly {
			return true
		}
	}
	return false
}

func check(t adminapi.Token) error {
	switch _, err := config.ParseName(t.Name); {
	case err != nil:
		return httperr.New(httperr.BadRequest, "%v", err)
	case strings.EqualFold(t.Name, scope.Admin):
		return httperr.New(httperr.BadRequest, "the name %s stands for the admin token; choose another", t.Name)
	case len(t.Apps) == 0 && !t.ReadOnly:
		return httperr.New(httperr.BadRequest, "a token needs the apps that it is for, or must be read-only")
	}
	return scope.CheckPatterns(t.Apps)
}

// Create returns the new token with its secret, which is not kept.
func (s *Service) Create(ctx context.Context, t adminapi.Token) (adminapi.Token, error) {
	if err := check(t); err != nil {
		return t, err
	}
	now := time.Now().UTC()
	if !t.Expires.IsZero() && !t.Expires.After(now) {
		return t, httperr.New(httperr.BadRequest, "the token would have expired already; this node's time is %s", now.Format(time.RFC3339))
	}
	secret := secretPrefix + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	t.Created, t.Expires, t.Secret = now.Truncate(time.Second), t.Expires.UTC(), ""
	e, err := s.catalogue.Update(keyPrefix+t.Name, func(old []byte) ([]byte, error) {
		switch {
		case old != nil:
			return nil, httperr.New(httperr.Conflict, "there is a token named %s already; choose another name, or first run: dunlin token remove %[1]s", t.Name)
		case len(s.catalogue.List(keyPrefix)) >= maxTokens:
			return nil, httperr.New(httperr.Conflict, "there are %d tokens already, which is the limit; remove some", maxTokens)
		}
		return json.Marshal(record{recordFormat, t, hash[:]})
	})
	if err != nil {
		return t, err
	}
	s.read()
	if _, err := s.catalogue.Spread(ctx, e); err != nil {
		// Nobody has its secret, so it would only keep the name from another try.
		_, _ = s.catalogue.Delete(keyPrefix + t.Name)
		s.read()
		return t, httperr.New(httperr.Unreachable, "the token is not made, since no other node has stored it; see `dunlin peers`")
	}
	t.Secret = secret
	return t, nil
}

// Remove revokes a token, and ends the requests that were made with it.
func (s *Service) Remove(ctx context.Context, name string) (adminapi.Accepted, error) {
	if _, exists := s.catalogue.Get(keyPrefix + name); !exists {
		return adminapi.Accepted{}, httperr.New(httperr.NotFound, "there is no token named %.80q", name)
	}
	e, err := s.catalogue.Delete(keyPrefix + name)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	s.read()
	return s.catalogue.Spread(ctx, e)
}
