// Package blobs owns a node's archives of function files, each known by its
// SHA-256: it stores them, fetches them from peers, unpacks them and removes
// those that are no longer wanted.
//
// An archive appears only when it is whole, checked against its hash and synced
// to disk, and an unpacked folder only when it is whole. The caller tells
// Collect which hashes are in use.
package blobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/storage/archive"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	// layout is the version of the format, and names the subfolder of archives.
	layout = "v1"
	// partialPrefix marks work in progress, which a restart removes.
	partialPrefix = ".partial-"
)

var layoutForm = regexp.MustCompile(`^v[0-9]+$`)

var (
	// errNotFound means that an archive is not in the store, or at any source.
	errNotFound = errors.New("no such archive")
	// errMismatch means that content does not have the hash given for it.
	errMismatch = errors.New("the content does not match its hash")
	// errTooLarge means that an archive is over Config.MaxBytes.
	errTooLarge = errors.New("the archive is too large")
)

// Config is what Open needs. No other node may use either folder.
type Config struct {
	// Dir holds the archives, for this user alone.
	Dir string
	// UnpackDir holds the unpacked folders. The user that runs functions must be
	// able to pass through the folders above it.
	UnpackDir string
	// MaxBytes bounds an archive, both packed and unpacked.
	MaxBytes int64
}

// Store is a node's archives. It is safe for concurrent use.
type Store struct {
	archives, unpacked string
	maxBytes           int64
	opened             time.Time
	maxSilence         time.Duration

	// mu is held while Collect judges and removes a hash.
	mu sync.Mutex
	// wanted is when each stored archive was last asked for or kept.
	wanted map[string]time.Time
	// busy has a channel for each hash being fetched or unpacked, closed at the end.
	busy map[string]chan struct{}
}

// Open creates the folders if need be. It removes what an earlier run unpacked:
// that was never synced, so a power cut may have left holes in it.
func Open(config Config) (*Store, error) {
	if config.Dir == "" || config.UnpackDir == "" || config.MaxBytes <= 0 {
		return nil, errors.New("a store of function files needs two folders and a limit on size")
	}
	unpacked, err := filepath.Abs(config.UnpackDir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		archives: filepath.Join(config.Dir, layout), unpacked: unpacked, maxBytes: config.MaxBytes,
		opened: time.Now(), maxSilence: maxSilence, wanted: make(map[string]time.Time), busy: make(map[string]chan struct{}),
	}
	if err := s.prepare(); err != nil {
		return nil, fmt.Errorf("function files: %w", err)
	}
	return s, nil
}

func (s *Store) prepare() error {
	dir := filepath.Dir(s.archives)
	entries, err := os.ReadDir(dir)
	if unlessMissing(err) != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != layout && layoutForm.MatchString(name) {
			return fmt.Errorf("%s is in format %s, and this release reads %s; run the newer release that wrote it", dir, name, layout)
		}
	}
	// The public folder goes first, in case the two share a parent that is missing.
	if err := makePublicFolder(s.unpacked); err != nil {
		return err
	}
	if err := os.MkdirAll(s.archives, 0o700); err != nil {
		return err
	}
	if err := cmp.Or(datadir.SyncFolder(dir), datadir.SyncFolder(filepath.Dir(dir)), sweep(s.archives, isPartial)); err != nil {
		return err
	}
	return sweep(s.unpacked, func(name string) bool { return isPartial(name) || archive.CheckHash(name) == nil })
}

