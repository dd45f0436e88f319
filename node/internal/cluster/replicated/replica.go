package replicated

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// These count ticks.
const (
	// A follower calls an election after one to two times this much silence.
	electionTicks = 15
	// A resting leader ticks once in restTicks, and its followers wake after wakeTicks.
	restTicks, wakeTicks = 10, 25
)

// maxTurn bounds what the loop takes in before it next commits.
const maxTurn = 1024

var (
	errStopped   = errors.New("the copy has stopped")
	errDissolved = errors.New("the group has been dissolved")
	// errStale means that the copy may lack what it has promised to others.
	errStale = errors.New("it is older than the group knows it to be, as after a restore")
)

// replica is a running copy. After any failure it stops, and another is made from its
// disk. The fields from raft on belong to its loop, which others reach through do.
type replica struct {
	store  *Store
	folder folder
	disk   *disk
	log    *zap.Logger
	id     uint64

	life context.Context
	stop context.CancelCauseFunc
	// working counts the loop and the goroutines that it starts.
	working sync.WaitGroup
	inbox   chan func()
	status  atomic.Pointer[storev1.Copy]
	// drafts has the names of the files of open drafts.
	drafts sync.Map

	raft   *raft.RawNode
	memory *memoryLog
	// header is as the next commit will store it.
	header *storev1.Header
	conf   *raftpb.ConfState
	peers  map[uint64]*peer
	// callers are the peers that have any.
	callers []*peer
	timer   *time.Timer
	// stored is the index up to which the records on disk have been changed.
	stored uint64
	// floor is the index up to which the leader says that no copy needs the log.
	floor   uint64
	resting bool
	// leading is set while this copy has a lease.
	leading *leadership
}

func raftConfig(id uint64, storage raft.Storage, applied uint64, log *zap.Logger) *raft.Config {
	return &raft.Config{
		ID: id, Storage: storage, Applied: applied, ElectionTick: electionTicks, HeartbeatTick: 1,
		MaxSizePerMsg: partSize, MaxInflightMsgs: maxQueued / 2, MaxInflightBytes: 8 * partSize,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true, Logger: raftLogger{log.Sugar()},
	}
}

// contained turns raft's panic at a log that cannot be into an error.
func contained(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w (%v)", errStale, cause)
		}
	}()
	return work()
}

