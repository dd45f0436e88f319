package apps

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	// keepers is how many nodes fetch an archive whether they run it or not, so
	// that it outlives the node that took the deploy.
	keepers         = 3
	restockInterval = 30 * time.Second
	// spareWait is how long the answer to a deploy waits for the first such copy.
	spareWait = 10 * time.Second
	// An upload that no deploy follows is removed after this long.
	unusedFor = time.Hour
	// stopWait is how soon to look again at an archive that only an outgoing instance has.
	stopWait = time.Second
)

// archives tells those that apps are done with from those that a deploy is about to name.
type archives struct {
	// mu is held while one is removed.
	mu sync.Mutex
	// used are those that a revision has named. They go as soon as none does.
	used map[string]bool
	// expected are those that a client has been told are here.
	expected held
	again    *time.Timer
}

// expectFiles reports whether the archive is here, and if so keeps it for a deploy.
func (s *Service) expectFiles(hash string) bool {
	s.archives.mu.Lock()
	defer s.archives.mu.Unlock()
	has := s.Files.Has(hash)
	if has {
		s.archives.expected = s.archives.expected.with([]string{hash}, time.Now())
	}
	return has
}

// filesDeployed leaves a manifest's archives to the revisions that name them.
func (s *Service) filesDeployed(spec manifest.App) {
	s.archives.mu.Lock()
	defer s.archives.mu.Unlock()
	for hash := range hashesOf(spec) {
		s.archives.used[hash] = true
		delete(s.archives.expected, hash)
	}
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
	s.archives.mu.Lock()
	s.archives.used[hash] = true
	if s.archives.mu.Unlock(); s.Files.Has(hash) {
		return nil
	}
	ids := s.nodeIDs()
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	var sources []blobs.Source
	asked := map[string]bool{s.NodeID: true}
	for _, id := range slices.Concat(first, keepersOf(hash, ids), ids) {
		if conn := s.Peers.Conn(id); conn != nil && !asked[id] {
			sources, asked[id] = append(sources, blobs.Source{ID: s.nameOf(id), Conn: conn}), true
		}
	}
	return s.Files.Ensure(ctx, hash, sources)
}

// awaitSpares waits, for a while, until a keeper besides this node has each of the
// manifest's archives. Until then the app would be lost with this node.
func (s *Service) awaitSpares(ctx context.Context, spec manifest.App) {
	ctx, cancel := context.WithTimeout(ctx, spareWait)
	defer cancel()
	ids := s.nodeIDs()
	sideBySide(slices.Collect(maps.Keys(hashesOf(spec))), func(_ int, hash string) {
		others := slices.DeleteFunc(keepersOf(hash, ids), func(id string) bool { return id == s.NodeID })
		// The deploy stands even if no keeper gets a copy in time.
		_ = backoff.Policy{Min: time.Millisecond, Max: 10 * pollInterval}.Poll(ctx, func() bool {
			awaited := false
			for _, id := range others {
				has, err := peers.Ask(ctx, s.Peers, id, statusTimeout, func(ctx context.Context, node peers.Node) (bool, error) {
					return blobs.Source{Conn: node}.Has(ctx, hash)
				})
				if has {
					return true
				}
				awaited = awaited || err == nil
			}
			return !awaited
		})
	})
}

// keepFiles fetches the archives that this node is a keeper of, and removes those, and
// the secrets' former values, that nothing uses.
func (s *Service) keepFiles() {
	s.dropFiles() // First, since a fetch may need the room.
	g, ids, keep := s.goals.Load(), s.nodeIDs(), s.host.FilesInUse()
	for _, a := range g.apps {
		hashes := a.archives()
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
	if _, err := s.Files.Collect(keep, unusedFor); err != nil {
		s.Log.Warn("cannot remove unused files", zap.Error(err))
	}
	s.dropFormerSecrets(g)
}

func (r *record) archives() map[string]bool {
	return hashesOf(manifest.App{Functions: r.keptFunctions()})
}

// dropFiles removes the archives of revisions that are no longer kept.
func (s *Service) dropFiles() {
	files := &s.archives
	files.mu.Lock()
	defer files.mu.Unlock()
	g, running, named := s.goals.Load(), s.host.FilesInUse(), map[string]bool{}
	if len(g.apps) < len(g.versions) {
		return // A record that cannot be read may name any.
	}
	for _, a := range g.apps {
		maps.Copy(named, a.archives())
	}
	for hash := range files.used {
		switch {
		case named[hash] || time.Since(time.UnixMicro(files.expected[hash])) < unusedFor:
		case running[hash]:
			files.again.Reset(stopWait)
		default:
			delete(files.used, hash)
			if err := s.Files.Remove(hash); err != nil {
				s.Log.Warn("cannot remove unused files", zap.Error(err))
			}
		}
	}
	maps.Copy(files.used, named)
}
