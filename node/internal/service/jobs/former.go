package jobs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// The first release had a folder with a bbolt file, and a folder of inputs and outputs for
// each job. A job's bucket had its record, and each task's progress under its index.
const formerFolder, formerFile = "jobs", "jobs.db"

var (
	jobsBucket, historyBucket = []byte("jobs"), []byte("history")

	formerSchema = boltstore.Schema{
		Format: 1, Buckets: [][]byte{jobsBucket, historyBucket}, Advice: "move its folder aside to start without this node's jobs",
	}
)

// former is what that file holds.
type former struct {
	dir     string
	jobs    []*job
	history history
	// unread says what is wrong with the other jobs.
	unread error
}

// importFormer makes a group of that folder, and then removes it. After a crash it goes on.
func importFormer(o Options) error {
	f := former{dir: filepath.Join(o.Config.DataDir, formerFolder), history: history{}}
	path := filepath.Join(f.dir, formerFile)
	entries, _ := os.ReadDir(f.dir) // Stat reports it.
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && slices.ContainsFunc(entries, fs.DirEntry.IsDir):
		return formerSchema.Refuse(path, boltstore.Damaged("it is missing, though jobs have files here"))
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return formerSchema.Refuse(path, err)
	}
	db, err := formerSchema.Open(path, f.read)
	if err != nil {
		return err
	}
	if err = db.Close(); err == nil && len(f.jobs)+len(f.history) > 0 {
		// The time tells the file that a crash has left from one that a backup has brought back.
		err = o.Store.Import(kind, fmt.Append(nil, info.ModTime().UnixNano()), func(yield func(replicated.Change, error) bool) {
			f.content(o.ownRules(), yield)
		})
	}
	if err != nil {
		return fmt.Errorf("cannot move the jobs in %s into the store, which needs as much room again: %w", f.dir, err)
	}
	if f.unread != nil {
		o.Log.Warn("some jobs of the former release are left behind, with their files", zap.Error(f.unread))
		return o.Store.Dir.SetAside(formerFolder, boltstore.Damaged("%v", f.unread))
	}
	for _, entry := range entries {
		if entry.IsDir() && idForm().MatchString(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(f.dir, entry.Name())))
		}
	}
	if err = errors.Join(err, datadir.SyncFolder(f.dir)); err == nil {
		err = errors.Join(os.Remove(path), datadir.SyncFolder(f.dir))
	}
	_ = os.Remove(f.dir) // It may be a mount point, or hold an operator's files.
	return err
}

func (f *former) read(tx *bolt.Tx) error {
	_ = tx.Bucket(historyBucket).ForEach(func(key, text []byte) error {
		f.history.decode(string(key), text)
		return nil
	})
	return tx.Bucket(jobsBucket).ForEach(func(id, _ []byte) error {
		b := tx.Bucket(jobsBucket).Bucket(id)
		if b == nil {
			return boltstore.Damaged("job %.80q has lost its record", id)
		}
		if j, err := formerJob(string(id), b); err != nil {
			f.unread = cmp.Or(f.unread, fmt.Errorf("job %.80q: %w", id, err))
		} else {
			f.jobs = append(f.jobs, j)
		}
		return nil
	})
}

func formerJob(id string, b *bolt.Bucket) (*job, error) {
	var r struct {
		record
		ending
		Inputs []input `json:"inputs"`
	}
	if err := json.Unmarshal(b.Get([]byte("record")), &r); err != nil {
		return nil, err
	}
	if r.Count = len(r.Inputs); r.ID != id || !idForm().MatchString(id) || r.Count == 0 {
		return nil, errors.New("its record is not its own")
	}
	j := &job{record: r.record, Inputs: r.Inputs, ending: r.ending, tasks: make([]progress, r.Count)}
	for index := range j.tasks {
		if text := b.Get([]byte(strconv.Itoa(index))); text != nil {
			if err := json.Unmarshal(text, &j.tasks[index]); err != nil {
				return nil, err
			}
		}
	}
	return j, nil
}

func (f *former) content(r rules, yield func(replicated.Change, error) bool) {
	more := true
	add := func(changes ...replicated.Change) {
		for _, c := range changes {
			more = more && yield(c, nil)
		}
	}
	// A file that is missing stays so, and its task or its reader says that.
	addFile := func(key, id, name string) {
		file, err := os.Open(filepath.Join(f.dir, id, name))
		if err == nil {
			defer file.Close()
			add(replicated.Change{Key: key, Stream: file})
		} else if !errors.Is(err, fs.ErrNotExist) {
			more = more && yield(replicated.Change{}, err)
		}
	}
	add(append(f.history.changes(), set(rulesKey, r))...)
	for _, j := range f.jobs {
		if add(set(recordKey(j.ID), j.record), set(indexKey(j.ID), j.Inputs)); j.Outcome != "" {
			add(set(endKey(j.ID), j.ending))
		} else {
			addFile(inputsKey(j.ID), j.ID, "inputs")
		}
		for index, t := range j.tasks {
			if t.Runs > 0 {
				add(set(taskKey(j.ID, index), t))
			}
			if t.Outcome == adminapi.JobDone {
				addFile(outputKey(j.ID, index), j.ID, strconv.Itoa(index))
			}
		}
	}
}
