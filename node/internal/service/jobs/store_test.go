package jobs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

var cipher = atrest.New(clusterkey.Generate())

func write(t *testing.T, s *store, path, text string) {
	t.Helper()
	file, err := s.create(path)
	must.Succeed(t, err)
	_, err = file.Write([]byte(text))
	must.Succeed(t, errors.Join(err, file.keep()))
}

func TestStoreKeepsOnlyWhatHasARecord(t *testing.T) {
	dir := t.TempDir()
	s, _, _, err := openStore(dir, 1000, cipher, zap.NewNop())
	must.Succeed(t, err)
	for _, id := range []string{"kept", "unacknowledged", "damaged"} {
		write(t, s, s.inputs(id), "12345")
	}
	must.Succeed(t, errors.Join(s.add(record{ID: "kept", Inputs: make([]input, 2)}), s.add(record{ID: "damaged"})))
	write(t, s, s.output("kept", 0), "done")
	write(t, s, s.output("kept", 1), "half")
	must.Succeed(t, s.advance("kept", 0, progress{Outcome: adminapi.JobDone}, history{"f/1000": {{Ran: time.Second}}}))
	must.Succeed(t, s.db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket(jobsBucket).Bucket([]byte("damaged")).Put(recordKey, []byte("{"))
	}))
	must.Succeed(t, s.close())

	s, jobs, h, err := openStore(dir, 1000, cipher, zap.NewNop())
	must.Succeed(t, err)
	defer s.close()
	left, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	if got := strings.ReplaceAll(strings.Join(left, " "), dir, ""); got != "/damaged/inputs.enc /kept/0.enc /kept/inputs.enc" ||
		s.used.Load() != must.Get(os.Stat(left[1])).Size()+must.Get(os.Stat(left[2])).Size() {
		t.Errorf("the files are %s, and %d bytes count", got, s.used.Load())
	}
	if len(jobs) != 1 || jobs[0].tasks[0].Outcome != adminapi.JobDone || jobs[0].tasks[1].Outcome != "" || len(h["f/1000"]) != 1 {
		t.Errorf("got %+v and %v", jobs, h)
	}

	file, err := s.create(s.output("kept", 1))
	must.Succeed(t, err)
	if _, err := file.Write(make([]byte, chunkSize)); !errors.Is(err, errStoreFull) {
		t.Errorf("a write past the limit gave %v", err)
	}
	file.drop()
	must.Succeed(t, s.remove("kept"))
	if _, err := os.Stat(s.folder("kept")); err == nil || s.used.Load() != 0 {
		t.Errorf("after the removal %d bytes count", s.used.Load())
	}
}

func TestStoreOfANewerReleaseIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s, _, _, err := openStore(dir, 1000, cipher, zap.NewNop())
	must.Succeed(t, err)
	write(t, s, s.inputs("future"), "data")
	must.Succeed(t, errors.Join(s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(boltstore.MetaBucket).Put([]byte("format"), []byte("3")) }), s.close()))
	if _, _, _, err := openStore(dir, 1000, cipher, zap.NewNop()); !errors.Is(err, datadir.ErrNewerVersion) {
		t.Errorf("got %v", err)
	}
	_, err = os.Stat(s.inputs("future"))
	must.Succeed(t, err)
}

func TestAChangedRecordIsNotBelieved(t *testing.T) {
	dir := t.TempDir()
	s, _, _, err := openStore(dir, 1000, cipher, zap.NewNop())
	must.Succeed(t, err)
	write(t, s, s.inputs("j"), "data")
	must.Succeed(t, s.add(record{ID: "j", Inputs: []input{{Name: "pay-100"}}}))
	must.Succeed(t, errors.Join(s.db.Update(func(tx *bolt.Tx) error {
		changed := bytes.Clone(s.jobTable(tx, "j").Get(recordKey))
		changed[len(changed)/2] ^= 1
		return s.jobTable(tx, "j").Put(recordKey, changed)
	}), s.close()))
	s, jobs, _, err := openStore(dir, 1000, cipher, zap.NewNop())
	must.Succeed(t, err)
	defer s.close()
	if _, err := os.Stat(s.inputs("j")); err != nil || len(jobs) != 0 {
		t.Errorf("it found %d jobs, and of the inputs %v", len(jobs), err)
	}
}

func TestFormat1IsMigratedWhole(t *testing.T) {
	const count = 300 // They fill many pages.
	dir := t.TempDir()
	db := must.Get(bolt.Open(filepath.Join(dir, storeFile), 0o600, nil))
	must.Succeed(t, db.Update(func(tx *bolt.Tx) error {
		all, past := must.Get(tx.CreateBucket([]byte("jobs"))), must.Get(tx.CreateBucket([]byte("history")))
		for i := range count {
			id := fmt.Append(nil, "j", i)
			b := must.Get(all.CreateBucket(id))
			must.Succeed(t, b.Put([]byte("record"), fmt.Appendf(nil, `{"id":%q,"inputs":[{},{}]}`, id)))
			must.Succeed(t, errors.Join(b.Put([]byte("1"), []byte(`{"outcome":"done"}`)), past.Put(id, []byte(`[{}]`))))
		}
		return must.Get(tx.CreateBucket([]byte("meta"))).Put([]byte("format"), []byte("1"))
	}))
	must.Succeed(t, db.Close())
	content := strings.Repeat("outcome ", 10_000)
	must.Succeed(t, errors.Join(os.Mkdir(filepath.Join(dir, "j7"), 0o700), os.WriteFile(filepath.Join(dir, "j7", "1"), []byte(content), 0o600),
		os.WriteFile(filepath.Join(dir, "j7", "1.enc"), []byte("left by a crash"), 0o600)))
	for range 2 { // The second time it is in the new format.
		s, jobs, h, err := openStore(dir, 1000, cipher, zap.NewNop())
		must.Succeed(t, err)
		output := must.Get(s.open(s.output("j7", 1), 0, int64(len(content))))
		if string(must.Get(io.ReadAll(output))) != content {
			t.Error("the output has changed")
		}
		must.Succeed(t, errors.Join(output.Close(), s.close()))
		for _, path := range append(must.Get(filepath.Glob(filepath.Join(dir, "*", "*"))), filepath.Join(dir, storeFile)) {
			if bytes.Contains(must.Get(os.ReadFile(path)), []byte("outcome")) {
				t.Errorf("%s holds clear text", path)
			}
		}
		if len(jobs) != count || len(h) != count {
			t.Fatalf("it has %d jobs and %d histories", len(jobs), len(h))
		}
		for _, j := range jobs {
			if j.tasks[0].Outcome != "" || j.tasks[1].Outcome != adminapi.JobDone {
				t.Fatalf("%s has the tasks %+v", j.ID, j.tasks)
			}
		}
	}
}
