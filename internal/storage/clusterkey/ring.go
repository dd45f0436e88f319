package clusterkey

import (
	"crypto/ed25519"
	"maps"
	"slices"
	"sync"
)

// Ring is the keys that a running node holds: the one in use, and those that it
// accepts besides. It is safe for concurrent use.
type Ring struct {
	// identity lasts as long as the ring. A connection can thus outlive the key
	// that it was opened with, if a later key vouches for the same identity.
	identity ed25519.PrivateKey

	mu       sync.Mutex
	keys     []Key
	former   func(fingerprint string) []byte
	watchers map[*func()]struct{}
}

// NewRing takes at least one key, the one in use first.
func NewRing(keys []Key) *Ring {
	return &Ring{identity: newIdentity(), keys: slices.Clone(keys), watchers: map[*func()]struct{}{}}
}

// Key returns a Key that is always the one in use, and accepts the ring's others.
func (r *Ring) Key() Key { return Key{ring: r} }

// Set replaces the keys, as given to NewRing.
func (r *Ring) Set(keys []Key) {
	r.mu.Lock()
	removal := slices.ContainsFunc(r.keys, func(old Key) bool { return !slices.Contains(keys, old) })
	r.keys = slices.Clone(keys)
	watchers := slices.Collect(maps.Keys(r.watchers))
	r.mu.Unlock()
	if removal {
		for _, removed := range watchers {
			(*removed)()
		}
	}
}

// SetFormer gives the source of the wrapping keys of cluster keys that the ring no
// longer holds. It returns nil for one that it lacks.
func (r *Ring) SetFormer(wrappingKey func(fingerprint string) []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.former = wrappingKey
}

// Accepted returns the keys that k accepts now, the one in use first. They follow
// no ring. The caller must not change the slice.
func (k Key) Accepted() []Key {
	if k.ring == nil {
		return []Key{k}
	}
	k.ring.mu.Lock()
	defer k.ring.mu.Unlock()
	return k.ring.keys
}

// OnRemoval calls removed, which must not block, whenever k has stopped accepting
// a key.
func (k Key) OnRemoval(removed func()) (stop func()) {
	r := k.ring
	if r == nil {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers[&removed] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, &removed)
	}
}

// WrappingKeyOf returns the WrappingKey of an accepted or former key, or nil.
func (k Key) WrappingKeyOf(fingerprint string) []byte {
	for _, key := range k.Accepted() {
		if key.Fingerprint() == fingerprint {
			return key.WrappingKey()
		}
	}
	if k.ring == nil {
		return nil
	}
	k.ring.mu.Lock()
	former := k.ring.former
	k.ring.mu.Unlock()
	if former == nil {
		return nil
	}
	return former(fingerprint)
}

// Fingerprints returns that of each key.
func Fingerprints(keys []Key) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.Fingerprint()
	}
	return names
}
