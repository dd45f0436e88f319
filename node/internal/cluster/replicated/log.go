package replicated

import (
	"fmt"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
)

const (
	// maxLog bounds the applied entries that are kept for a copy that lags. It then
	// needs a snapshot. An entry counts as its data and entryOverhead.
	maxLog, entryOverhead = 64 << 20, 200
)

// memoryLog is the log on disk, as raft reads it. It belongs to the replica's loop.
type memoryLog struct {
	*raft.MemoryStorage
	// header is the replica's.
	header *storev1.Header
	// applied is the size of the entries that are applied and not yet dropped.
	applied int
}

func loadLog(header *storev1.Header, entries []*raftpb.Entry) (*memoryLog, error) {
	l, state := &memoryLog{MemoryStorage: raft.NewMemoryStorage(), header: header}, new(raftpb.HardState)
	start := &raftpb.SnapshotMetadata{Index: new(header.CompactedIndex), Term: new(header.CompactedTerm), ConfState: confOf(header)}
	if err := decode(header.HardState, state); err != nil {
		return nil, err
	}
	if err := l.ApplySnapshot(&raftpb.Snapshot{Metadata: start}); err != nil {
		return nil, err
	}
	_, _ = l.SetHardState(state), l.Append(entries) // Neither has an error to give.
	l.applied = sizeOf(l.between(header.CompactedIndex+1, header.Applied))
	return l, nil
}

func confOf(header *storev1.Header) *raftpb.ConfState {
	conf := new(raftpb.ConfState)
	_ = decode(header.GetConfState(), conf) // The header has passed its checksum.
	return raftpb.EnsureConfState(conf)
}

func sizeOf(entries []*raftpb.Entry) (size int) {
	for _, e := range entries {
		size += len(e.Data) + entryOverhead
	}
	return size
}

func (l *memoryLog) last() uint64 {
	last, _ := l.LastIndex() // It has no error to give.
	return last
}

func (l *memoryLog) term(index uint64) uint64 {
	term, _ := l.Term(index) // Zero says as much.
	return term
}

// between returns the entries from first to last, which must be in the log.
func (l *memoryLog) between(first, last uint64) []*raftpb.Entry {
	if first > last {
		return nil
	}
	entries, _ := l.Entries(first, last+1, math.MaxUint64)
	return entries
}

// Snapshot stands for the records as they will be read when it is sent.
func (l *memoryLog) Snapshot() (*raftpb.Snapshot, error) {
	h := l.header
	return &raftpb.Snapshot{
		Data: encode(h), Metadata: &raftpb.SnapshotMetadata{Index: new(h.Applied), Term: new(l.term(h.Applied)), ConfState: confOf(h)},
	}, nil
}

// compact drops the applied entries up to floor, or further if they are too many. The
// header's next commit does the same on disk.
func (l *memoryLog) compact(floor uint64) {
	h := l.header
	if l.applied > maxLog {
		floor = max(floor, (h.CompactedIndex+h.Applied+1)/2)
	}
	if floor = min(floor, h.Applied); floor > h.CompactedIndex {
		l.applied -= sizeOf(l.between(h.CompactedIndex+1, floor))
		h.CompactedIndex, h.CompactedTerm = floor, l.term(floor)
		_ = l.Compact(floor) // It is within the log.
	}
}

// batchOf is empty for an entry of raft's own.
func batchOf(e *raftpb.Entry) (batch *storev1.Batch, err error) {
	if batch = new(storev1.Batch); e.GetType() == raftpb.EntryNormal {
		err = decode(e.Data, batch)
	}
	return batch, err
}

func filesOfEntries(entries []*raftpb.Entry) (files []*storev1.File) {
	for _, e := range entries {
		batch, _ := batchOf(e) // Applying it reports that.
		for _, file := range filesOf(batch.Records) {
			file.Index, files = e.GetIndex(), append(files, file)
		}
	}
	return files
}

// raftLogger keeps raft's running commentary at the debug level, and makes its fatal
// errors panics, which end one copy and not the node.
type raftLogger struct{ *zap.SugaredLogger }

func (l raftLogger) Info(v ...any)                    { l.Debug(v...) }
func (l raftLogger) Infof(format string, v ...any)    { l.Debugf(format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Debug(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Debugf(format, v...) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (raftLogger) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(format string, v ...any)     { panic(fmt.Sprintf(format, v...)) }
