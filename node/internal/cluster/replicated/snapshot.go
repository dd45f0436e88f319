package replicated

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	incomingFile = ".incoming"
	// partTimeout is what a part of a snapshot may take, besides its files. The last
	// includes opening the copy.
	partTimeout = time.Minute
)

// sendSnapshot sends the records in the background, and then raft's message.
func (r *replica) sendSnapshot(p *peer, m *raftpb.Message) {
	if p.installing {
		return // Its end is reported for both.
	}
	r.flush()
	p.installing = true
	group, transfer, parts := r.header.Group, rand.Uint64(), uint32(0)
	send := func(records []*storev1.Record, message []byte) error {
		request := &storev1.InstallRequest{Group: group, From: r.self(), To: p.id, Transfer: transfer, Part: parts, Records: records, Message: message}
		parts++
		timeout := partTimeout + transferTime(filesOf(records))
		_, err := peers.Ask(r.life, r.store.Peers, p.node, timeout, func(ctx context.Context, node peers.Node) (*storev1.InstallResponse, error) {
			return storev1.NewStoreServiceClient(node).Install(ctx, request)
		})
		return err
	}
	r.working.Go(func() {
		err := r.disk.scan(nil, r.damaged, func(part []*storev1.Record) error { return send(part, nil) })
		if err == nil {
			err = send(nil, encode(m))
		}
		outcome := raft.SnapshotFinish
		if err != nil && r.life.Err() == nil {
			outcome = raft.SnapshotFailure
			r.store.rateLog().Warn("cannot make a copy of a group of the store", zap.String("on", peers.NameOf(r.store.Peers, p.node)), zap.Error(err))
			r.do(func() { p.installing = false })
			backoff.Sleep(r.life, restTicks*r.store.tick)
		}
		r.do(func() {
			p.installing = false
			if r.raft.ReportSnapshot(p.id, outcome); r.leading != nil {
				r.raft.Tick() // Raft goes on only after a heartbeat.
			}
		})
	})
}

// incoming is a snapshot that is arriving.
type incoming struct {
	disk     *disk
	transfer uint64
	parts    uint32
	touched  time.Time
}

// dropIncoming needs g.receiving.
func (g *group) dropIncoming() {
	if g.incoming != nil {
		g.incoming.disk.close()
		g.incoming = nil
	}
	_ = os.Remove(g.folder.place(incomingFile)) // Mostly there is none.
}

// receive stores one part of a snapshot beside the copy, which goes on meanwhile.
func (g *group) receive(ctx context.Context, request *storev1.InstallRequest) (err error) {
	g.receiving.Lock()
	defer g.receiving.Unlock()
	if g.removed.Load() {
		return errStopped
	}
	if request.Part == 0 {
		g.dropIncoming()
		in := &incoming{transfer: request.Transfer}
		if err := errors.Join(os.MkdirAll(g.folder.path, 0o700), g.store.syncTop()); err != nil {
			return err
		}
		if in.disk, _, err = openDisk(g.folder.place(incomingFile), g.store.Cipher); err != nil {
			return err
		}
		g.incoming = in
	}
	in := g.incoming
	if in == nil || in.transfer != request.Transfer || in.parts != request.Part {
		return status.Error(codes.Aborted, "another snapshot has taken its place")
	}
	if err = g.folder.gather(ctx, request.From.GetNode(), filesOf(request.Records)); err == nil && len(request.Records) > 0 {
		in.disk.apply(0, request.Records)
		err = in.disk.commit(nil, nil)
	}
	if in.parts, in.touched = in.parts+1, time.Now(); err == nil && request.Message != nil {
		err = g.install(request)
	}
	if err != nil || request.Message != nil {
		g.dropIncoming()
	}
	return err
}

// install puts a whole snapshot in the copy's place.
func (g *group) install(request *storev1.InstallRequest) error {
	m, header := new(raftpb.Message), new(storev1.Header)
	if err := errors.Join(decode(request.Message, m), decode(m.GetSnapshot().GetData(), header)); err != nil {
		return err
	}
	start := m.GetSnapshot().GetMetadata()
	state := &raftpb.HardState{Term: new(m.GetTerm()), Commit: new(start.GetIndex())}

	g.mu.Lock()
	defer g.mu.Unlock()
	old, invited := g.running.Load(), g.store.isInvited(g.folder.group, request.To)
	defer g.open()
	_ = g.halt() // The description has the cause.
	switch own := g.describe(); {
	case old != nil && old.id == request.To && !g.lost.Load():
		// Raft says whether the log must give way, and what becomes of the term and vote.
		wanted := false
		if err := contained(func() error {
			err := old.raft.Step(m)
			wanted, state = !raft.IsEmptySnap(old.raft.Ready().Snapshot), old.raft.BasicStatus().HardState
			return err
		}); err != nil || !wanted {
			return err
		}
	case !invited:
		return errStopped
	case own.Header.Self != 0 && !g.lost.Load() && !dropped(own, header):
		return status.Error(codes.FailedPrecondition, "the copy that is here may still be a member")
	}
	header.Self, header.HardState, header.CompactedIndex, header.CompactedTerm = request.To, encode(state), start.GetIndex(), start.GetTerm()
	if err := g.incoming.disk.commit(header, nil); err != nil {
		return err
	}
	g.incoming.disk.close()
	if err := os.Rename(g.folder.place(incomingFile), g.folder.place(databaseFile)); err != nil {
		return err
	}
	g.store.forgetInvitation(g.folder.group, request.To)
	g.lost.Store(false)
	// The new copy must be lasting before the old one's mark goes.
	err := datadir.SyncFolder(g.folder.path)
	if err == nil {
		err = os.RemoveAll(g.folder.place(datadir.StaleMark))
	}
	return err
}

// dropped reports whether a header that is no older shows that a copy is no longer a member.
func dropped(own *storev1.Copy, later *storev1.Header) bool {
	return later.Applied >= own.Header.Applied && !slices.ContainsFunc(later.Members, func(m *storev1.Member) bool { return m.Id == own.Header.Self })
}
