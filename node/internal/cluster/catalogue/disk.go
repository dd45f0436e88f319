package catalogue

import (
	"encoding/binary"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const sumSize = 8

// entryBucket maps a key to its entry's sum, followed by the entry as it travels.
// The sum covers the key too, and serves as the record's checksum.
var entryBucket = []byte("entries")

var schema = boltstore.Schema{
	Format: 1, Buckets: [][]byte{entryBucket}, Advice: "move it aside, and the node will copy the catalogue from its peers",
}

func openDisk(path string) (db *boltstore.DB, entries []Entry, err error) {
	db, err = schema.Open(path, func(tx *bbolt.Tx) error {
		return tx.Bucket(entryBucket).ForEach(func(key, record []byte) error {
			var wire cataloguev1.Entry
			if len(record) < sumSize || proto.Unmarshal(record[sumSize:], &wire) != nil {
				return boltstore.Damaged("the entry %.80q is unreadable", key)
			}
			e := entryFromWire(&wire)
			if e.Key != string(key) || e.sum != binary.BigEndian.Uint64(record) {
				return boltstore.Damaged("the entry %.80q fails its checksum", key)
			}
			entries = append(entries, e)
			return nil
		})
	})
	return db, entries, err
}

// store returns once the entries are synced to disk. It writes all or none.
func (c *Catalogue) store(entries []Entry) error {
	return c.db.Update(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(entryBucket)
		for _, e := range entries {
			record, err := proto.MarshalOptions{}.MarshalAppend(binary.BigEndian.AppendUint64(nil, e.sum), e.wire())
			if err != nil {
				return err
			}
			if err := bucket.Put([]byte(e.Key), record); err != nil {
				return err
			}
		}
		return nil
	})
}

// Snapshot implements datadir.Store.
func (s server) Snapshot(stage *datadir.Stage) error { return s.catalogue.db.Snapshot(stage) }
