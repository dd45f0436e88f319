package jobs

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// The jobs bucket has a bucket for each job, with its record, and the progress of
// each task that has run under its index. The history bucket is keyed as a history is.
var jobsBucket, historyBucket, recordKey = []byte("jobs"), []byte("history"), []byte("record")

// Values are JSON: bare in format 1, and behind a checksum in format 2.
var schema = boltstore.Schema{
	Format: 2, Buckets: [][]byte{jobsBucket, historyBucket}, Advice: "move its folder aside to start without this node's jobs",
	Migrate: func(tx *bolt.Tx, _ int) error {
		return errors.Join(addChecksums(tx.Bucket(jobsBucket)), addChecksums(tx.Bucket(historyBucket)))
	},
}

func addChecksums(b *bolt.Bucket) (err error) {
	var keys [][]byte // A bucket must not change under its cursor.
	_ = b.ForEach(func(key, _ []byte) error {
		keys = append(keys, bytes.Clone(key))
		return nil
	})
	for _, key := range keys {
		if inner := b.Bucket(key); inner != nil {
			err = errors.Join(err, addChecksums(inner))
		} else {
			err = errors.Join(err, b.Put(key, boltstore.Wrap(b.Get(key))))
		}
	}
	return err
}

func put(b *bolt.Bucket, key []byte, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return b.Put(key, boltstore.Wrap(text))
}

func decode(stored []byte, value any) error {
	text, err := boltstore.Unwrap(stored)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

func taskKey(index int) []byte { return []byte(strconv.Itoa(index)) }

func readJob(b *bolt.Bucket) (*job, error) {
	j := new(job)
	if err := decode(b.Get(recordKey), &j.record); err != nil {
		return nil, err
	}
	j.tasks = make([]progress, len(j.Inputs))
	for index := range j.tasks {
		if stored := b.Get(taskKey(index)); stored != nil {
			if err := decode(stored, &j.tasks[index]); err != nil {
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
