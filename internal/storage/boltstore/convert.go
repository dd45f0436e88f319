package boltstore

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// convertBatch bounds the bytes of one commit of a conversion, which are in memory.
const convertBatch = 16 << 20

// convert replaces a file of an earlier format with a new one, if load takes that.
func (s Schema) convert(path string, load func(*bbolt.Tx) error) (err error) {
	old, err := openBolt(path)
	if err != nil {
		return err
	}
	defer old.Close()
	from, err := old.Begin(true) // Only such a transaction shows a file to be new.
	if err != nil {
		return err
	}
	defer from.Rollback() //nolint:errcheck // It is never committed.
	if format, err := s.storedFormat(from); err != nil || format == 0 || format == s.Format {
		return err
	}
	partial := path + ".new"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	defer os.Remove(partial)
	db, err := openBolt(partial)
	if err != nil {
		return err
	}
	defer db.Close()
	c := &copier{convert: s.Convert}
	if c.to, err = db.Begin(true); err != nil {
		return err
	}
	defer func() { _ = c.to.Rollback() }() // It fails only after a commit.
	for _, name := range append([][]byte{MetaBucket}, s.Buckets...) {
		if from.Bucket(name) == nil {
			return Damaged("it has no table of %s", name)
		}
		if err := c.copy([][]byte{name}, from.Bucket(name)); err != nil {
			return err
		}
	}
	if err := errors.Join(c.to.Bucket(MetaBucket).Put(formatKey, []byte(strconv.Itoa(s.Format))), load(c.to)); err != nil {
		return err
	}
	if err = c.to.Commit(); err == nil {
		err = os.Rename(partial, path)
	}
	return errors.Join(err, datadir.SyncFolder(filepath.Dir(path)))
}

type copier struct {
	convert func(bucket, key, value []byte) []byte
	to      *bbolt.Tx
	size    int
}

// bucket returns the new file's bucket at that path, in the present transaction.
func (c *copier) bucket(path [][]byte) (*bbolt.Bucket, error) {
	b, err := c.to.CreateBucketIfNotExists(path[0])
	for _, name := range path[1:] {
		if err == nil {
			b, err = b.CreateBucketIfNotExists(name)
		}
	}
	return b, err
}

func (c *copier) copy(path [][]byte, from *bbolt.Bucket) error {
	if _, err := c.bucket(path); err != nil {
		return err
	}
	return from.ForEach(func(key, value []byte) error {
		if inner := from.Bucket(key); inner != nil {
			return c.copy(append(slices.Clone(path), key), inner)
		}
		if c.size += len(value); c.size > convertBatch {
			db := c.to.DB()
			if err := c.to.Commit(); err != nil {
				return err
			}
			next, err := db.Begin(true)
			if err != nil {
				return err
			}
			c.to, c.size = next, len(value)
		}
		if !bytes.Equal(path[0], MetaBucket) {
			value = c.convert(path[len(path)-1], key, value)
		}
		to, err := c.bucket(path)
		if err != nil {
			return err
		}
		return to.Put(key, value)
	})
}
