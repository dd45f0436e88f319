// Package callcontext signs and checks X-Dunlin-Context, which a function is given
// with each call and passes on in the calls that it makes. Any node of the cluster
// can check one, and none keeps a record of it.
package callcontext

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
)

// Header is the header's name, in canonical form.
const Header = "X-Dunlin-Context"

// A context is base64 of a key's ID (4 bytes), the expiry and the deadline in Unix
// microseconds (8 each), the depth, with Remote as its top bit (1), the length of the
// trace (1), the trace, the tenant, and half of an HMAC-SHA256 of all that.
const (
	idSize, fixedSize, macSize = 4, 22, 16
	maxTrace, maxText          = 255, 1024
	remoteBit                  = 0x80
)

var encoding = base64.RawURLEncoding.Strict()

// The errors of Verify.
var (
	ErrForged  = errors.New("no node has issued it; pass it on unchanged, or leave it out")
	ErrExpired = errors.New("it has expired; it lasts for the timeout of the call that it came with, by the nodes' clocks")
	// ErrForeign is for one under a key that this cluster does not have.
	ErrForeign = errors.New("it is another cluster's")
)

// Context is what a nested call inherits from the call that makes it.
type Context struct {
	// Tenant is empty for the default one. Trace is a traceparent, or empty.
	Tenant, Trace string
	// Depth is that of the call which makes the nested one.
	Depth uint8
	// Remote is set if it was given to a url, which has only the clients' ports to call.
	Remote bool
	// Deadline is zero for none.
	Deadline, Expiry time.Time
}

// Signer follows the cluster's keys. It is safe for concurrent use.
type Signer struct {
	ring  clusterkey.Key
	grace time.Duration
	keys  atomic.Pointer[keySet]
	// lastExpiry is the latest that has been signed, in Unix seconds.
	lastExpiry atomic.Int64
	following  sync.Mutex
}

type keySet struct {
	accepted []clusterkey.Key
	// all has those, in their order, and then the ones that have been removed.
	all []*signingKey
}

type signingKey struct {
	from clusterkey.Key
	id   [idSize]byte
	macs sync.Pool
	// until is zero, or when a key that has been removed stops counting.
	until time.Time
}

// mac has its own room, so that signing allocates nothing.
type mac struct {
	hash.Hash
	room []byte
}

// NewSigner returns a signer, to be stopped when the node is done. A call may outlast
// a rotation, so a key that has been removed still counts for grace, or until all
// that this node has signed has expired.
func NewSigner(ring clusterkey.Key, grace time.Duration) (s *Signer, stop func()) {
	s = &Signer{ring: ring, grace: grace}
	s.keys.Store(new(keySet))
	s.current(time.Now())
	return s, ring.OnRemoval(func() { s.current(time.Now()) })
}

func newSigningKey(from clusterkey.Key, until time.Time) *signingKey {
	k, secret := &signingKey{from: from, until: until}, from.ContextKey()
	id := sha256.Sum256(secret)
	k.id = [idSize]byte(id[:])
	k.macs.New = func() any { return &mac{Hash: hmac.New(sha256.New, secret)} }
	return k
}

// current returns the keys that count, the one in use first.
func (s *Signer) current(now time.Time) []*signingKey {
	if set := s.keys.Load(); slices.Equal(set.accepted, s.ring.Accepted()) {
		return set.all
	}
	s.following.Lock()
	defer s.following.Unlock()
	set := &keySet{accepted: s.ring.Accepted()}
	for _, key := range set.accepted {
		set.all = append(set.all, newSigningKey(key, time.Time{}))
	}
	for _, old := range s.keys.Load().all {
		switch {
		case slices.Contains(set.accepted, old.from):
		case old.until.IsZero():
			set.all = append(set.all, newSigningKey(old.from, time.Unix(max(now.Add(s.grace).Unix(), s.lastExpiry.Load())+1, 0)))
		case now.Before(old.until):
			set.all = append(set.all, old)
		}
	}
	s.keys.Store(set)
	return set.all
}

// Append appends the header's value to b.
func (s *Signer) Append(b []byte, now time.Time, c Context) []byte {
	for expiry := c.Expiry.Unix(); ; {
		if last := s.lastExpiry.Load(); expiry <= last || s.lastExpiry.CompareAndSwap(last, expiry) {
			break
		}
	}
	var deadline int64
	if !c.Deadline.IsZero() {
		deadline = c.Deadline.UnixMicro()
	}
	if len(c.Trace) > maxTrace {
		c.Trace = ""
	}
	if c.Remote {
		c.Depth |= remoteBit
	}
	k := s.current(now)[0]
	m := k.macs.Get().(*mac)
	defer k.macs.Put(m)
	data := binary.BigEndian.AppendUint64(append(m.room[:0], k.id[:]...), uint64(c.Expiry.UnixMicro()))
	data = append(binary.BigEndian.AppendUint64(data, uint64(deadline)), c.Depth, byte(len(c.Trace)))
	data = append(append(data, c.Trace...), c.Tenant...)
	m.Reset()
	m.Write(data)
	m.room = m.Sum(data)
	return encoding.AppendEncode(b, m.room[:len(data)+macSize])
}

// Verify returns what the header's value stands for.
func (s *Signer) Verify(text string, now time.Time) (Context, error) {
	data, err := encoding.DecodeString(text[:min(len(text), maxText)])
	if err != nil || len(data) < fixedSize+macSize {
		return Context{}, ErrForged
	}
	data, sum := data[:len(data)-macSize], data[len(data)-macSize:]
	keys := s.current(now)
	at := slices.IndexFunc(keys, func(k *signingKey) bool { return k.id == [idSize]byte(data) })
	if at < 0 {
		return Context{}, ErrForeign
	}
	k := keys[at]
	m := k.macs.Get().(*mac)
	defer k.macs.Put(m)
	m.Reset()
	m.Write(data)
	m.room = m.Sum(m.room[:0])
	traceEnd := fixedSize + int(data[fixedSize-1])
	if !hmac.Equal(sum, m.room[:macSize]) || traceEnd > len(data) {
		return Context{}, ErrForged
	}
	c := Context{
		Expiry: time.UnixMicro(int64(binary.BigEndian.Uint64(data[idSize:]))),
		Depth:  data[fixedSize-2] &^ remoteBit, Remote: data[fixedSize-2]&remoteBit != 0,
		Trace: string(data[fixedSize:traceEnd]), Tenant: string(data[traceEnd:]),
	}
	if deadline := int64(binary.BigEndian.Uint64(data[idSize+8:])); deadline != 0 {
		c.Deadline = time.UnixMicro(deadline)
	}
	if now.After(c.Expiry) || !k.until.IsZero() && now.After(k.until) {
		return Context{}, ErrExpired
	}
	return c, nil
}
