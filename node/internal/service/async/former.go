package async

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// The first release had a bbolt file, with a queue's messages by sequence number.
var (
	callBucket, requestBucket, resultBucket = []byte("calls"), []byte("requests"), []byte("results")

	formerSchema = boltstore.Schema{
		Format: 1, Buckets: [][]byte{callBucket, requestBucket, resultBucket}, Advice: "move it aside to start without its calls",
	}
)

// importFormer makes a queue of that file, and then removes it. The salt goes along, so
// that a call which is sent again still finds its first copy.
func importFormer(path string, store *replicated.Store) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	db, err := formerSchema.Open(path, func(tx *bbolt.Tx) error {
		if first, _ := tx.Bucket(callBucket).Cursor().First(); first == nil {
			return nil
		}
		if err := checkFormer(tx); err != nil {
			return err
		}
		salt := tx.Bucket(boltstore.MetaBucket).Get([]byte(saltKey))
		// A file from a backup must not take the ID of the group that its original has become.
		return store.Import(kind, fmt.Append(nil, salt, info.ModTime().UnixNano()), func(yield func(replicated.Change, error) bool) {
			more := yieldBasics(salt, yield)
			for prefix, bucket := range map[string][]byte{callKey: callBucket, requestKey: requestBucket, resultKey: resultBucket} {
				cursor := tx.Bucket(bucket).Cursor()
				for k, record := cursor.First(); more && k != nil; k, record = cursor.Next() {
					more = yield(replicated.Change{Key: prefix + string(k), Value: record}, nil)
				}
			}
		})
	})
	if err != nil {
		return err
	}
	return errors.Join(db.Close(), os.Remove(path), datadir.SyncFolder(filepath.Dir(path)))
}

// checkFormer checks every call. Requests and results are checked as they are read.
func checkFormer(tx *bbolt.Tx) error {
	return tx.Bucket(callBucket).ForEach(func(k, record []byte) error {
		c := new(asyncv1.Call)
		if err := boltstore.Unmarshal(record, c); err != nil {
			return err
		}
		size := func(bucket []byte) int64 { return int64(len(tx.Bucket(bucket).Get(k))) }
		if !bytes.Equal(k, []byte(key("", c.Sequence))) || size(requestBucket) != c.RequestBytes || size(resultBucket) != c.ResultBytes {
			return boltstore.Damaged("a part of call %q is missing", c.Id)
		}
		return nil
	})
}
