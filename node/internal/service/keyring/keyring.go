// Package keyring keeps a running node in step with its cluster key file, and
// keeps secrets and stored data readable when keys come and go.
//
// Keys reach a node only through that file. The cluster's own channels would not
// do, since the key that protects them may be the one that has leaked.
package keyring

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

const (
	pollInterval = time.Second
	// settleTime is how long a changed file must stay the same. One that is half
	// written could otherwise pass for the removal of a key.
	settleTime = 100 * time.Millisecond

	historyFile, historyVersion = "keys.json", 1
	usedFile, usedVersion       = "keys-used.json", 1
	maxHistory                  = 256
)

// File is a key file and the ring that follows it.
type File struct {
	Ring *clusterkey.Ring
	path string
	Options

	// history has the fingerprints that this node has held, oldest first. Those that
	// came together share an element. It belongs to Follow, as does removed.
	history [][]string
	// used has the fingerprints of those that have been in use, and so may have
	// encrypted stored calls and jobs.
	used []string
	// removed has the keys that left the ring, until secrets can do without them.
	removed []clusterkey.Key

	mu      sync.Mutex
	problem string
}

// Options are what Follow needs.
type Options struct {
	Dir       *datadir.Dir
	Catalogue *catalogue.Catalogue
	// SetGossipKeys takes the key in use, and the others.
	SetGossipKeys func(key []byte, others [][]byte) error
	Log           *zap.Logger
}

// Open reads the file at path or, if that is empty, this user's default key.
func Open(path string) (_ *File, err error) {
	if path == "" {
		if _, err = clusterkey.LoadDefault(); err == nil {
			path, err = clusterkey.DefaultPath()
		}
		if err != nil {
			return nil, err
		}
	}
	keys, err := clusterkey.LoadAll(path)
	if err != nil {
		return nil, err
	}
	return &File{Ring: clusterkey.NewRing(keys), path: path}, nil
}

// GossipKeys returns the gossip key of the first, and those of the rest.
func GossipKeys(keys []clusterkey.Key) (key []byte, others [][]byte) {
	for _, other := range keys[1:] {
		others = append(others, other.GossipKey())
	}
	return keys[0].GossipKey(), others
}

// Follow applies each change of the file, until stop is called.
func (f *File) Follow(o Options) (stop func(), err error) {
	f.Options = o
	var history [][]string
	if _, err = o.Dir.Read(historyFile, historyVersion, &history); err == nil {
		f.history = history
	}
	if err = o.Dir.SetAside(historyFile, err); err != nil {
		return nil, err
	}
	_, err = o.Dir.Read(usedFile, usedVersion, &f.used)
	if err = o.Dir.SetAside(usedFile, err); err != nil {
		return nil, err
	}
	failure := f.provide(f.Ring.Key().Accepted())
	f.report(failure)
	// A pipe can be read only once.
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return func() {}, nil
	}
	follower := periodic.NewGroup()
	follower.Every(pollInterval, func() {
		failure = f.poll(follower, failure != nil)
		f.report(failure)
	})
	return follower.Close, nil
}

func (f *File) poll(ctx context.Context, retry bool) error {
	held := f.Ring.Key().Accepted()
	keys, err := clusterkey.LoadAll(f.path)
	if !slices.Equal(keys, held) {
		first := keys
		if !backoff.Sleep(ctx, settleTime) {
			return nil
		}
		if keys, err = clusterkey.LoadAll(f.path); !slices.Equal(keys, first) {
			keys = held // The next poll looks again.
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("the node keeps the keys that it has: %w", err)
	case !slices.Equal(keys, held):
		return f.change(held, keys)
	case retry:
		return f.provide(keys)
	}
	return nil
}

func (f *File) change(held, keys []clusterkey.Key) error {
	f.removed = slices.DeleteFunc(slices.Concat(f.removed, held), func(k clusterkey.Key) bool { return slices.Contains(keys, k) })
	// A full disk must not keep a leaked key in force, so the change goes on.
	err := f.provide(keys)
	f.Ring.Set(keys)
	names := clusterkey.Fingerprints(keys)
	f.Log.Info("the cluster keys have changed", zap.String("in_use", names[0]), zap.Strings("accepted", names[1:]))
	return errors.Join(err, f.SetGossipKeys(GossipKeys(keys)))
}

// provide sees to it that keys[0] alone will open all that is stored. It keeps under that
// key the older ones, and those that were removed while something may need them. A
// newer key is otherwise never kept under an older one, which may have leaked.
func (f *File) provide(keys []clusterkey.Key) error {
	err := errors.Join(f.remember(keys), f.rememberUse(keys[0].Fingerprint()))
	for _, other := range slices.Concat(keys[1:], f.removed) {
		older := f.age(other.Fingerprint()) < f.age(keys[0].Fingerprint())
		needed := slices.Contains(f.used, other.Fingerprint()) || f.Catalogue.HasSecretsUnder(other.Fingerprint())
		if older || slices.Contains(f.removed, other) && needed {
			err = errors.Join(err, f.Catalogue.KeepOldKey(other, keys[0]))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot store what keeps secrets readable under a new key: %w", err)
	}
	f.removed = nil
	return nil
}

// age is a key's place in the history, or -1.
func (f *File) age(fingerprint string) int {
	return slices.IndexFunc(f.history, func(together []string) bool { return slices.Contains(together, fingerprint) })
}

func (f *File) remember(keys []clusterkey.Key) error {
	fresh := slices.DeleteFunc(clusterkey.Fingerprints(keys), func(name string) bool { return f.age(name) >= 0 })
	if len(fresh) == 0 {
		return nil
	}
	f.history = append(f.history[max(0, len(f.history)+1-maxHistory):], fresh)
	return f.Dir.Write(historyFile, historyVersion, f.history)
}

func (f *File) rememberUse(fingerprint string) error {
	if slices.Contains(f.used, fingerprint) {
		return nil
	}
	f.used = append(f.used[max(0, len(f.used)+1-maxHistory):], fingerprint)
	return f.Dir.Write(usedFile, usedVersion, f.used)
}

// report logs a failure when it is new, and keeps it for ListKeys.
func (f *File) report(failure error) {
	problem := ""
	if failure != nil {
		problem = failure.Error()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if problem != f.problem && failure != nil {
		f.Log.Warn("cannot follow the cluster key file", zap.Error(failure))
	}
	f.problem = problem
}
