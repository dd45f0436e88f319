package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// Snapshot implements datadir.Store. It holds up changes to jobs meanwhile, or one
// that ended could delete the inputs that the copy of its record still needs.
func (k keeper) Snapshot(stage *datadir.Stage) error {
	s := k.s.store
	tx, err := s.db.Begin(true)
	if err != nil {
		return err
	}
	if err = stage.Copy(s.db.Path(), tx); err == nil {
		err = stage.Link(s.dir)
	}
	return errors.Join(err, tx.Rollback())
}

// CheckStore refuses a store that Open must not touch. Open deletes the files that
// no record speaks of, so damage to the records would cost the outputs too.
func CheckStore(dataDir string) error {
	dir := filepath.Join(dataDir, "jobs")
	path, advice := filepath.Join(dir, storeFile), fmt.Sprintf("move %s aside to start without this node's jobs", dir)
	damaged := func(cause string) error {
		return fmt.Errorf("%s is %w (%s); restore a backup, or %s", path, datadir.ErrDamaged, cause, advice)
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(dir); slices.ContainsFunc(entries, fs.DirEntry.IsDir) { // Open reports a failure.
			return damaged("it is missing, though jobs have files here")
		}
		return nil
	}
	if err := datadir.CheckDatabase(path, advice); err != nil {
		return err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", path, err)
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			return nil // The node stopped while it was creating the store.
		}
		meta, jobs := tx.Bucket(metaBucket), tx.Bucket(jobsBucket)
		if meta != nil && string(meta.Get(formatKey)) != strconv.Itoa(storeFormat) {
			return fmt.Errorf("%s was %w", path, prepare(tx))
		}
		if meta == nil || jobs == nil || tx.Bucket(historyBucket) == nil {
			return damaged("a table is missing")
		}
		return jobs.ForEach(func(id, _ []byte) error {
			var r record
			if b := jobs.Bucket(id); b == nil || json.Unmarshal(b.Get(recordKey), &r) == nil && r.ID != string(id) {
				return damaged(fmt.Sprintf("job %.80q has lost its record", id))
			}
			return nil
		})
	})
}
