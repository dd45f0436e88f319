package node

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/buildinfo"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
)

// openJournal also records the node's own starts and stops, which explain much of the rest.
func (n *node) openJournal() error {
	const kind, stopping = "node", "the node is stopping"
	n.journal = host.OpenJournal(filepath.Join(n.config.DataDir, datadir.EventsFolder), n.log)
	n.onStop(n.journal.Close)
	n.onJoin(func() error {
		journal := n.journal
		if last := journal.Last(kind); last != "" && last != stopping {
			journal = journal.Because("its last run was cut short, as by a kill, a crash or a power cut, or it was restored")
		}
		journal.Record("", "", kind, "the node has started, at version %s", buildinfo.Version)
		return nil
	})
	n.draining = append(n.draining, func(context.Context) { n.journal.Record("", "", kind, stopping) })
	return nil
}

// recordDeparture speaks for a peer that could not record its own end. Of the nodes that
// are left, the one with the lowest ID does.
func (n *node) recordDeparture(gone discovery.Member, how discovery.Departure) {
	if how == discovery.Died && !slices.ContainsFunc(n.peers.Members(), func(m discovery.Member) bool { return m.ID < n.dir.NodeID() && m.ID != gone.ID }) {
		n.journal.Because("it has stopped answering").Record("", "", "lost", "node %s is taken for dead", gone.Name)
	}
}
