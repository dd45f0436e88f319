package jobs

import (
	"bytes"
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func FuzzStoredJob(f *testing.F) {
	const whole = `{"id":"j","function":"f","tenant":"a/b","memory":1048576,"inputs":[{"name":"a","size":3}],"submitted":"2026-01-02T03:04:05Z"}`
	for _, seed := range [][2]string{{whole, `{"outcome":"done","runs":1,"stderr":["x"]}`}, {whole, "{"}, {whole[:40], "{}"}, {"null", "null"}} {
		f.Add([]byte(seed[0]), []byte(seed[1]))
	}
	db, err := bolt.Open(filepath.Join(f.TempDir(), storeFile), 0o600, nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { db.Close() })
	f.Fuzz(func(t *testing.T, record, task []byte) {
		tx, err := db.Begin(true)
		must.Succeed(t, err)
		defer func() { must.Succeed(t, tx.Rollback()) }()
		b, err := tx.CreateBucket([]byte("j"))
		must.Succeed(t, err)
		must.Succeed(t, errors.Join(b.Put(recordKey, cipher.Seal(label("j", recordKey), record)), b.Put(taskKey(0), cipher.Seal(label("j", taskKey(0)), task))))
		stored := table{b, "j", cipher}
		j, err := stored.job()
		if err != nil {
			return
		}
		// A job is stored again when it ends.
		must.Succeed(t, stored.put(recordKey, j.record))
		again, err := stored.job()
		must.Succeed(t, err)
		first, _ := json.Marshal([]any{j.record, j.tasks})
		second, _ := json.Marshal([]any{again.record, again.tasks})
		if len(j.tasks) != len(j.Inputs) || !bytes.Equal(first, second) {
			t.Fatalf("%s comes back as %s", first, second)
		}
	})
}
