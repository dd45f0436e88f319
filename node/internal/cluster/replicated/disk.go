package replicated

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"

	"go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	databaseFile = "copy.db"
	// partSize is about how much of the records is read or sent at once.
	partSize = 1 << 20
	// maxUnstored bounds the changes that are applied in memory, and on disk only in the log.
	maxUnstored = 1 << 20
)

var logBucket, recordBucket, headerKey = []byte("log"), []byte("records"), []byte("header")

var schema = boltstore.Schema{Format: 1, Buckets: [][]byte{logBucket, recordBucket}, Advice: "remove its folder to go on without it"}

// disk is a copy's database. Any goroutine may read, and one at a time may write.
type disk struct {
	db     *boltstore.DB
	cipher *atrest.Cipher
	// files has the file of each key that has one, and garbage those that will have no
	// key after the next commit.
	files   map[string]*storev1.File
	garbage []string
	// unstored is the size of the changes since the last commit.
	unstored int

	mu sync.RWMutex
	// applied has the changes that the next commit will store. The log has them already.
	applied map[string]*storev1.Record
}

// openDisk creates the file if there is none, and returns any header that it has.
func openDisk(path string, cipher *atrest.Cipher) (d *disk, header *storev1.Header, err error) {
	d = &disk{cipher: cipher, files: map[string]*storev1.File{}, applied: map[string]*storev1.Record{}}
	d.db, err = schema.Open(path, func(tx *bbolt.Tx) error {
		stored := tx.Bucket(boltstore.MetaBucket).Get(headerKey)
		if stored == nil {
			return nil
		}
		header = new(storev1.Header)
		return boltstore.Unmarshal(stored, header)
	})
	if err != nil {
		return nil, nil, err
	}
	return d, header, nil
}

func (d *disk) close() { _ = d.db.Close() } // Every commit has been synced.

func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

func label(bucket, key []byte) string { return "store/" + string(bucket) + "/" + string(key) }

// encode could fail only for a string that is not UTF-8, and all are IDs.
func encode(m proto.Message) []byte {
	data, _ := proto.Marshal(m)
	return data
}

func decode(data []byte, into proto.Message) error {
	if err := proto.Unmarshal(data, into); err != nil {
		return boltstore.Damaged("%v", err)
	}
	return nil
}

func (d *disk) decrypt(bucket, key, stored []byte, into proto.Message) error {
	data, err := d.cipher.Open(label(bucket, key), stored)
	if err != nil {
		return err
	}
	return decode(data, into)
}

// readLog returns the entries that follow the header's compacted index.
func (d *disk) readLog(header *storev1.Header) (entries []*raftpb.Entry, err error) {
	err = d.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(logBucket).ForEach(func(key, stored []byte) error {
			e := new(raftpb.Entry)
			if err := d.decrypt(logBucket, key, stored, e); err != nil {
				return err
			}
			if e.GetIndex() != header.CompactedIndex+1+uint64(len(entries)) {
				return boltstore.Damaged("its log has a gap")
			}
			entries = append(entries, e)
			return nil
		})
	})
	return entries, err
}

// index finds the records' files.
func (d *disk) index(onDamage func(error) error) error {
	return d.scan(nil, onDamage, func(part []*storev1.Record) error {
		for _, r := range part {
			if r.File != nil {
				d.files[string(r.Key)] = r.File
			}
		}
		return nil
	})
}

