package async

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
)

const (
	// One commit takes waiting writes up to about this size.
	maxBatchBytes = 8 << 20
	// New calls leave this much of the disk, or an eighth of a small one, so that
	// the calls already accepted can still be finished.
	diskReserve = 64 << 20
)

var (
	errDiskFull = errors.New("the disk is nearly full")
	errMissing  = errors.New("it is not in the store")
	errClosed   = errors.New("the store is closed")
)

// change is the next state of one call. A request or result that the call's sizes
// no longer mention is deleted.
type change struct {
	call            *asyncv1.Call
	request, result []byte // marshalled, or nil to keep what is there
	remove          bool
}

// store is the file of calls. Whatever is written while one commit syncs goes into
// the next, so a lone write waits for no timer and many share one sync.
type store struct {
	db      *boltstore.DB
	dir     string
	salt    []byte
	cipher  *atrest.Cipher
	commits atomic.Int64
	// locked has the calls that could not be read at the start, for lack of a cluster key.
	locked    []uint64
	whyLocked error

	writes  chan *write
	closing chan struct{}
	writer  sync.WaitGroup
}

type write struct {
	changes []change
	done    chan error
}

func openStore(path string, cipher *atrest.Cipher) (*store, []*asyncv1.Call, error) {
	s := &store{dir: filepath.Dir(path), cipher: cipher, writes: make(chan *write), closing: make(chan struct{})}
	calls, err := s.openFile(path)
	if err != nil {
		return nil, nil, err
	}
	s.writer.Go(s.run)
	return s, calls, nil
}

func (s *store) close() {
	close(s.closing)
	s.writer.Wait()
	_ = s.db.Close() // Every commit has been synced.
}

func (s *store) read(bucket []byte, sequence uint64, into proto.Message) error {
	return s.db.View(func(tx *bbolt.Tx) error {
		record := tx.Bucket(bucket).Get(key(sequence))
		if record == nil {
			return errMissing
		}
		return s.decrypt(bucket, key(sequence), record, into)
	})
}

// write returns once all the changes are synced, or none is made.
func (s *store) write(changes ...change) error {
	if len(changes) == 0 {
		return nil
	}
	w := &write{changes, make(chan error, 1)}
	select {
	case s.writes <- w:
		return <-w.done
	case <-s.closing:
		return errClosed
	}
}

func (s *store) run() {
	for {
		select {
		case first := <-s.writes:
			s.commit(s.spare(s.gather(first)))
		case <-s.closing:
			return
		}
	}
}

func (s *store) gather(first *write) []*write {
	batch := []*write{first}
	for size := 0; ; {
		for _, c := range batch[len(batch)-1].changes {
			size += len(c.request) + len(c.result)
		}
		if size >= maxBatchBytes {
			return batch
		}
		select {
		case w := <-s.writes:
			batch = append(batch, w)
		default:
			return batch
		}
	}
}

// spare refuses the new calls that would eat into the disk's reserve, and returns
// the other writes.
func (s *store) spare(batch []*write) []*write {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil || disk.Blocks == 0 {
		return batch // The commit itself will tell.
	}
	block := float64(disk.Bsize)
	room := float64(disk.Bavail)*block + float64(s.db.Stats().FreeAlloc) - min(diskReserve, float64(disk.Blocks)*block/8)
	return slices.DeleteFunc(batch, func(w *write) bool {
		size := float64(len(w.changes[0].request))
		if size > 0 && size > room {
			w.done <- errDiskFull
			return true
		}
		room -= size
		return false
	})
}

// commit halves a batch that fails, so that one write that is too large for the
// disk does not take the others with it.
func (s *store) commit(batch []*write) {
	if len(batch) == 0 {
		return
	}
	err := s.db.Update(func(tx *bbolt.Tx) error {
		for _, w := range batch {
			for _, c := range w.changes {
				if err := s.apply(tx, c); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil && len(batch) > 1 {
		s.commit(batch[:len(batch)/2])
		s.commit(batch[len(batch)/2:])
		return
	}
	if err == nil {
		s.commits.Add(1)
	}
	for _, w := range batch {
		w.done <- err
	}
}

func (s *store) apply(tx *bbolt.Tx, c change) error {
	k := key(c.call.Sequence)
	set := func(name, record []byte, wanted bool) error {
		bucket := tx.Bucket(name)
		bucket.FillPercent = 0.9 // Keys are only ever added at the end.
		switch {
		case c.remove || !wanted:
			return bucket.Delete(k)
		case record != nil:
			return bucket.Put(k, s.encrypt(name, k, record))
		}
		return nil
	}
	return errors.Join(set(callBucket, boltstore.Marshal(c.call), true),
		set(requestBucket, c.request, c.call.RequestBytes > 0), set(resultBucket, c.result, c.call.ResultBytes > 0))
}
