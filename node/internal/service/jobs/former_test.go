package jobs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func formerID(i int) string { return fmt.Sprintf("0123abcd-%08x", i) }

// writeFormer leaves jobs as the first release did, each with one of two tasks done.
func writeFormer(t *testing.T, dir string, count int, damaged bool) {
	must.Succeed(t, os.MkdirAll(dir, 0o700))
	db := must.Get(bolt.Open(filepath.Join(dir, "jobs.db"), 0o600, nil))
	must.Succeed(t, db.Update(func(tx *bolt.Tx) error {
		all, past := must.Get(tx.CreateBucket([]byte("jobs"))), must.Get(tx.CreateBucket([]byte("history")))
		for i := range count {
			id, output := formerID(i), strings.ToUpper(mixed[2*(i%2)])
			b := must.Get(all.CreateBucket([]byte(id)))
			must.Succeed(t, errors.Join(
				b.Put([]byte("record"), fmt.Appendf(nil, `{"id":%q,"function":"f","memory":1048576,"millicores":100,"timeout_ns":1,
					"inputs":[{"name":"a","size":3},{"name":"b","offset":3,"size":3}],"submitted":"2026-01-02T03:04:05Z"}`, id)),
				b.Put([]byte("0"), fmt.Appendf(nil, `{"outcome":"done","runs":1,"output_size":%d}`, len(output))),
				os.Mkdir(filepath.Join(dir, id), 0o700),
				os.WriteFile(filepath.Join(dir, id, "inputs"), []byte("onetwo"), 0o600),
				os.WriteFile(filepath.Join(dir, id, "0"), []byte(output), 0o600),
				os.WriteFile(filepath.Join(dir, id, "1"), []byte("half written"), 0o600)))
		}
		if damaged {
			must.Succeed(t, all.Bucket([]byte(formerID(0))).Put([]byte("record"), []byte("{")))
		}
		return errors.Join(past.Put([]byte("g/1000"), []byte(`[{}]`)), must.Get(tx.CreateBucket([]byte("meta"))).Put([]byte("format"), []byte("1")))
	}))
	must.Succeed(t, db.Close())
}

func TestFormerJobsAreImportedOnceAndGoOn(t *testing.T) {
	const count = 8
	n := newCluster(t, 0).add()
	dir := filepath.Join(n.config.DataDir, "jobs")
	writeFormer(t, dir, count, false)
	// A crash comes just before the database is removed.
	must.Succeed(t, os.Link(filepath.Join(dir, "jobs.db"), dir+".link"))
	o, _ := n.options()
	must.Succeed(t, errors.Join(importFormer(o), o.Store.Dir.Close(), os.Mkdir(dir, 0o700), os.Rename(dir+".link", filepath.Join(dir, "jobs.db"))))

	n.start()
	if _, err := os.Stat(dir); err == nil || len(n.Store.Copies(kind)) != 1 {
		t.Fatalf("the groups are %v, and the folder gives %v", n.Store.Copies(kind), err)
	}
	for i := range count {
		n.finishes(formerID(i), mixed[2*(i%2)], "two")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.ledgers[0].history["g/1000"]) != 1 {
		t.Error("the history is lost")
	}
}

func TestAFormerJobThatCannotBeReadKeepsItsFiles(t *testing.T) {
	n := newCluster(t, 0).add()
	dir := filepath.Join(n.config.DataDir, "jobs")
	writeFormer(t, dir, 2, true)
	n.start()
	n.finishes(formerID(1), mixed[2], "two")
	must.Get(os.Stat(filepath.Join(dir+".damaged", formerID(0), "inputs")))
}
