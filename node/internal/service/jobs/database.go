package jobs

import (
	"encoding/json"
	"errors"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// The jobs bucket has a bucket for each job, with its record, and the progress of
// each task that has run under its index. The history bucket is keyed as a history is.
var jobsBucket, historyBucket, recordKey = []byte("jobs"), []byte("history"), []byte("record")

// schema has JSON values: bare in format 1, and encrypted in format 2.
func (s *store) schema() boltstore.Schema {
	return boltstore.Schema{
		Format: 2, Buckets: [][]byte{jobsBucket, historyBucket}, Advice: "move its folder aside to start without this node's jobs",
		Convert: func(bucket, key, text []byte) []byte { return s.cipher.Seal(label(string(bucket), key), text) },
	}
}

// label says what a value is, by its innermost bucket.
func label(bucket string, key []byte) string { return "jobs/" + bucket + "/" + string(key) }

// table is a job's bucket, or the history's.
type table struct {
	*bolt.Bucket
	name   string
	cipher *atrest.Cipher
}

func (s *store) jobTable(tx *bolt.Tx, id string) table {
	return table{tx.Bucket(jobsBucket).Bucket([]byte(id)), id, s.cipher}
}

func (s *store) historyTable(tx *bolt.Tx) table {
	return table{tx.Bucket(historyBucket), string(historyBucket), s.cipher}
}

func (t table) put(key []byte, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.Put(key, t.cipher.Seal(label(t.name, key), text))
}

func (t table) get(key []byte, value any) error {
	text, err := t.cipher.Open(label(t.name, key), t.Get(key))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

func taskKey(index int) []byte { return []byte(strconv.Itoa(index)) }

func (t table) job() (*job, error) {
	j := new(job)
	if err := t.get(recordKey, &j.record); err != nil {
		return nil, err
	}
	j.tasks = make([]progress, len(j.Inputs))
	for index := range j.tasks {
		if t.Get(taskKey(index)) != nil {
			if err := t.get(taskKey(index), &j.tasks[index]); err != nil {
				return nil, err
			}
		}
	}
	return j, nil
}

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
