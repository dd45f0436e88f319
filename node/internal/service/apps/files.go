package apps

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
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
	// An archive that no kept revision names is removed after this long.
	unusedFor = time.Hour
)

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
	if s.Files.Has(hash) {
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

// keepFiles fetches the archives that this node is a keeper of, and removes
// those that nothing uses.
func (s *Service) keepFiles() {
	g, ids, keep := s.goals.Load(), s.nodeIDs(), s.host.FilesInUse()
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
	if _, err := s.Files.Collect(keep, unusedFor); err != nil {
		s.Log.Warn("cannot remove unused files", zap.Error(err))
	}
	s.host.ForgetLogs(func(name string) bool { return g.functions[name].app != nil })
}