// scan visits the stored records with a prefix, in order. Each part is read in a
// transaction of its own, since a long one would hold up writes. A damaged record is
// left out if onDamage returns nil.
func (d *disk) scan(prefix []byte, onDamage func(error) error, visit func(part []*storev1.Record) error) error {
	for from, more := prefix, true; more; {
		var part []*storev1.Record
		err := d.db.View(func(tx *bbolt.Tx) error {
			cursor, size := tx.Bucket(recordBucket).Cursor(), 0
			key, stored := cursor.Seek(from)
			for ; key != nil && bytes.HasPrefix(key, prefix) && size < partSize; key, stored = cursor.Next() {
				r := new(storev1.Record)
				err := d.decrypt(recordBucket, key, stored, r)
				if errors.Is(err, datadir.ErrDamaged) && onDamage(err) == nil {
					continue
				} else if err != nil {
					return err
				}
				part, size = append(part, r), size+len(stored)
			}
			from, more = bytes.Clone(key), key != nil && bytes.HasPrefix(key, prefix)
			return nil
		})
		if err == nil {
			err = visit(part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *disk) get(key string) (*storev1.Record, error) {
	d.mu.RLock()
	r := d.applied[key]
	d.mu.RUnlock()
	if r.GetDelete() {
		return nil, ErrNotFound
	} else if r != nil {
		return r, nil
	}
	r = new(storev1.Record)
	return r, d.db.View(func(tx *bbolt.Tx) error {
		stored := tx.Bucket(recordBucket).Get([]byte(key))
		if stored == nil {
			return ErrNotFound
		}
		return d.decrypt(recordBucket, []byte(key), stored, r)
	})
}

// apply makes the changes of the entry with that index visible.
func (d *disk) apply(index uint64, records []*storev1.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, r := range records {
		key := string(r.Key)
		d.unstored += len(key) + len(r.Value) + entryOverhead/4
		old := d.files[key]
		if old.GetIndex() > index {
			continue // A snapshot brought that file ahead of its entry, which will not bring it again.
		}
		if old != nil && old.Name != r.File.GetName() {
			d.garbage = append(d.garbage, old.Name)
		}
		if delete(d.files, key); r.File != nil {
			r.File.Index, d.files[key] = max(r.File.Index, index), r.File
		}
		d.applied[key] = r
	}
}

func (d *disk) dirty() bool { return len(d.applied) > 0 }

// commit stores what has been applied, and any header. The entries replace the log from
// the first of them on.
func (d *disk) commit(header *storev1.Header, entries []*raftpb.Entry) error {
	err := d.db.Update(func(tx *bbolt.Tx) (err error) {
		records := tx.Bucket(recordBucket)
		records.FillPercent = 0.9 // Most keys are added at the end of a range.
		for _, key := range slices.Sorted(maps.Keys(d.applied)) {
			if r := d.applied[key]; r.Delete {
				err = errors.Join(err, records.Delete(r.Key))
			} else {
				err = errors.Join(err, records.Put(r.Key, d.cipher.Seal(label(recordBucket, r.Key), encode(r))))
			}
		}
		if header == nil {
			return err
		}
		return errors.Join(err, deleteRange(tx.Bucket(logBucket), 0, header.CompactedIndex), d.putLog(tx, header, entries))
	})
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.applied, d.unstored = map[string]*storev1.Record{}, 0
	}
	return err
}

// commitLog is commit, but leaves the records as they are.
func (d *disk) commitLog(header *storev1.Header, entries []*raftpb.Entry) error {
	return d.db.Update(func(tx *bbolt.Tx) error { return d.putLog(tx, header, entries) })
}

func (d *disk) putLog(tx *bbolt.Tx, header *storev1.Header, entries []*raftpb.Entry) (err error) {
	log := tx.Bucket(logBucket)
	if log.FillPercent = 1; len(entries) > 0 {
		err = deleteRange(log, entries[0].GetIndex(), 1<<64-1)
	}
	for _, e := range entries {
		key := indexKey(e.GetIndex())
		err = errors.Join(err, log.Put(key, d.cipher.Seal(label(logBucket, key), encode(e))))
	}
	return errors.Join(err, tx.Bucket(boltstore.MetaBucket).Put(headerKey, boltstore.Marshal(header)))
}

func deleteRange(log *bbolt.Bucket, first, last uint64) (err error) {
	var keys [][]byte // A bucket must not change under its cursor.
	cursor, end := log.Cursor(), indexKey(last)
	for key, _ := cursor.Seek(indexKey(first)); key != nil && bytes.Compare(key, end) <= 0; key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	for _, key := range keys {
		err = errors.Join(err, log.Delete(key))
	}
	return err
}
