// Package identity says who makes a call: the tenant that its API key or its word
// establishes, or the one that it inherits by a signed context. It takes no lock.
package identity

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/node/internal/routing/callcontext"
)

// The headers that it reads, in their canonical form.
const (
	TenantHeader = "X-Dunlin-Tenant"
	TraceHeader  = "Traceparent"
	keyHeader    = "X-Dunlin-Key"
)

// Keys maps the SHA-256 of each API key to its tenant or project.
type Keys map[[sha256.Size]byte]string

// Caller is who makes a call.
type Caller struct {
	Tenant string
	// Depth is the call's.
	Depth int
	// Deadline is that of the call which makes this one, or zero.
	Deadline time.Time
}

// Verifier checks callers' claims. It is safe for concurrent use.
type Verifier struct {
	contexts   *callcontext.Signer
	requireKey bool
	keys       atomic.Pointer[Keys]
}

// NewVerifier returns one that knows no API key yet.
func NewVerifier(contexts *callcontext.Signer, requireKey bool) *Verifier {
	v := &Verifier{contexts: contexts, requireKey: requireKey}
	v.SetKeys(nil)
	return v
}

// SetKeys replaces the API keys.
func (v *Verifier) SetKeys(keys Keys) { v.keys.Store(&keys) }

// HasKeys reports whether any tenant has an API key.
func (v *Verifier) HasKeys() bool { return len(*v.keys.Load()) > 0 }

// Identify returns the caller that a request's headers establish, or an error to
// answer with. If its context has a trace and h has none, it adds that to h.
func (v *Verifier) Identify(h http.Header) (caller Caller, err error) {
	if text := first(h[callcontext.Header]); text != "" {
		switch parent, err := v.contexts.Verify(text, time.Now()); {
		case err == nil:
			caller = Caller{cmp.Or(parent.Tenant, tenant.Default), int(parent.Depth) + 1, parent.Deadline}
			if parent.Trace != "" && first(h[TraceHeader]) == "" {
				h[TraceHeader] = []string{parent.Trace}
			}
		case !errors.Is(err, callcontext.ErrForeign): // One cluster may be a function of another.
			return Caller{}, httperr.New(httperr.Unauthorized, "%s: %v", callcontext.Header, err)
		}
	}
	if key := first(h[keyHeader]); caller.Tenant == "" || key != "" {
		caller.Tenant, err = v.claimed(first(h[TenantHeader]), key)
	}
	return caller, err
}

// Tenant is Identify for those who need only the tenant.
func (v *Verifier) Tenant(h http.Header) (string, error) {
	caller, err := v.Identify(h)
	return caller.Tenant, err
}

// claimed returns the tenant that a client's word or key establishes.
func (v *Verifier) claimed(named, key string) (string, error) {
	if named != "" {
		if err := tenant.Check(named); err != nil {
			return "", httperr.New(httperr.BadHeader, "%s: %v", TenantHeader, err)
		}
		named = tenant.Whole(named)
	}
	switch {
	case key == "" && v.requireKey:
		return "", httperr.New(httperr.Unauthorized, "calls need a tenant's API key in "+keyHeader)
	case key == "" && named != "" && v.HasKeys():
		return "", httperr.New(httperr.Unauthorized, "tenants have API keys here, so "+TenantHeader+" alone is not believed; send the key in "+keyHeader)
	case key == "":
		return cmp.Or(named, tenant.Default), nil
	}
	holder, known := (*v.keys.Load())[sha256.Sum256([]byte(key))]
	switch {
	case !known:
		return "", httperr.New(httperr.Unauthorized, "the key in "+keyHeader+" is not known, or has been revoked")
	case tenant.Project(named) == holder:
		return named, nil // A project's key may act for any of its users.
	}
	return tenant.Whole(holder), nil
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
