package jobs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, s *store, path, text string) {
	t.Helper()
	file, err := s.create(path)
	must(t, err)
	_, err = file.Write([]byte(text))
	must(t, errors.Join(err, file.keep()))
}

func TestStoreKeepsOnlyWhatHasARecord(t *testing.T) {
	dir := t.TempDir()
	s, _, _, err := openStore(dir, 100, zap.NewNop())
	must(t, err)
	for _, id := range []string{"kept", "unacknowledged", "damaged"} {
		write(t, s, s.inputs(id), "12345")
	}
	must(t, errors.Join(s.add(record{ID: "kept", Inputs: make([]input, 2)}), s.add(record{ID: "damaged"})))
	write(t, s, s.output("kept", 0), "done")
	write(t, s, s.output("kept", 1), "half")
	must(t, s.advance("kept", 0, progress{Outcome: adminapi.JobDone}, history{"f/1000": {{Ran: time.Second}}}))
	must(t, s.db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket(jobsBucket).Bucket([]byte("damaged")).Put(recordKey, []byte("{"))
	}))
	must(t, s.close())

	s, jobs, h, err := openStore(dir, 100, zap.NewNop())
	must(t, err)
	defer s.close()
	left, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	if got := strings.ReplaceAll(strings.Join(left, " "), dir, ""); got != "/damaged/inputs /kept/0 /kept/inputs" || s.used.Load() != 9 {
		t.Errorf("the files are %s, and %d bytes count", got, s.used.Load())
	}
	if len(jobs) != 1 || jobs[0].tasks[0].Outcome != adminapi.JobDone || jobs[0].tasks[1].Outcome != "" || len(h["f/1000"]) != 1 {
		t.Errorf("got %+v and %v", jobs, h)
	}

	file, err := s.create(s.output("kept", 1))
	must(t, err)
	if _, err := file.Write(make([]byte, 92)); !errors.Is(err, errStoreFull) {
		t.Errorf("a write past the limit gave %v", err)
	}
	file.drop()
	must(t, s.remove("kept"))
	if _, err := os.Stat(s.folder("kept")); err == nil || s.used.Load() != 0 {
		t.Errorf("after the removal %d bytes count", s.used.Load())
	}
}

func TestStoreOfANewerReleaseIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s, _, _, err := openStore(dir, 100, zap.NewNop())
	must(t, err)
	write(t, s, s.inputs("future"), "data")
	must(t, errors.Join(s.db.Update(func(tx *bolt.Tx) error { return put(tx.Bucket(metaBucket), formatKey, storeFormat+1) }), s.close()))
	if _, _, _, err := openStore(dir, 100, zap.NewNop()); !errors.Is(err, datadir.ErrNewerVersion) {
		t.Errorf("got %v", err)
	}
	_, err = os.Stat(s.inputs("future"))
	must(t, err)
}
