package async

import (
	"cmp"
	"sync"
)

// maxRecent is how many keys a recent remembers at least. It has twice as many at most.
const maxRecent = 1 << 16

// recent maps the latest keys to nodes. Its zero value is ready, and safe for concurrent use.
type recent[K comparable] struct {
	mu         sync.Mutex
	young, old map[K]string
}

func (r *recent[K]) get(key K) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.young[key], r.old[key])
}

func (r *recent[K]) set(key K, node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.put(key, node)
}

// first sets a key unless it has a node, and returns the one that it then has.
func (r *recent[K]) first(key K, node string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	node = cmp.Or(r.young[key], r.old[key], node)
	r.put(key, node)
	return node
}

func (r *recent[K]) put(key K, node string) {
	if r.young == nil || len(r.young) >= maxRecent {
		r.young, r.old = map[K]string{}, r.young
	}
	r.young[key] = node
}
