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

// Keys maps the SHA-256 of each API key to what it stands for.
type Keys map[[sha256.Size]byte]Key

// Key belongs to a tenant or project. Functions are patterns for the names that it may
// call; without any it may call all.
type Key struct {
	Holder    string
	Functions []string
}

// Caller is who makes a call.
type Caller struct {
	Tenant string
	// Depth is the call's.
	Depth int
	// Deadline is that of the call which makes this one, or zero.
	Deadline time.Time
	Barred   Barred

	// byContext is what its context lifts of that, unless it comes from outside.
	byContext Barred
	keyless   bool
	// functions are its key's.
	functions []string
}

// Verifier checks callers' claims. It is safe for concurrent use.
type Verifier struct {
	contexts   *callcontext.Signer
	requireKey bool
	keys       atomic.Pointer[Keys]
	unsure     atomic.Bool
}

// NewVerifier returns one that knows no API key yet.
func NewVerifier(contexts *callcontext.Signer, requireKey bool) *Verifier {
	v := &Verifier{contexts: contexts, requireKey: requireKey}
	v.SetKeys(nil)
	return v
}

// SetKeys replaces the API keys.
func (v *Verifier) SetKeys(keys Keys) { v.keys.Store(&keys) }

// SetUnsure says whether there may be keys that the node has never heard of. Meanwhile
// it believes no tenant's bare name.
func (v *Verifier) SetUnsure(unsure bool) { v.unsure.Store(unsure) }

// Unsure reports what SetUnsure last said.
func (v *Verifier) Unsure() bool { return v.unsure.Load() }

var errUnsure = httperr.New(httperr.Rejected, "this node is new and has not met its peers, so it cannot tell who is calling; try another")

// HasKeys reports whether any tenant has an API key.
func (v *Verifier) HasKeys() bool { return len(*v.keys.Load()) > 0 }

// Identify returns the caller that a request's headers establish, or an error to
// answer with. If its context has a trace and h has none, it adds that to h.
func (v *Verifier) Identify(h http.Header) (caller Caller, err error) {
	caller.Barred, caller.keyless = lacksKey|outsider, true
	if text := first(h[callcontext.Header]); text != "" {
		switch parent, err := v.contexts.Verify(text, time.Now()); {
		case err == nil:
			caller.Tenant, caller.Depth, caller.Deadline = cmp.Or(parent.Tenant, tenant.Default), int(parent.Depth)+1, parent.Deadline
			// Where there are keys, only a key gives a call a tenant.
			if caller.byContext = outsider; parent.Tenant != "" && parent.Tenant != tenant.Default && v.HasKeys() {
				caller.byContext |= lacksKey
			}
			if parent.Remote {
				caller.Via(Machine)
			}
			if parent.Trace != "" && first(h[TraceHeader]) == "" {
				h[TraceHeader] = []string{parent.Trace}
			}
		case !errors.Is(err, callcontext.ErrForeign): // One cluster may be a function of another.
			return Caller{}, httperr.New(httperr.Unauthorized, "%s: %v", callcontext.Header, err)
		}
	}
	if key := first(h[keyHeader]); caller.Tenant == "" || key != "" {
		caller.Tenant, caller.functions, err = v.claimed(first(h[TenantHeader]), key)
		if key != "" && err == nil {
			caller.Barred, caller.keyless = caller.Barred&^lacksKey, false
		}
	}
	return caller, err
}

// Tenant is Identify for those who need only the tenant.
func (v *Verifier) Tenant(h http.Header) (string, error) {
	caller, err := v.Identify(h)
	return caller.Tenant, err
}

// claimed returns the tenant that a client's word or key establishes, and the key's functions.
func (v *Verifier) claimed(named, key string) (_ string, functions []string, _ error) {
	if named != "" {
		if err := tenant.Check(named); err != nil {
			return "", nil, httperr.New(httperr.BadHeader, "%s: %v", TenantHeader, err)
		}
		named = tenant.Whole(named)
	}
	unsure := v.Unsure() // The keys are set before this is cleared.
	switch {
	case key == "" && v.requireKey:
		return "", nil, httperr.New(httperr.Unauthorized, "calls need a tenant's API key in "+keyHeader)
	case key == "" && named != "" && v.HasKeys():
		return "", nil, httperr.New(httperr.Unauthorized, "tenants have API keys here, so "+TenantHeader+" alone is not believed; send the key in "+keyHeader)
	case key == "" && named != "" && unsure:
		return "", nil, errUnsure
	case key == "":
		return cmp.Or(named, tenant.Default), nil, nil
	}
	held, known := (*v.keys.Load())[sha256.Sum256([]byte(key))]
	switch {
	case !known && unsure:
		return "", nil, errUnsure
	case !known:
		return "", nil, httperr.New(httperr.Unauthorized, "the key in "+keyHeader+" is not known, or has been revoked")
	case tenant.Project(named) == held.Holder:
		return named, held.Functions, nil // A project's key may act for any of its users.
	}
	return tenant.Whole(held.Holder), held.Functions, nil
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
