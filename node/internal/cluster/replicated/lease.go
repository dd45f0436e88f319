package replicated

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	// maxBatch bounds one write, less its large values.
	maxBatch = 4 << 20
	maxKey   = 1 << 10
	// New work leaves this much of the disk, or an eighth of a small one, so that what
	// was accepted can still be finished.
	diskReserve = 64 << 20
	// commitRoom is what a commit may need besides its values.
	commitRoom = 64 << 10
	// handOverTicks bounds an attempt to hand over.
	handOverTicks = 15
)

var (
	// ErrNotFound means that a key has no value.
	ErrNotFound = errors.New("it is not in the store")
	// ErrNoMajority means that nothing was written, since too few copies answer.
	ErrNoMajority = errors.New("no majority of the store's copies can be reached")
	// ErrUnsure means that the write may or may not take effect. The next lease shows which.
	ErrUnsure = errors.New("no majority of the store's copies has confirmed the write")
	// ErrDiskFull means that nothing was written, for lack of room on this node.
	ErrDiskFull = errors.New("the disk is nearly full")
)

// Lease is the right to read and write a group. As a context it ends when this node no
// longer leads. It is safe for concurrent use.
type Lease struct {
	context.Context
	// Group is the group's ID, and Home that of the node that made it.
	Group, Home string
	// Epoch is higher than that of every earlier lease, also across a recovery from a copy
	// that had seen it.
	Epoch uint64

	r              *replica
	wanted, shared atomic.Bool
}

// Change sets or deletes one key.
type Change struct {
	Key string
	// Value is the new value, unless Stream gives it, which is never held in memory.
	Value  []byte
	Stream io.Reader
	// Draft, if set, gives the value instead. It is for [Lease.Write] only.
	Draft  *Draft
	Delete bool
}

// record puts a large value in a file.
func (f folder) record(c Change) (r *storev1.Record, err error) {
	if c.Key == "" || len(c.Key) > maxKey {
		return nil, fmt.Errorf("a key has 1 to %d bytes, not %d", maxKey, len(c.Key))
	}
	r = &storev1.Record{Key: []byte(c.Key), Delete: c.Delete}
	if c.Stream != nil {
		// One that turns out to be small needs no file.
		if c.Value, err = io.ReadAll(io.LimitReader(c.Stream, maxInline+1)); err != nil {
			return nil, err
		}
	}
	switch {
	case c.Delete:
	case c.Draft != nil:
		r.Value, r.File, err = c.Draft.finish()
	case c.Stream != nil && len(c.Value) > maxInline:
		r.File, err = f.create(io.MultiReader(bytes.NewReader(c.Value), c.Stream))
	case len(c.Value) > maxInline:
		r.File, err = f.create(bytes.NewReader(c.Value))
	default:
		r.Value = c.Value
	}
	return r, err
}

// HasRoom reports whether new work of that size leaves the disk its reserve.
func (l *Lease) HasRoom(size int64) bool { return l.r.hasRoom(size, true) }

// room returns the bytes that are free on a folder's disk, and those that new work must leave.
func room(path string) (free, reserve float64) {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return math.Inf(1), 0 // The write itself will tell.
	}
	block := float64(disk.Bsize)
	return float64(disk.Bavail)*block - commitRoom, min(diskReserve, float64(disk.Blocks)*block/8)
}

func (r *replica) hasRoom(size int64, isNew bool) bool {
	room, reserve := room(r.folder.path)
	if isNew {
		room -= reserve
	}
	if size > maxInline {
		return float64(size) < room
	}
	// A small value is in the log and then among the records, in pages that may be free.
	return 2*float64(size) < room+float64(r.disk.db.Stats().FreeAlloc)
}

// Write makes all of the changes or none, and returns once a majority has them on disk.
// After any error but [ErrUnsure] it has made none. That one comes only when ctx or the
// lease has ended.
func (l *Lease) Write(ctx context.Context, changes ...Change) (err error) {
	batch, size := new(storev1.Batch), 0
	defer func() {
		made := err == nil || errors.Is(err, ErrUnsure)
		for i, r := range batch.Records {
			if draft := changes[i].Draft; draft != nil {
				draft.taken = made
			} else if r.File != nil && !made {
				_ = os.Remove(l.r.folder.place(r.File.Name)) // The sweep tries again.
			}
		}
	}()
	for _, c := range changes {
		size += len(c.Value)
	}
	if size > 0 && !l.r.hasRoom(int64(size), false) {
		return ErrDiskFull
	}
	for _, c := range changes {
		r, err := l.r.folder.record(c)
		if err != nil {
			return err
		}
		batch.Records = append(batch.Records, r)
	}
	return l.propose(ctx, batch)
}

