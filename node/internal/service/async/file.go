package async

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const format = "1"

var (
	metaBucket, formatKey, saltKey = []byte("meta"), []byte("format"), []byte("salt")
	// These map a call's sequence number to a sealed message. New keys come last, so
	// that a commit of many calls touches few pages.
	callBucket, requestBucket, resultBucket = []byte("calls"), []byte("requests"), []byte("results")

	errDamaged = errors.New("the file is damaged")
	errMissing = errors.New("it is not in the store")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func damage(cause any) error { return fmt.Errorf("%w (%v)", errDamaged, cause) }

func key(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

// seal encodes a message behind a checksum, which bbolt lacks for values.
func seal(m proto.Message) []byte {
	// Only a string that is not UTF-8 could fail, and text from outside is in bytes.
	record, _ := proto.MarshalOptions{}.MarshalAppend(make([]byte, crc32.Size), m)
	binary.BigEndian.PutUint32(record, crc32.Checksum(record[crc32.Size:], castagnoli))
	return record
}

func unseal(record []byte, m proto.Message) error {
	if len(record) < crc32.Size || binary.BigEndian.Uint32(record) != crc32.Checksum(record[crc32.Size:], castagnoli) {
		return damage("a record fails its checksum")
	}
	if err := proto.Unmarshal(record[crc32.Size:], m); err != nil {
		return damage(err)
	}
	return nil
}

// guarded turns the panic or fault with which bbolt meets a damaged page into an
// error.
func guarded(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damage(cause)
		}
	}()
	return work()
}

// openFile writes nothing to a file that it then refuses.
func openFile(path string) (db *bbolt.DB, salt []byte, calls []*asyncv1.Call, err error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = createFile(path)
	} else if err == nil && info.Size() == 0 {
		err = damage("it is empty")
	}
	// It is read through first, because opening it to write walks it in a goroutine
	// where damage could not be caught.
	if err == nil {
		err = guarded(func() error {
			reader, err := openBolt(path, true)
			if err != nil {
				return err
			}
			defer reader.Close()
			return reader.View(func(tx *bbolt.Tx) (err error) {
				salt, calls, err = load(tx)
				return err
			})
		})
	}
	if err == nil {
		err = guarded(func() (err error) {
			db, err = openBolt(path, false)
			return err
		})
	}
	if errors.Is(err, errDamaged) {
		err = fmt.Errorf("%w; restore it, or move it aside to start without its calls", err)
	}
	return db, salt, calls, err
}

// openBolt keeps the list of free pages in memory. Written with each commit, it
// would slow every call down for good once a large backlog had come and gone.
func openBolt(path string, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		ReadOnly: readOnly, Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
	})
	_, ofFile := errors.AsType[*fs.PathError](err)
	_, ofSystem := errors.AsType[syscall.Errno](err)
	if err != nil && !ofFile && !ofSystem && !errors.Is(err, bolterrors.ErrTimeout) {
		err = damage(err)
	}
	return db, err
}

// createFile leaves a whole store or none, whenever it is interrupted.
func createFile(path string) error {
	partial, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer partial.Cleanup() //nolint:errcheck // It does nothing after the rename.
	db, err := openBolt(partial.Name(), false)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, callBucket, requestBucket, resultBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(formatKey, []byte(format)), meta.Put(saltKey, []byte(rand.Text())))
	})
	if err = errors.Join(err, db.Close()); err == nil {
		err = partial.CloseAtomicallyReplace()
	}
	if err != nil {
		return err
	}
	return datadir.SyncFolder(filepath.Dir(path))
}

// load checks every call. Requests and results are checked as they are read.
func load(tx *bbolt.Tx) (salt []byte, calls []*asyncv1.Call, err error) {
	meta, requests, results := tx.Bucket(metaBucket), tx.Bucket(requestBucket), tx.Bucket(resultBucket)
	if meta != nil && string(meta.Get(formatKey)) != format {
		return nil, nil, fmt.Errorf("it has format %.20q, but this release knows only format %s; run the release that wrote it", meta.Get(formatKey), format)
	}
	if meta == nil || requests == nil || results == nil || tx.Bucket(callBucket) == nil {
		return nil, nil, damage("a table is missing")
	}
	err = tx.Bucket(callBucket).ForEach(func(k, record []byte) error {
		c := new(asyncv1.Call)
		if err := unseal(record, c); err != nil {
			return err
		}
		if !bytes.Equal(k, key(c.Sequence)) || int64(len(requests.Get(k))) != c.RequestBytes || int64(len(results.Get(k))) != c.ResultBytes {
			return damage(fmt.Sprintf("a part of call %q is missing", c.Id))
		}
		calls = append(calls, c)
		return nil
	})
	return bytes.Clone(meta.Get(saltKey)), calls, err
}

// Snapshot implements datadir.Store.
func (v server) Snapshot(stage *datadir.Stage) error {
	db := v.s.store.db
	return db.View(func(tx *bbolt.Tx) error { return stage.Copy(db.Path(), tx) })
}
