package apps

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/fanout"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

const (
	// keepers is how many nodes fetch an archive whether they run it or not, so
	// that it outlives the node that took the deploy.
	keepers         = 3
	restockInterval = 30 * time.Second
	// spareWait is how long the answer to a deploy waits for the first such copy.
	spareWait = 10 * time.Second
	// An archive that no kept revision names is removed after this long.
	unusedFor = time.Hour
)

func (s *Service) openFiles() error {
	unpacked, err := s.unpackDir()
	if err != nil {
		return err
	}
	s.files, err = blobs.Open(blobs.Config{Dir: filepath.Join(s.Config.DataDir, "files"), UnpackDir: unpacked, MaxBytes: s.Config.MaxFiles})
	return err
}

// unpackDir returns a folder that the functions' user can reach. That user may
// pass through the data directory, but read nothing else in it. Where even that
// fails, as under /root, the folder is a temporary one that a link remembers.
func (s *Service) unpackDir() (string, error) {
	dataDir := s.Config.DataDir
	inside, link := filepath.Join(dataDir, "run"), filepath.Join(dataDir, "run-elsewhere")
	// A copy of a data directory has the link too, and must leave the folder alone.
	whole, err := filepath.Abs(dataDir)
	if err != nil {
		return "", err
	}
	prefix := fmt.Sprintf("dunlin-run-%08x-", crc32.ChecksumIEEE([]byte(whole)))
	if left, err := os.Readlink(link); err == nil {
		if strings.HasPrefix(filepath.Base(left), prefix) {
			err = os.RemoveAll(left)
		}
		if err = errors.Join(err, os.Remove(link)); err != nil {
			return "", err
		}
	}
	uid, _, err := process.Owner(s.Config.FunctionUser)
	if err != nil || uid < 0 {
		return inside, nil //nolint:nilerr // An unknown user is reported when a function is to run as it.
	}
	info, err := os.Stat(dataDir)
	if err == nil {
		err = os.Chmod(dataDir, info.Mode().Perm()|0o011)
	}
	if err != nil || process.Check(process.Spec{Command: []string{"/bin/sh"}, Dir: dataDir, User: s.Config.FunctionUser}) == nil {
		return inside, err
	}
	outside, err := os.MkdirTemp("/var/tmp", prefix)
	if err != nil {
		return inside, nil //nolint:nilerr // Only deployed files need it, and their start then says why it fails.
	}
	s.cleanups = append(s.cleanups, func() { _ = errors.Join(os.RemoveAll(outside), os.Remove(link)) })
	return outside, errors.Join(os.Chmod(outside, 0o711), os.Symlink(outside, link))
}

func hashesOf(spec manifest.App) map[string]bool {
	hashes := map[string]bool{}
	for _, f := range spec.Functions {
		for _, hash := range f.Files {
			hashes[hash] = true
		}
	}
	return hashes
}

// HasFiles reports whether the archive is on this node.
func (s *Service) HasFiles(hash string) bool { return s.files.Has(hash) }

// PutFiles stores an archive, if it has that hash and can be unpacked.
func (s *Service) PutFiles(hash string, r io.Reader) error {
	had := s.files.Has(hash)
	if err := s.files.Put(hash, r); err != nil {
		return err
	}
	_, err := s.files.Unpacked(hash)
	if err != nil && !had {
		// Kept, it would pass for uploaded, and a deploy could name it.
		err = errors.Join(err, s.files.Remove(hash))
	}
	return err
}

// keepersOf picks an archive's keepers by rendezvous hashing.
func keepersOf(hash string, ids []string) (chosen []string) {
	ids = slices.Clone(ids)
	for len(chosen) < keepers && len(ids) > 0 {
		next := placement.Owner(hash, ids)
		chosen, ids = append(chosen, next), slices.DeleteFunc(ids, func(id string) bool { return id == next })
	}
	return chosen
}

// FetchFiles implements host.Cluster.
func (s *Service) FetchFiles(ctx context.Context, hash string, first []string) error {
	if s.files.Has(hash) {
		return nil
	}
	ids := s.NodeIDs()
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	var sources []blobs.Source
	asked := map[string]bool{}
	for _, id := range slices.Concat(first, keepersOf(hash, ids), ids) {
		if conn := s.Dispatcher.Conn(id); conn != nil && !asked[id] {
			sources, asked[id] = append(sources, blobs.Source{ID: s.nameOf(id), Conn: conn}), true
		}
	}
	return s.files.Ensure(ctx, hash, sources)
}

// awaitSpares waits, for a while, until a keeper besides this node has each of the
// manifest's archives. Until then the app would be lost with this node.
func (s *Service) awaitSpares(ctx context.Context, spec manifest.App) {
	ctx, cancel := context.WithTimeout(ctx, spareWait)
	defer cancel()
	ids := s.NodeIDs()
	fanout.Each(slices.Collect(maps.Keys(hashesOf(spec))), maxActing, func(_ int, hash string) {
		others := slices.DeleteFunc(keepersOf(hash, ids), func(id string) bool { return id == s.NodeID })
		for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 10*pollInterval) {
			awaited := false
			for _, id := range others {
				has, answered := s.askKeeper(ctx, id, hash)
				if has {
					return
				}
				awaited = awaited || answered
			}
			if !awaited {
				return
			}
			time.Sleep(pause)
		}
	})
}

func (s *Service) askKeeper(ctx context.Context, id, hash string) (has, answered bool) {
	conn := s.Dispatcher.Conn(id)
	if conn == nil {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	has, err := blobs.Source{Conn: conn}.Has(ctx, hash)
	return has, err == nil
}

// keepFiles fetches the archives that this node is a keeper of, and removes
// those that nothing uses.
func (s *Service) keepFiles() {
	g, ids, keep := s.goals.Load(), s.NodeIDs(), s.host.FilesInUse()
	for _, a := range g.apps {
		hashes := hashesOf(a.Spec)
		for _, earlier := range a.Earlier {
			maps.Copy(hashes, hashesOf(earlier.Spec))
		}
		maps.Copy(keep, hashes)
		for hash := range hashes {
			if !slices.Contains(keepersOf(hash, ids), s.NodeID) {
				continue
			}
			if err := s.FetchFiles(s.alive, hash, []string{a.stamp.Node}); err != nil && s.alive.Err() == nil {
				s.Log.Warn("cannot get a spare copy of an app's files", zap.String("app", a.name), zap.Error(err))
			}
		}
	}
	if _, err := s.files.Collect(keep, unusedFor); err != nil {
		s.Log.Warn("cannot remove unused files", zap.Error(err))
	}
	s.host.ForgetLogs(func(name string) bool { return g.functions[name].app != nil })
}
