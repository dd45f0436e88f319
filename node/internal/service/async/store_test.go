package async

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// flip changes a bit of the first call's record in a bucket, and returns the file.
func flip(t *testing.T, path string, bucket []byte) []byte {
	db := must.Get(bbolt.Open(path, 0o600, nil))
	must.Succeed(t, db.Update(func(tx *bbolt.Tx) error {
		record := bytes.Clone(tx.Bucket(bucket).Get(key(1)))
		record[len(record)/2] ^= 1
		return tx.Bucket(bucket).Put(key(1), record)
	}))
	must.Succeed(t, db.Close())
	return must.Get(os.ReadFile(path))
}

func TestTheAPIKeyIsNotStored(t *testing.T) {
	f := open(t, options(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header) }))
	f.Start()
	got := f.await(f.call("f", "", "X-Dunlin-Key", "the-api-key", "x_dunlin_key", "the-api-key", "Authorization", "its own"), "done").Body.String()
	contains(t, got, "its own")
	equal(t, "the API key is delivered", strings.Contains(got, "the-api-key"), false)
}

func TestAnUnusableStoreIsRefusedAndLeftAlone(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	for range 30 {
		f.call("a-function", strings.Repeat("x", 3000))
	}
	f.stop()
	good, err := os.ReadFile(o.Path)
	must.Succeed(t, err)
	equal(t, "the store holds clear text", bytes.Contains(good, []byte("a-function")) || bytes.Contains(good, []byte("xxxxxxxx")), false)

	flipped := flip(t, o.Path, callBucket)
	db, err := bbolt.Open(o.Path, 0o600, nil)
	must.Succeed(t, err)
	must.Succeed(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(boltstore.MetaBucket).Put([]byte("format"), []byte("3")) }))
	must.Succeed(t, db.Close())
	newer, err := os.ReadFile(o.Path)
	must.Succeed(t, err)

	for name, c := range map[string]struct {
		content []byte
		says    string
	}{
		"newer":     {newer, `format "3"`},
		"empty":     {nil, "damaged"},
		"text":      {[]byte("not a store"), "damaged"},
		"truncated": {good[:len(good)/4], "damaged"},
		"flipped":   {flipped, "checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			o := options(t, echo)
			must.Succeed(t, os.WriteFile(o.Path, c.content, 0o600))
			if _, err := Open(o); err == nil || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v; want an error that says %s", err, c.says)
			}
			after, err := os.ReadFile(o.Path)
			must.Succeed(t, err)
			equal(t, "the file is as it was", bytes.Equal(after, c.content), true)
		})
	}
}

func TestALostPageIsNoticedOrHarmless(t *testing.T) {
	const calls = 12
	o := options(t, echo)
	f := open(t, o)
	for range calls {
		f.call("f", strings.Repeat("x", 1000))
	}
	f.stop()
	good, err := os.ReadFile(o.Path)
	must.Succeed(t, err)
	size, noticed := os.Getpagesize(), 0
	// Without one of the first two pages, bbolt goes back a commit, as after a crash.
	for start := 2 * size; start < len(good); start += size {
		content := bytes.Clone(good)
		clear(content[start : start+size])
		must.Succeed(t, os.WriteFile(o.Path, content, 0o600))
		s, found, err := openStore(o.Path, cipher)
		if err != nil {
			contains(t, err.Error(), "damaged")
			noticed++
			continue
		}
		equal(t, "calls", len(found), calls)
		s.close()
	}
	if noticed == 0 {
		t.Error("no damage was noticed")
	}
}

func TestADamagedRequestIsADeadLetter(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	bad, good := f.call("f", "pay 100"), f.call("f", "fine")
	f.stop()
	flip(t, o.Path, requestBucket)
	f = open(t, o)
	f.Start()
	contains(t, f.await(bad, "dead").Body.String(), "checksum")
	f.await(good, "done")
}

func TestWaitingWritesShareACommit(t *testing.T) {
	const writes = 20
	s, _, err := openStore(options(t, echo).Path, cipher)
	must.Succeed(t, err)
	defer s.close()
	// An open transaction stands in for a slow sync.
	tx, err := s.db.Begin(true)
	must.Succeed(t, err)
	var begun, ended sync.WaitGroup
	for i := range uint64(writes) {
		begun.Add(1)
		ended.Go(func() {
			begun.Done()
			equal(t, "error", s.write(change{call: &asyncv1.Call{Sequence: i}}), nil)
		})
	}
	begun.Wait()
	must.Succeed(t, tx.Rollback())
	ended.Wait()
	if commits := s.commits.Load(); commits > writes/2 {
		t.Errorf("%d writes took %d commits", writes, commits)
	}
}
