// Package catalogue owns the state that all nodes of a cluster share without a
// leader: a map from keys to opaque values, in which the last writer wins.
//
// Any node may write. Nodes that have exchanged their entries hold the same map,
// in whatever order and however often those arrived. A deleted key keeps a
// tombstone for ever, so that a node which was away cannot revive it. Nothing is
// visible, acknowledged or passed on before it is on disk.
//
// The caller opens a [Catalogue], registers it with the peers' gRPC server and
// starts a [Replicator], which it tells of peers whose Digest differs. Values
// are stored as given: pass a secret through [SealSecret] first.
package catalogue

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
)

// Config is what Open needs.
type Config struct {
	// Path is the database file. Its folder must exist.
	Path   string
	NodeID string
	// OnConflict, unless nil, hears once of each write of this node that loses to
	// a concurrent one. It may use the catalogue, and should return soon.
	OnConflict func(Conflict)
	// Now is time.Now by default.
	Now func() time.Time
}

// Catalogue is this node's copy of the map. It is safe for concurrent use.
type Catalogue struct {
	config Config
	db     *boltstore.DB

	// writing is held for a whole change, and mu only to install it, so that reads
	// never wait for the disk. Either is enough to read replica.
	writing sync.Mutex
	mu      sync.RWMutex
	replica *replica
	// serial counts the local writes since Open, and written has each key's last.
	serial   uint64
	written  map[string]uint64
	watchers map[periodic.Signal]struct{}
}

// Open loads the catalogue, or creates an empty one.
func Open(config Config) (*Catalogue, error) {
	if err := checkText("node ID", config.NodeID, maxNodeID); err != nil {
		return nil, err
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	db, entries, err := openDisk(config.Path)
	if err != nil {
		return nil, err
	}
	c := &Catalogue{
		config: config, db: db, replica: newReplica(config.NodeID),
		written: make(map[string]uint64), watchers: make(map[periodic.Signal]struct{}),
	}
	c.replica.apply(entries, config.Now())
	return c, nil
}

// Close releases the file. Reads still work afterwards, and writes fail.
func (c *Catalogue) Close() error { return c.db.Close() }

// Get returns the key's entry, and false if there is none or it is deleted.
func (c *Catalogue) Get(key string) (Entry, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	e, ok := c.replica.entries[key]
	return e, ok && !e.Deleted
}

// List returns the entries whose keys start with prefix, in the order of their
// keys and without those that are deleted.
func (c *Catalogue) List(prefix string) []Entry {
	var entries []Entry
	c.mu.RLock()
	for key, e := range c.replica.entries {
		if !e.Deleted && strings.HasPrefix(key, prefix) {
			entries = append(entries, e)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Key, b.Key) })
	return entries
}

// Digest is equal on nodes that hold the same entries, and 0 if there are none.
func (c *Catalogue) Digest() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.replica.digest
}

// Update sets the key to what change returns for a copy of its value, which is
// nil only if there is none. No other change on this node comes in between, so
// change may read the catalogue but not write to it. If change fails, nothing is
// written and Update returns that error.
func (c *Catalogue) Update(key string, change func(old []byte) ([]byte, error)) (Entry, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	var old []byte
	if e, ok := c.Get(key); ok {
		old = append([]byte{}, e.Value...)
	}
	value, err := change(old)
	if err != nil {
		return Entry{}, err
	}
	return c.write(key, bytes.Clone(value), false)
}

// Put sets the key, whatever it held.
func (c *Catalogue) Put(key string, value []byte) (Entry, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.write(key, bytes.Clone(value), false)
}

// Delete writes a tombstone, even for a key that this node has not heard of.
func (c *Catalogue) Delete(key string) (Entry, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.write(key, nil, true)
}

// Watch returns a channel that is ready whenever the catalogue has changed
// since it was last received from. Call stop when done with it.
func (c *Catalogue) Watch() (changed <-chan struct{}, stop func()) {
	watcher := make(chan struct{}, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers[watcher] = struct{}{}
	return watcher, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, watcher)
	}
}

func (c *Catalogue) write(key string, value []byte, deleted bool) (Entry, error) {
	e, err := c.replica.write(key, value, deleted, c.config.Now())
	if err == nil {
		err = c.store([]Entry{e})
	}
	if err != nil {
		return Entry{}, fmt.Errorf("write %.80q to the catalogue: %w", key, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.install([]Entry{e})
	c.serial++
	c.written[key], e.serial = c.serial, c.serial
	return e, nil
}

// merge stores those of a peer's entries that win. One that is refused does not
// hold up the rest.
func (c *Catalogue) merge(incoming []Entry) error {
	c.writing.Lock()
	winners, conflicts, refused := c.replica.merge(incoming)
	if len(winners) > 0 {
		if err := c.store(winners); err != nil {
			c.writing.Unlock()
			return fmt.Errorf("write to the catalogue: %w", err)
		}
		c.mu.Lock()
		c.install(winners)
		c.mu.Unlock()
	}
	c.writing.Unlock()
	if c.config.OnConflict != nil {
		for _, conflict := range conflicts {
			c.config.OnConflict(conflict)
		}
	}
	return refused
}

// install needs both locks.
func (c *Catalogue) install(entries []Entry) {
	c.replica.apply(entries, c.config.Now())
	for watcher := range c.watchers {
		watcher.Raise()
	}
}

func (c *Catalogue) lastSerial() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.serial
}

// writtenAfter returns the present entries of the keys written here after the
// given serial, and the last serial that they cover.
func (c *Catalogue) writtenAfter(serial uint64) ([]Entry, uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var keys []string
	for key, last := range c.written {
		if last > serial {
			keys = append(keys, key)
		}
	}
	// In the order of writing, so that a secret arrives before the app that uses it.
	slices.SortFunc(keys, func(a, b string) int { return cmp.Compare(c.written[a], c.written[b]) })
	return c.replica.lookup(keys), c.serial
}

func (c *Catalogue) lookup(keys []string) []Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.replica.lookup(keys)
}

func (c *Catalogue) diff(index map[string]version) (pull, push []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.replica.diff(index)
}

func (c *Catalogue) index() map[string]version {
	c.mu.RLock()
	defer c.mu.RUnlock()
	index := make(map[string]version, len(c.replica.entries))
	for key, e := range c.replica.entries {
		index[key] = e.version()
	}
	return index
}
