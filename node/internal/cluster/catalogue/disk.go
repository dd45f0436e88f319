package catalogue

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	diskFormat = "1"
	lockWait   = time.Second
	sumSize    = 8
)

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")
	// entryBucket maps a key to its entry's sum, followed by the entry as it
	// travels. bbolt has no checksum of its own for values.
	entryBucket = []byte("entries")
)

type disk struct{ db *bbolt.DB }

func damaged(cause any) error {
	return fmt.Errorf("the file is damaged (%v); move it aside, and the node will copy the catalogue from its peers", cause)
}

func openDisk(path string) (_ *disk, entries []Entry, err error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, nil, err
		}
	}
	var db *bbolt.DB
	// bbolt meets a damaged page with a panic, or a fault in its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(cause)
		}
		if err != nil && db != nil {
			_ = db.Close() // The first error says more.
		}
	}()
	db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	_, system := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, nil, errors.New("another process has it open; give each node its own data_dir")
	case system:
		return nil, nil, err
	case err != nil:
		return nil, nil, damaged(err)
	}
	err = db.View(func(tx *bbolt.Tx) (err error) {
		entries, err = readAll(tx)
		return err
	})
	return &disk{db}, entries, err
}

// create gives the file its name only once it is whole, so that a crash during
// the first start leaves nothing that looks damaged.
func create(path string) error {
	partial := path + ".new"
	if err := os.Remove(partial); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bbolt.Open(partial, 0o600, &bbolt.Options{Timeout: lockWait})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		if _, err := tx.CreateBucket(entryBucket); err != nil {
			return err
		}
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		return meta.Put(formatKey, []byte(diskFormat))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return datadir.SyncFolder(filepath.Dir(path))
}

func readAll(tx *bbolt.Tx) (entries []Entry, err error) {
	meta, bucket := tx.Bucket(metaBucket), tx.Bucket(entryBucket)
	if meta == nil {
		return nil, damaged("it has no format version")
	}
	if format := string(meta.Get(formatKey)); format != diskFormat {
		return nil, fmt.Errorf("it is in format %.20q, and this release reads format %s; run the newer release that wrote it", format, diskFormat)
	}
	if bucket == nil {
		return nil, damaged("it has no table of entries")
	}
	err = bucket.ForEach(func(key, record []byte) error {
		var wire cataloguev1.Entry
		if len(record) < sumSize || proto.Unmarshal(record[sumSize:], &wire) != nil {
			return damaged(fmt.Sprintf("the entry %.80q is unreadable", key))
		}
		e := entryFromWire(&wire)
		if e.Key != string(key) || e.sum != binary.BigEndian.Uint64(record) {
			return damaged(fmt.Sprintf("the entry %.80q fails its checksum", key))
		}
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

// store returns once the entries are synced to disk. It writes all or none.
func (d *disk) store(entries []Entry) error {
	return d.db.Update(func(tx *bbolt.Tx) error {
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

func (d *disk) close() error { return d.db.Close() }

// Snapshot implements datadir.Store.
func (s server) Snapshot(stage *datadir.Stage) error {
	db := s.catalogue.disk.db
	return db.View(func(tx *bbolt.Tx) error { return stage.Copy(db.Path(), tx) })
}
