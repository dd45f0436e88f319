package apps

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	// keepers is how many nodes fetch an archive whether they run it or not, so
	// that it outlives the node that took the deploy.
	keepers = 3
	// An answer waits spareWait for such a copy, which is longer than gossip takes to give up
	// a keeper that is gone. That to a deploy waits a second more for each spareRate bytes.
	spareWait, spareRate = 20 * time.Second, 256 << 10
)

// keepersOf picks an archive's keepers by rendezvous hashing. Drained nodes come last.
func (s *Service) keepersOf(hash string) (chosen []string) {
	drained := s.goals.Load().drained
	for _, last := range []bool{false, true} {
		ids := slices.DeleteFunc(s.nodeIDs(), func(id string) bool { return drained[id] != last })
		for len(chosen) < keepers && len(ids) > 0 {
			next := placement.Owner(hash, ids)
			chosen, ids = append(chosen, next), slices.DeleteFunc(ids, func(id string) bool { return id == next })
		}
	}
	return chosen
}

// hasFiles reports whether a node says that it has the archive.
func (s *Service) hasFiles(ctx context.Context, node, hash string) bool {
	has, _ := peers.Ask(ctx, s.Peers, node, statusTimeout, func(ctx context.Context, node peers.Node) (bool, error) {
		return blobs.Source{Conn: node}.Has(ctx, hash)
	})
	return has
}

// awaitCopies waits until each archive is at one of the keepers that count, if it has any.
// It returns those for which ctx ended first.
func (s *Service) awaitCopies(ctx context.Context, hashes []string, counts func(node string) bool) (lacking []string) {
	lacking = make([]string, len(hashes))
	sideBySide(hashes, func(i int, hash string) {
		if (backoff.Policy{Min: time.Millisecond, Max: 10 * pollInterval}).Poll(ctx, func() bool {
			others := slices.DeleteFunc(s.keepersOf(hash), func(id string) bool { return !counts(id) })
			return len(others) == 0 || slices.ContainsFunc(others, func(id string) bool { return s.hasFiles(ctx, id, hash) })
		}) != nil {
			lacking[i] = hash
		}
	})
	return slices.DeleteFunc(lacking, func(hash string) bool { return hash == "" })
}

// awaitSpares waits until a keeper besides this node has each of the manifest's archives.
// Until then the app would be lost with this node.
func (s *Service) awaitSpares(ctx context.Context, spec manifest.App) error {
	hashes, wait := slices.Collect(maps.Keys(hashesOf(spec))), spareWait
	for _, hash := range hashes {
		wait += time.Duration(s.Files.Size(hash)/spareRate) * time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if lacking := s.awaitCopies(ctx, hashes, func(node string) bool { return node != s.NodeID }); len(lacking) > 0 {
		return httperr.New(httperr.Unreachable, "the deploy is made, but no other node has stored the files %.12s, so they would be lost "+
			"with this one; see those nodes' logs, and deploy again to confirm it", lacking[0])
	}
	return nil
}

// awaitHeirs waits until each archive that a drained node has is on one that is not drained.
func (s *Service) awaitHeirs(ctx context.Context, node string) error {
	ctx, cancel := context.WithTimeout(ctx, spareWait)
	defer cancel()
	g, apps := s.read(), map[string]string{}
	for _, a := range g.apps {
		for hash := range a.archives() {
			apps[hash] = a.name
		}
	}
	hashes := slices.Collect(maps.Keys(apps))
	// One that the node lacks may be lost already, and one that it is silent about is past saving.
	asking, cancel := context.WithTimeout(ctx, spareWait/4)
	defer cancel()
	sideBySide(hashes, func(i int, hash string) {
		if !s.hasFiles(asking, node, hash) {
			hashes[i] = ""
		}
	})
	hashes = slices.DeleteFunc(hashes, func(hash string) bool { return hash == "" })
	if lacking := s.awaitCopies(ctx, hashes, func(id string) bool { return !g.drained[id] }); len(lacking) > 0 {
		return httperr.New(httperr.Unreachable, "the drain has begun, but no node that stays has the files of app %s yet; drain again to go on waiting", apps[lacking[0]])
	}
	return nil
}