// Put stores the archive that r yields, which must have the hash.
func (s *Store) Put(hash string, r io.Reader) error {
	if err := archive.CheckHash(hash); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.archives, partialPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, sum), io.LimitReader(r, s.maxBytes+1))
	if err != nil {
		return err
	}
	if size > s.maxBytes {
		return fmt.Errorf("%w: the limit is %s; ship fewer files, or raise max_files", errTooLarge, humanize.IBytes(uint64(s.maxBytes)))
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != hash {
		return fmt.Errorf("%w: expected %s, got %s", errMismatch, hash, got)
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return err
	}
	s.mu.Lock()
	if err = os.Rename(file.Name(), filepath.Join(s.archives, hash)); err == nil {
		s.wanted[hash] = time.Now()
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return datadir.SyncFolder(s.archives)
}

// Has reports whether the archive is stored. If so, Collect spares it for
// another grace period, since whoever asked is about to rely on it.
func (s *Store) Has(hash string) bool {
	if archive.CheckHash(hash) != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(filepath.Join(s.archives, hash)); err != nil {
		return false
	}
	s.wanted[hash] = time.Now()
	return true
}

// Size is that of a stored archive, or else 0.
func (s *Store) Size(hash string) int64 {
	if info, err := os.Stat(filepath.Join(s.archives, hash)); err == nil {
		return info.Size()
	}
	return 0
}

// Open returns a stored archive, for the caller to close.
func (s *Store) Open(hash string) (*os.File, error) {
	if err := archive.CheckHash(hash); err != nil {
		return nil, err
	}
	if !s.Has(hash) {
		return nil, fmt.Errorf("%w: %s", errNotFound, hash)
	}
	return os.Open(filepath.Join(s.archives, hash))
}

// Collect removes each archive, and its unpacked folder, that is not in keep and
// that nobody has stored, asked for or kept within the grace period. That period
// starts afresh when the store is opened. It returns how many it removed.
func (s *Store) Collect(keep map[string]bool, grace time.Duration) (removed int, err error) {
	hashes := make(map[string]bool)
	for _, folder := range []string{s.archives, s.unpacked} {
		entries, readErr := os.ReadDir(folder)
		err = cmp.Or(err, readErr)
		for _, entry := range entries {
			if archive.CheckHash(entry.Name()) == nil {
				hashes[entry.Name()] = true
			}
		}
	}
	for hash := range hashes {
		gone, removeErr := s.collect(hash, keep[hash], grace)
		if err = cmp.Or(err, removeErr); gone {
			removed++
		}
	}
	return removed, err
}

// Remove deletes an archive at once, unless it is being fetched or unpacked.
func (s *Store) Remove(hash string) error {
	if err := archive.CheckHash(hash); err != nil {
		return err
	}
	_, err := s.collect(hash, false, 0)
	return err
}

func (s *Store) collect(hash string, keep bool, grace time.Duration) (bool, error) {
	// Removing a large folder takes a while, so only a rename is done under the lock.
	trash := filepath.Join(s.unpacked, partialPrefix+"removed-"+hash)
	s.mu.Lock()
	if keep || s.busy[hash] != nil {
		s.wanted[hash] = time.Now()
		s.mu.Unlock()
		return false, nil
	}
	if time.Since(cmp.Or(s.wanted[hash], s.opened)) < grace {
		s.mu.Unlock()
		return false, nil
	}
	delete(s.wanted, hash)
	err := cmp.Or(
		unlessMissing(os.Rename(filepath.Join(s.unpacked, hash), trash)),
		unlessMissing(os.Remove(filepath.Join(s.archives, hash))),
	)
	s.mu.Unlock()
	return err == nil, cmp.Or(err, os.RemoveAll(trash))
}

// claim waits until nobody else is fetching or unpacking the hash.
func (s *Store) claim(ctx context.Context, hash string) (release func(), err error) {
	for {
		s.mu.Lock()
		done, taken := s.busy[hash]
		if !taken {
			done = make(chan struct{})
			s.busy[hash] = done
		}
		s.mu.Unlock()
		if !taken {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.busy, hash)
				close(done)
			}, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func isPartial(name string) bool { return strings.HasPrefix(name, partialPrefix) }

func sweep(folder string, unwanted func(name string) bool) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(folder, entry.Name())))
		}
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