// loadReplica checks all that the database holds.
func loadReplica(s *Store, f folder, d *disk, header *storev1.Header) (*replica, error) {
	r := &replica{
		store: s, folder: f, disk: d, id: header.Self, log: s.Log.With(zap.String("group", header.Group)),
		inbox: make(chan func(), maxTurn), header: header, stored: header.Applied, conf: confOf(header), peers: map[uint64]*peer{},
	}
	entries, err := d.readLog(header)
	if err == nil {
		r.memory, err = loadLog(header, entries)
	}
	if err == nil {
		err = contained(func() (err error) {
			r.raft, err = raft.NewRawNode(raftConfig(r.id, r.memory, header.Applied, r.log))
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	r.life, r.stop = context.WithCancelCause(s.life)
	r.meetMembers()
	r.publish()
	if err := d.index(r.damaged); err != nil {
		r.stop(err)
		return nil, err
	}
	return r, nil
}

// damaged takes a record's damage. A copy that others can replace stops. The only voter
// goes on without the record, and gets nil.
func (r *replica) damaged(cause error) error {
	if len(r.describe().Voters) > 1 {
		r.stop(cause)
		return cause
	}
	r.store.rateLog().Error("a record of the store is damaged, and has no other copy that counts", zap.String("file", r.disk.db.Path()), zap.Error(cause))
	return nil
}

func (r *replica) start() {
	r.timer = time.NewTimer(r.store.tick)
	r.working.Go(func() {
		r.stop(contained(r.run))
		r.timer.Stop()
		r.resign()
		r.store.changed.Raise()
	})
}

// do has the loop do the work, unless it stops first.
func (r *replica) do(work func()) bool {
	select {
	case r.inbox <- work:
		return true
	case <-r.life.Done():
		return false
	}
}

// call is do, and waits. After false, what the work sets must not be read.
func (r *replica) call(work func()) bool {
	done := make(chan struct{})
	r.do(func() {
		work()
		close(done)
	})
	select {
	case <-done:
		return true
	case <-r.life.Done():
		return false
	}
}

func (r *replica) run() error {
	// That disturbs no leader, and spares a group that has none the wait.
	if r.header.Home == r.store.NodeID || len(r.conf.Voters) == 1 {
		_ = r.raft.Campaign() // A learner's is ignored.
	}
	for {
		if err := r.advance(); err != nil {
			return err
		}
		select {
		case work := <-r.inbox:
			work()
			for range len(r.inbox) {
				(<-r.inbox)()
			}
		case <-r.timer.C:
			r.tick()
		case <-r.life.Done():
			return errStopped
		}
	}
}

func (r *replica) tick() {
	r.raft.Tick()
	r.resting = r.leading != nil && r.leading.tick(time.Now())
	if r.resting {
		r.timer.Reset(restTicks * r.store.tick)
		r.settle()
	} else {
		r.timer.Reset(r.store.tick)
	}
}

func (r *replica) wake() {
	if r.resting {
		r.resting = false
		r.timer.Reset(r.store.tick)
	}
}

// settle makes the last commit before a rest, if one is due.
func (r *replica) settle() {
	if r.disk.dirty() || len(r.disk.garbage) > 0 || min(r.floor, r.header.Applied) > r.header.CompactedIndex {
		r.flush()
	}
}

// flush stores what has been applied.
func (r *replica) flush() {
	if err := r.commit(nil); err != nil {
		r.stop(err)
	}
}

// advance does all that raft and the leader's duties call for.
func (r *replica) advance() error {
	for r.life.Err() == nil {
		if r.follow(); r.leading != nil {
			r.leading.work(time.Now())
		}
		if !r.raft.HasReady() {
			r.publish()
			r.endTurn()
			return nil
		}
		if err := r.handle(r.raft.Ready()); err != nil {
			return err
		}
	}
	return errStopped
}

func (r *replica) handle(ready raft.Ready) error {
	// A leader writes its entries while its followers do.
	var later []*raftpb.Message
	for _, m := range ready.Messages {
		if r.leading != nil && m.GetTerm() == r.leading.Epoch && m.GetType() == raftpb.MsgApp {
			r.send(m)
		} else {
			later = append(later, m)
		}
	}
	if !raft.IsEmptyHardState(ready.HardState) {
		r.header.HardState = encode(ready.HardState)
	}
	if ready.MustSync {
		if err := r.commit(ready.Entries); err != nil {
			return err
		}
	}
	for _, e := range ready.CommittedEntries {
		if err := r.apply(e); err != nil {
			return err
		}
	}
	for _, m := range later {
		r.send(m)
	}
	r.raft.Advance(ready)
	return nil
}

// commit stores the header and the entries. Under a stream of those it stores what has been
// applied only now and then, so a value that is soon replaced is written to the log alone.
// That needs room for the moment when all of it is in both places.
func (r *replica) commit(entries []*raftpb.Entry) error {
	if r.store.commits.Add(1); len(entries) > 0 {
		r.header.WrittenNs = time.Now().UnixNano()
	}
	if len(entries) > 0 && r.disk.unstored < maxUnstored && len(r.disk.garbage) == 0 && r.store.roomy.Load() {
		header := proto.CloneOf(r.header)
		header.Applied = r.stored
		if err := r.disk.commitLog(header, entries); err != nil {
			return err
		}
		return r.memory.Append(entries)
	}
	r.memory.compact(r.floor)
	if err := r.disk.commit(r.header, entries); err != nil {
		return err
	}
	r.stored = r.header.Applied
	// A backup may have copied a record that names one of them.
	if len(r.disk.garbage) > 0 && r.store.backups.Load() == 0 {
		r.publish() // Whoever misses a file must find its entry applied.
		for _, name := range r.disk.garbage {
			_ = os.Remove(r.folder.place(name)) // The sweep tries again.
		}
		r.disk.garbage = nil
	}
	return r.memory.Append(entries)
}

func (r *replica) apply(e *raftpb.Entry) error {
	r.header.Applied = e.GetIndex()
	r.memory.applied += len(e.Data) + entryOverhead
	if e.GetType() == raftpb.EntryConfChangeV2 {
		return r.applyMembers(e)
	}
	batch, err := batchOf(e)
	if err != nil {
		return err
	}
	if batch.Dissolve {
		return errDissolved
	}
	if r.disk.apply(e.GetIndex(), batch.Records); r.leading != nil {
		r.leading.committed(batch.Id, e.GetIndex())
	}
	return nil
}

// applyMembers stores the change at once: a copy that forgot it could count the wrong majority.
func (r *replica) applyMembers(e *raftpb.Entry) error {
	change, added := new(raftpb.ConfChangeV2), new(storev1.Member)
	if err := decode(e.Data, change); err != nil {
		return err
	}
	if err := decode(change.Context, added); err != nil {
		return err
	}
	r.conf = r.raft.ApplyConfChange(change)
	all := slices.Concat(r.conf.Voters, r.conf.VotersOutgoing, r.conf.Learners)
	r.header.ConfState = encode(r.conf)
	r.header.Members = slices.DeleteFunc(append(r.header.Members, added), func(m *storev1.Member) bool { return !slices.Contains(all, m.Id) })
	if r.meetMembers(); r.leading != nil {
		r.leading.changing, r.leading.replan = len(r.conf.VotersOutgoing) > 0, true
	}
	return r.commit(nil)
}

// follow starts and ends the lease. It starts once all earlier entries are applied.
func (r *replica) follow() {
	state := r.raft.BasicStatus()
	leads := state.RaftState == raft.StateLeader
	if r.leading != nil && (!leads || state.GetTerm() != r.leading.Epoch) {
		r.resign()
		r.wake()
	}
	if leads && r.leading == nil && r.memory.term(r.header.Applied) == state.GetTerm() {
		r.lead(state.GetTerm())
	}
}

// publish shows other goroutines how the copy stands.
func (r *replica) publish() {
	last := r.memory.last()
	c := &storev1.Copy{Header: proto.CloneOf(r.header), Voters: r.conf.Voters, LastIndex: last, LastTerm: r.memory.term(last)}
	if r.leading != nil {
		c.Leader, c.Current, c.Redundant = r.store.NodeID, r.leading.current, r.leading.redundant
	} else if p := r.peers[r.raft.BasicStatus().Lead]; p != nil && time.Since(p.heard) < 2*wakeTicks*r.store.tick {
		c.Leader = p.node // A learner calls no election, and would otherwise name its leader for ever.
	}
	r.status.Store(c)
}

// describe returns what the caller must not change.
func (r *replica) describe() *storev1.Copy { return r.status.Load() }

// lost reports whether a copy that stopped for that cause must be replaced.
func lost(cause error) bool {
	return errors.Is(cause, errStale) || errors.Is(cause, datadir.ErrDamaged)
}
