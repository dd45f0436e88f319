package jobs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const (
	storeFile  = "jobs.db"
	inputsFile = "inputs"
	// encrypted ends the name of each file of a job. In format 1 they were in clear.
	encrypted = ".enc"
)

var errStoreFull = errors.New("the store of jobs is full")

// store keeps records in a database, and inputs and outputs in a folder for each
// job, all encrypted. A file is on disk before the record that speaks of it, and a file
// without a record is removed at the next start. It is safe for concurrent use.
type store struct {
	dir    string
	db     *boltstore.DB
	cipher *atrest.Cipher
	limit  int64
	used   atomic.Int64
	// locked has the IDs of the jobs whose cluster key is missing. It belongs to unlock.
	locked []string
}

// openStore returns the jobs oldest first.
func openStore(dir string, limit int64, cipher *atrest.Cipher, log *zap.Logger) (s *store, jobs []*job, h history, err error) {
	s, h = &store{dir: dir, limit: limit, cipher: cipher}, history{}
	schema, path := s.schema(), filepath.Join(dir, storeFile)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, nil, schema.Refuse(path, err)
	}
	// The sweep deletes the files that no record speaks of, so a lost record must stop it.
	entries, _ := os.ReadDir(dir) // The sweep reports a failure.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && slices.ContainsFunc(entries, fs.DirEntry.IsDir) {
		return nil, nil, nil, schema.Refuse(path, boltstore.Damaged("it is missing, though jobs have files here"))
	}
	// A job that cannot be read keeps its files, for someone to rescue.
	var unread map[string]error
	s.db, err = schema.Open(path, func(tx *bolt.Tx) error {
		jobs, unread = nil, map[string]error{}
		past := s.historyTable(tx)
		_ = past.ForEach(func(key, _ []byte) error {
			var runs []pastRun
			if past.get(key, &runs) == nil && len(runs) > 0 { // What is damaged is learned again.
				h[string(key)] = runs
			}
			return nil
		})
		return tx.Bucket(jobsBucket).ForEach(func(id, _ []byte) error {
			t, r := s.jobTable(tx, string(id)), record{}
			if t.Bucket == nil || t.get(recordKey, &r) == nil && r.ID != string(id) {
				return boltstore.Damaged("job %.80q has lost its record", id)
			}
			if j, err := t.job(); err != nil {
				unread[string(id)] = err
			} else {
				jobs = append(jobs, j)
			}
			return nil
		})
	})
	if err != nil {
		return nil, nil, nil, err
	}
	for id, cause := range unread {
		log.Warn("a job's record cannot be read, and it is left as it is", zap.String("job", id), zap.Error(cause))
		if errors.Is(cause, atrest.ErrNoKey) {
			s.locked = append(s.locked, id)
		}
	}
	if err = s.encryptFiles(); err == nil {
		err = s.sweep(jobs, unread)
	}
	if err := errors.Join(err, datadir.SyncFolder(dir), datadir.SyncFolder(filepath.Dir(dir))); err != nil {
		return nil, nil, nil, errors.Join(schema.Refuse(path, err), s.close())
	}
	slices.SortFunc(jobs, func(a, b *job) int { return a.Submitted.Compare(b.Submitted) })
	return s, jobs, h, nil
}

// unlock returns the jobs whose cluster key has come since the start.
func (s *store) unlock() (jobs []*job) {
	s.locked = slices.DeleteFunc(s.locked, func(id string) bool {
		return s.db.View(func(tx *bolt.Tx) error {
			j, err := s.jobTable(tx, id).job()
			if err == nil {
				jobs = append(jobs, j)
			}
			return err
		}) == nil
	})
	for _, j := range jobs {
		files, _ := os.ReadDir(s.folder(j.ID)) // What cannot be listed is not counted.
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				s.used.Add(info.Size())
			}
		}
	}
	return jobs
}

// sweep removes what a crash left half written, and counts the rest.
func (s *store) sweep(jobs []*job, unread map[string]error) error {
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
		if unread[entry.Name()] == nil {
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
func (s *store) inputs(id string) string { return filepath.Join(s.dir, id, inputsFile+encrypted) }

func (s *store) output(id string, index int) string {
	return filepath.Join(s.dir, id, strconv.Itoa(index)+encrypted)
}

// add stores a job whose inputs have been kept.
func (s *store) add(r record) error {
	if err := datadir.SyncFolder(s.dir); err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		if _, err := tx.Bucket(jobsBucket).CreateBucket([]byte(r.ID)); err != nil {
			return err
		}
		return s.jobTable(tx, r.ID).put(recordKey, r)
	})
}

// advance stores a task's progress, and any changes to the history; nil runs
// remove an entry.
func (s *store) advance(id string, index int, p progress, changes history) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		err := s.jobTable(tx, id).put(taskKey(index), p)
		for key, runs := range changes {
			if b := s.historyTable(tx); runs == nil {
				err = errors.Join(err, b.Delete([]byte(key)))
			} else {
				err = errors.Join(err, b.put([]byte(key), runs))
			}
		}
		return err
	})
}

// end stores a job's ending, and gives up its inputs.
func (s *store) end(r record) error {
	if err := s.db.Update(func(tx *bolt.Tx) error { return s.jobTable(tx, r.ID).put(recordKey, r) }); err != nil {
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