func (l *Lease) propose(ctx context.Context, batch *storev1.Batch) error {
	batch.Id = rand.Uint64() | 1 // Raft's own entries have none.
	w := &write{id: batch.Id, data: encode(batch), files: filesOf(batch.Records), done: make(chan error, 1)}
	if len(w.data) > maxBatch {
		return fmt.Errorf("a write of %d bytes is over the limit of %d", len(w.data), maxBatch)
	}
	if l.Err() != nil || !l.r.do(func() {
		if l.Err() == nil {
			l.r.leading.queue(w)
		}
	}) {
		return ErrNoMajority
	}
	select {
	case err := <-w.done:
		return err
	case <-l.Done():
	case <-ctx.Done():
	}
	select {
	case err := <-w.done:
		return err
	default:
		return ErrUnsure
	}
}

// Read writes out a key's value.
func (l *Lease) Read(key string, to io.Writer) error {
	return l.read(key, func(record *storev1.Record) error { return l.r.readValue(l, record, to) })
}

func (l *Lease) read(key string, use func(*storev1.Record) error) error {
	record, err := l.r.disk.get(key)
	if errors.Is(err, datadir.ErrDamaged) {
		_ = l.r.damaged(err) // The caller hears of it either way.
	}
	if err != nil {
		return err
	}
	if err = use(record); record.File != nil && unreadable(err) {
		if now, _ := l.r.disk.get(key); now.GetFile().GetName() != record.File.Name {
			return ErrNotFound // It was replaced meanwhile.
		}
	}
	return err
}

func (r *replica) readValue(ctx context.Context, record *storev1.Record, to io.Writer) error {
	if record.File != nil {
		if buffer, ok := to.(*bytes.Buffer); ok {
			buffer.Grow(int(record.File.Size))
		}
		return r.readFile(ctx, record.File, to)
	}
	_, err := to.Write(record.Value)
	return err
}

// Get returns a key's value.
func (l *Lease) Get(key string) ([]byte, error) {
	var value bytes.Buffer
	err := l.Read(key, &value)
	return value.Bytes(), err
}

// Scan visits the keys with a prefix, in order. It may or may not see writes that are
// made meanwhile, and leaves out a record that is damaged beyond repair.
func (l *Lease) Scan(prefix string, visit func(key string, value []byte) error) error {
	if !l.r.call(l.r.settle) {
		return errStopped
	}
	return l.r.disk.scan([]byte(prefix), l.r.damaged, func(part []*storev1.Record) (err error) {
		for _, record := range part {
			var value bytes.Buffer
			if err = l.r.readValue(l, record, &value); err == nil {
				err = visit(string(record.Key), value.Bytes())
			}
			if err != nil {
				return err
			}
		}
		return l.Err()
	})
}

// Shared reports whether a write needs another node.
func (l *Lease) Shared() bool { return l.shared.Load() }

// Wanted reports whether another node should lead: the group's home, or any in place of
// one that is drained, leaving or short of disk.
func (l *Lease) Wanted() bool { return l.wanted.Load() }

// HandOver passes the lease to such a node, and reports whether it has ended. Writes may
// fail meanwhile.
func (l *Lease) HandOver(ctx context.Context) bool {
	limit, begun := handOverTicks*l.r.store.tick, false
	if l.r.call(func() { begun = l.Err() == nil && l.r.leading.handOver(time.Now(), limit) }) && begun {
		select {
		case <-l.Done():
		case <-ctx.Done():
		case <-time.After(limit):
		}
	}
	return l.Err() != nil
}

// Dissolve deletes the group on every node. It is under way if the lease ends.
func (l *Lease) Dissolve(ctx context.Context) {
	_ = l.propose(ctx, &storev1.Batch{Dissolve: true}) // The copy stops before it can answer.
}
