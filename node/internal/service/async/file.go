package async

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

var (
	saltKey = []byte("salt")
	// These map a call's sequence number to a message. New keys come last, so that a
	// commit of many calls touches few pages.
	callBucket, requestBucket, resultBucket = []byte("calls"), []byte("requests"), []byte("results")
)

var schema = boltstore.Schema{
	Format: 1, Buckets: [][]byte{callBucket, requestBucket, resultBucket}, Advice: "move it aside to start without its calls",
	Migrate: func(tx *bbolt.Tx, _ int) error {
		return tx.Bucket(boltstore.MetaBucket).Put(saltKey, []byte(rand.Text()))
	},
}

func key(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

// openFile checks every call. Requests and results are checked as they are read.
func openFile(path string) (db *boltstore.DB, salt []byte, calls []*asyncv1.Call, err error) {
	db, err = schema.Open(path, func(tx *bbolt.Tx) error {
		salt = bytes.Clone(tx.Bucket(boltstore.MetaBucket).Get(saltKey))
		requests, results := tx.Bucket(requestBucket), tx.Bucket(resultBucket)
		return tx.Bucket(callBucket).ForEach(func(k, record []byte) error {
			c := new(asyncv1.Call)
			if err := boltstore.Unmarshal(record, c); err != nil {
				return err
			}
			if !bytes.Equal(k, key(c.Sequence)) || int64(len(requests.Get(k))) != c.RequestBytes || int64(len(results.Get(k))) != c.ResultBytes {
				return boltstore.Damaged("a part of call %q is missing", c.Id)
			}
			calls = append(calls, c)
			return nil
		})
	})
	return db, salt, calls, err
}

// Snapshot implements datadir.Store.
func (v server) Snapshot(stage *datadir.Stage) error { return v.s.store.db.Snapshot(stage) }
