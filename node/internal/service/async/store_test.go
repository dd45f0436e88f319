package async

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

func TestTheAPIKeyIsNotStored(t *testing.T) {
	f := open(t, options(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header) }))
	f.Start()
	got := f.await(f.call("f", "", "X-Dunlin-Key", "the-api-key", "x_dunlin_key", "the-api-key", "Authorization", "its own"), "done").Body.String()
	contains(t, got, "its own")
	equal(t, "the API key is delivered", strings.Contains(got, "the-api-key"), false)
}

// writeFormer stores a queued call as the first release did.
func writeFormer(t *testing.T, path, ticket string) {
	db := must.Get(formerSchema.Open(path, func(*bbolt.Tx) error { return nil }))
	request, k := boltstore.Marshal(&asyncv1.Request{Body: bytes.Repeat([]byte("former"), 10_000)}), []byte(key("", 7))
	call := &asyncv1.Call{
		Sequence: 7, Ticket: ticket, Tenant: "a/a", Function: "f", State: queued, QueuedNs: time.Now().UnixNano(), RequestBytes: int64(len(request)),
	}
	must.Succeed(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		return errors.Join(tx.Bucket(boltstore.MetaBucket).Put([]byte(saltKey), []byte("old salt")),
			tx.Bucket(callBucket).Put(k, boltstore.Marshal(call)), tx.Bucket(requestBucket).Put(k, request))
	}), db.Close()))
}

func TestTheFormerFileIsImportedOnce(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	f.stop()
	ticket := f.NodeID + "." + strings.Repeat("0", 32)
	for range 2 { // A crash may come before the file is removed.
		writeFormer(t, f.FormerPath, ticket)
		must.Succeed(t, os.Chtimes(f.FormerPath, time.Time{}, time.Unix(1e9, 0)))
		f = open(t, o)
		equal(t, "queues", len(f.Store.Copies(kind)), 1)
		equal(t, "salt", string(f.queue().salt), "old salt")
		f.stop()
	}
	_, err := os.Stat(f.FormerPath)
	equal(t, "the file is gone", errors.Is(err, os.ErrNotExist), true)
	f = open(t, o)
	f.Start()
	f.await(f.call("f", "new"), "done")
	equal(t, "result", f.await(adminapi.AsyncResultPrefix+ticket, "done").Body.String() == strings.Repeat("former", 10_000), true)
}

func TestADamagedFormerFileIsRefusedAndLeftAlone(t *testing.T) {
	o := options(t, echo)
	path := filepath.Join(o.dir, "async.db")
	writeFormer(t, path, "a-ticket")
	damaged := bytes.ReplaceAll(must.Get(os.ReadFile(path)), []byte("a-ticket"), []byte("b-ticket"))
	must.Succeed(t, os.WriteFile(path, damaged, 0o600))
	_, err := tryOpen(t, o)
	contains(t, fmt.Sprint(err), "checksum")
	equal(t, "the file is as it was", bytes.Equal(must.Get(os.ReadFile(path)), damaged), true)
}

func TestADamagedRequestIsADeadLetter(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	bad, good := f.call("f", strings.Repeat("pay 100", 10_000)), f.call("f", "fine")
	f.stop()
	file := must.Get(filepath.Glob(filepath.Join(o.dir, "store/*/????????????????")))[0]
	content := must.Get(os.ReadFile(file))
	content[len(content)/2] ^= 1
	must.Succeed(t, os.WriteFile(file, content, 0o600))
	f = open(t, o)
	f.Start()
	contains(t, f.await(bad, "dead").Body.String(), "checksum")
	f.await(good, "done")
}

func TestAQueueOfANewerFormatIsNotRun(t *testing.T) {
	f := open(t, options(t, echo))
	f.call("f", "")
	lease := f.queue().lease
	must.Succeed(t, lease.Write(t.Context(), replicated.Change{Key: formatKey, Value: []byte("2")}))
	q := f.newQueue(lease)
	defer q.end()
	contains(t, fmt.Sprint(q.load()), "newer release")
}
