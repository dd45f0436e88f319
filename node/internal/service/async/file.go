package async

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

var (
	saltKey = []byte("salt")
	// These map a call's sequence number to a message. New keys come last, so that a
	// commit of many calls touches few pages.
	callBucket, requestBucket, resultBucket = []byte("calls"), []byte("requests"), []byte("results")
)

// schema has each message behind a checksum, and from format 2 encrypts both. A call's
// sizes leave the encryption out.
func (s *store) schema() boltstore.Schema {
	return boltstore.Schema{
		Format: 2, Buckets: [][]byte{callBucket, requestBucket, resultBucket}, Advice: "move it aside to start without its calls",
		Migrate: func(tx *bbolt.Tx, _ int) error {
			return tx.Bucket(boltstore.MetaBucket).Put(saltKey, []byte(rand.Text()))
		},
		Convert: s.encrypt,
	}
}

func key(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

func label(bucket, key []byte) string { return "async/" + string(bucket) + "/" + string(key) }

func (s *store) encrypt(bucket, key, record []byte) []byte {
	return s.cipher.Seal(label(bucket, key), record)
}

func (s *store) decrypt(bucket, key, stored []byte, into proto.Message) error {
	record, err := s.cipher.Open(label(bucket, key), stored)
	if err != nil {
		return err
	}
	return boltstore.Unmarshal(record, into)
}

// openFile checks every call. Requests and results are checked as they are read.
func (s *store) openFile(path string) (calls []*asyncv1.Call, err error) {
	s.db, err = s.schema().Open(path, func(tx *bbolt.Tx) error {
		s.salt, calls = bytes.Clone(tx.Bucket(boltstore.MetaBucket).Get(saltKey)), nil
		size := func(bucket, k []byte) int64 { return int64(max(0, len(tx.Bucket(bucket).Get(k))-atrest.Overhead)) }
		return tx.Bucket(callBucket).ForEach(func(k, record []byte) error {
			c := new(asyncv1.Call)
			if err := s.decrypt(callBucket, k, record, c); errors.Is(err, atrest.ErrNoKey) && len(k) == len(key(0)) {
				s.locked, s.whyLocked = append(s.locked, binary.BigEndian.Uint64(k)), err
				return nil
			} else if err != nil {
				return err
			}
			if !bytes.Equal(k, key(c.Sequence)) || size(requestBucket, k) != c.RequestBytes || size(resultBucket, k) != c.ResultBytes {
				return boltstore.Damaged("a part of call %q is missing", c.Id)
			}
			calls = append(calls, c)
			return nil
		})
	})
	return calls, err
}

// unlock takes up the calls whose cluster key was missing at the start, as it comes.
func (s *Service) unlock() {
	for locked := s.store.locked; len(locked) > 0; {
		if c := new(asyncv1.Call); s.store.read(callBucket, locked[0], c) == nil {
			s.load(c)
			locked = locked[1:]
		} else if !backoff.Sleep(s.life, time.Second) {
			return
		}
	}
}

// Snapshot implements datadir.Store.
func (v server) Snapshot(stage *datadir.Stage) error { return v.s.store.db.Snapshot(stage) }
