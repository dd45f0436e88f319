package async

import (
	"bytes"
	"os"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAnUnusableStoreIsRefusedAndLeftAlone(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	for range 30 {
		f.call("a-function", strings.Repeat("x", 3000), "X-Dunlin-Key", "the-api-key", "x_dunlin_key", "the-api-key")
	}
	f.stop()
	good, err := os.ReadFile(o.Path)
	must.Succeed(t, err)
	equal(t, "the store holds the API key", bytes.Contains(good, []byte("the-api-key")), false)

	db, err := bbolt.Open(o.Path, 0o600, nil)
	must.Succeed(t, err)
	must.Succeed(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(boltstore.MetaBucket).Put([]byte("format"), []byte("2")) }))
	must.Succeed(t, db.Close())
	newer, err := os.ReadFile(o.Path)
	must.Succeed(t, err)

	for name, c := range map[string]struct {
		content []byte
		says    string
	}{
		"newer":     {newer, `format "2"`},
		"empty":     {nil, "damaged"},
		"text":      {[]byte("not a store"), "damaged"},
		"truncated": {good[:len(good)/4], "damaged"},
		"flipped":   {bytes.ReplaceAll(good, []byte("a-function"), []byte("b-function")), "checksum"},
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
		s, found, err := openStore(o.Path)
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
	content, err := os.ReadFile(o.Path)
	must.Succeed(t, err)
	must.Succeed(t, os.WriteFile(o.Path, bytes.ReplaceAll(content, []byte("pay 100"), []byte("pay 900")), 0o600))
	f = open(t, o)
	f.Start()
	contains(t, f.await(bad, "dead").Body.String(), "checksum")
	f.await(good, "done")
}

func TestWaitingWritesShareACommit(t *testing.T) {
	const writes = 20
	s, _, err := openStore(options(t, echo).Path)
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
