package jobs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	storeFile  = "jobs.db"
	inputsFile = "inputs"
)

var errStoreFull = errors.New("the store of jobs is full")

// store keeps records in a database, and inputs and outputs in a folder for each
// job. A file is on disk before the record that speaks of it, and a file without
// a record is removed at the next start. It is safe for concurrent use.
type store struct {
	dir   string
	db    *boltstore.DB
	limit int64
	used  atomic.Int64
}

// openStore returns the jobs oldest first.
func openStore(dir string, limit int64, log *zap.Logger) (s *store, jobs []*job, h history, err error) {
	s, h = &store{dir: dir, limit: limit}, history{}
	path := filepath.Join(dir, storeFile)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, nil, schema.Refuse(path, err)
	}
	// The sweep deletes the files that no record speaks of, so a lost record must stop it.
	entries, _ := os.ReadDir(dir) // The sweep reports a failure.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && slices.ContainsFunc(entries, fs.DirEntry.IsDir) {
		return nil, nil, nil, schema.Refuse(path, boltstore.Damaged("it is missing, though jobs have files here"))
	}
	// A job that cannot be read keeps its files, for someone to rescue.
	unread := map[string]bool{}
	s.db, err = schema.Open(path, func(tx *bolt.Tx) error {
		_ = tx.Bucket(historyBucket).ForEach(func(key, value []byte) error {
			var runs []pastRun
			if decode(value, &runs) == nil && len(runs) > 0 { // What is damaged is learned again.
				h[string(key)] = runs
			}
			return nil
		})
		return tx.Bucket(jobsBucket).ForEach(func(id, _ []byte) error {
			b, r := tx.Bucket(jobsBucket).Bucket(id), record{}
			if b == nil || decode(b.Get(recordKey), &r) == nil && r.ID != string(id) {
				return boltstore.Damaged("job %.80q has lost its record", id)
			}
			if j, err := readJob(b); err != nil {
				unread[string(id)] = true
				log.Warn("a job's record is damaged, and it is left as it is", zap.ByteString("job", id), zap.Error(err))
			} else {
				jobs = append(jobs, j)
			}
			return nil
		})
	})
	if err != nil {
		return nil, nil, nil, err
	}
	if err := errors.Join(s.sweep(jobs, unread), datadir.SyncFolder(dir), datadir.SyncFolder(filepath.Dir(dir))); err != nil {
		return nil, nil, nil, errors.Join(schema.Refuse(path, err), s.close())
	}
	slices.SortFunc(jobs, func(a, b *job) int { return a.Submitted.Compare(b.Submitted) })
	return s, jobs, h, nil
}

// sweep removes what a crash left half written, and counts the rest.
func (s *store) sweep(jobs []*job, unread map[string]bool) error {
	wanted := map[string]bool{filepath.Join(s.dir, storeFile): true}
	for _, j := range jobs {
		wanted[s.folder(j.ID)], wanted[s.inputs(j.ID)] = true, j.Outcome == ""
		for index, t := range j.tasks {
			wanted[s.output(j.ID, index)] = t.Outcome == adminapi.JobDone
		}
	}
	return filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == s.dir || entry.Name() == storeFile {
			return err
		}
		if wanted[path] {
			if info, err := entry.Info(); err == nil && !entry.IsDir() {
				s.used.Add(info.Size())
			}
			return nil
		}
		if !unread[entry.Name()] {
			err = os.RemoveAll(path)
		}
		if err == nil && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
}

func (s *store) close() error { return s.db.Close() }

func (s *store) folder(id string) string { return filepath.Join(s.dir, id) }
func (s *store) inputs(id string) string { return filepath.Join(s.dir, id, inputsFile) }

func (s *store) output(id string, index int) string {
	return filepath.Join(s.dir, id, strconv.Itoa(index))
}

// add stores a job whose inputs have been kept.
func (s *store) add(r record) error {
	if err := datadir.SyncFolder(s.dir); err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		b, err := tx.Bucket(jobsBucket).CreateBucket([]byte(r.ID))
		if err != nil {
			return err
		}
		return put(b, recordKey, r)
	})
}

// advance stores a task's progress, and any changes to the history; nil runs
// remove an entry.
func (s *store) advance(id string, index int, p progress, changes history) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		err := put(tx.Bucket(jobsBucket).Bucket([]byte(id)), taskKey(index), p)
		for key, runs := range changes {
			if b := tx.Bucket(historyBucket); runs == nil {
				err = errors.Join(err, b.Delete([]byte(key)))
			} else {
				err = errors.Join(err, put(b, []byte(key), runs))
			}
		}
		return err
	})
}

// end stores a job's ending, and gives up its inputs.
func (s *store) end(r record) error {
	if err := s.db.Update(func(tx *bolt.Tx) error { return put(tx.Bucket(jobsBucket).Bucket([]byte(r.ID)), recordKey, r) }); err != nil {
		return err
	}
	return s.discard(s.inputs(r.ID))
}

// remove deletes a job that nothing writes to, whether it has a record or not.
func (s *store) remove(id string) error {
	// The files go first: on a full disk the database may need their room.
	entries, _ := os.ReadDir(s.folder(id)) // RemoveAll reports it.
	for _, entry := range entries {
		_ = s.discard(filepath.Join(s.folder(id), entry.Name()))
	}
	return errors.Join(os.RemoveAll(s.folder(id)), s.db.Update(func(tx *bolt.Tx) error {
		if tx.Bucket(jobsBucket).Bucket([]byte(id)) == nil {
			return nil
		}
		return tx.Bucket(jobsBucket).DeleteBucket([]byte(id))
	}))
}

// discard deletes a file, if it exists, and gives its room back.
func (s *store) discard(path string) error {
	info, err := os.Stat(path)
	if err == nil {
		if err = os.Remove(path); err == nil {
			s.used.Add(-info.Size())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// draft is a file being written, within the store's limit. Keep it or drop it.
type draft struct {
	store *store
	file  *os.File
	size  int64
	// err is the first failure to write, as opposed to one to get the data.
	err error
}

func (s *store) create(path string) (*draft, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), s.discard(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return &draft{store: s, file: file}, err
}

func (d *draft) Write(p []byte) (n int, err error) {
	if s := d.store; s.used.Add(int64(len(p))) > s.limit {
		err = fmt.Errorf("%w at %s; remove jobs with `dunlin job remove`, or raise job_store", errStoreFull, humanize.IBytes(uint64(s.limit)))
	} else {
		n, err = d.file.Write(p)
	}
	d.store.used.Add(int64(n - len(p)))
	if d.size += int64(n); d.err == nil {
		d.err = err
	}
	return n, err
}

// keep returns once the file would survive a power cut.
func (d *draft) keep() error {
	return errors.Join(d.file.Sync(), d.file.Close(), datadir.SyncFolder(filepath.Dir(d.file.Name())))
}

// drop may follow keep.
func (d *draft) drop() {
	d.file.Close()
	_ = d.store.discard(d.file.Name()) // The next start tries again.
}
