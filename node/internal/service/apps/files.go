package apps

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
)

const (
	restockInterval = 30 * time.Second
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
	for _, id := range slices.Concat(first, s.keepersOf(hash), ids) {
		if conn := s.Peers.Conn(id); conn != nil && !asked[id] {
			sources, asked[id] = append(sources, blobs.Source{ID: s.nameOf(id), Conn: conn}), true
		}
	}
	return s.Files.Ensure(ctx, hash, sources)
}

// keepFiles fetches the archives that this node is a keeper of, and removes those, and
// the secrets' former values, that nothing uses.
func (s *Service) keepFiles() {
	s.dropFiles() // First, since a fetch may need the room.
	g, keep := s.goals.Load(), s.host.FilesInUse()
	for _, a := range g.apps {
		hashes := a.archives()
		maps.Copy(keep, hashes)
		for hash := range hashes {
			if !slices.Contains(s.keepersOf(hash), s.NodeID) {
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
