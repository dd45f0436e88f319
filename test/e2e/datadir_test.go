package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// What testdata/format-1 holds.
const (
	storedNode      = "1b72b0eb4e5f6de4"
	storedJob       = "1b72b0eb-7d15a8e0"
	storedCall      = "/async-function/@result/1b72b0eb4e5f6de4.2db1ed30399b848d7247408db3b71164"
	storedTenantKey = "dunlin_6MG7OF3IANUFNOPVNVZ6O5CPQM"
)

// storedCluster has the key of testdata/format-1.
func storedCluster(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t)
	key, err := clusterkey.Load("testdata/format-1/test-only.key")
	must.Succeed(t, err)
	must.Succeed(t, clusterkey.Rewrite(c.KeyFile, []clusterkey.Key{key}))
	c.Token = key.AdminToken()
	return c
}

// storedCopy returns a copy of the directory, and settings under which nothing in
// it has expired.
func storedCopy(t *testing.T) (dir string, own settings) {
	t.Helper()
	const century = "876000h"
	dir = filepath.Join(t.TempDir(), "data")
	must.Succeed(t, os.CopyFS(dir, os.DirFS("testdata/format-1/data")))
	rewrite(t, filepath.Join(dir, "usage.json"), func(text []byte) []byte {
		return regexp.MustCompile(`"saved":"[^"]*"`).ReplaceAll(text, fmt.Appendf(nil, `"saved":%q`, time.Now().Format(time.RFC3339)))
	})
	own = settings{"data_dir": dir, "join": nil, "share_period": "1h", "async_max_age": century, "job_keep": century, "p2pfaas": true}
	for _, name := range []string{"scheduler", "discovery", "learner"} {
		_, own["p2pfaas_"+name+"_port"], _ = net.SplitHostPort(freeAddress(t))
	}
	return dir, own
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	must.Succeed(t, os.WriteFile(path, change(text), 0o600))
}

// holdsEverything checks a node that started from testdata/format-1.
func holdsEverything(t *testing.T, c *cluster, n *node) {
	t.Helper()
	u := c.as(t, n)
	equal(t, "ID", sees(t, n, n).ID, storedNode)

	var file struct{ Data json.RawMessage }
	text, err := os.ReadFile("testdata/format-1/data/policy-learn.json")
	must.Succeed(t, err)
	must.Succeed(t, json.Unmarshal(text, &file))
	equal(t, "learned state", strings.TrimSpace(exported(t, n)), string(file.Data))
	contains(t, fetch(client, fmt.Sprintf("http://127.0.0.1:%s/learner/parameters", n.Settings["p2pfaas_learner_port"]), method(http.MethodGet)).body, `"alpha":0.25`)

	if ada := standing(u, "lab/ada"); ada.SlotSeconds <= 0 || ada.ProjectShare != 30 {
		t.Errorf("the tenant's usage and share: %+v", ada)
	}
	equal(t, "the key's tenant", call(n, "work", header("X-Dunlin-Key", storedTenantKey)).ok(t).echo(t).Headers.Get("X-Dunlin-Tenant"), "lab/ada")

	awaitSettled(t, n, "vault")
	answers(t, "tell", "hello not-a-real-secret", n)

	u.succeeds("job", "outputs", storedJob, "-o", "out")
	equal(t, "the job's output", u.jobOutput("out/one.txt"), "FINISHED")

	u.succeeds("resume", "batch")
	pending := reply{header: http.Header{"Location": {storedCall}}}
	equal(t, "the async call's result", pending.reaches(t, n, adminapi.AsyncDone).body, "LATER")
}

func TestDataDirectoryOfFormat1(t *testing.T) {
	t.Parallel()
	c := storedCluster(t)
	peer := c.add(host(settings{"memory": "1MiB"}))
	dir, own := storedCopy(t)
	rewrite(t, filepath.Join(dir, "peers.json"), func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("PEER"), []byte(peer.Gossip)) })
	n := c.add(merged(own, isolated()))
	c.await() // Only peers.json leads it to the other node.
	if exported(t, n) == exported(t, peer) {
		t.Error("the node knows no more than a new one")
	}
	holdsEverything(t, c, n)
	stop(t, n.Process)
	// The run times are written anew from what the node has in memory.
	text, err := os.ReadFile(filepath.Join(dir, "run-times.json"))
	must.Succeed(t, err)
	contains(t, string(text), `"prompt"`)
	if strings.Contains(n.Log(), "damaged") {
		t.Errorf("a file was not understood:\n%s", n.Log())
	}
}

// inClear lists the files in dir that hold any of the texts.
func inClear(t *testing.T, dir string, texts ...string) (found []string) {
	t.Helper()
	must.Succeed(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // It may have gone meanwhile.
			for _, text := range texts {
				if bytes.Contains(content, []byte(text)) {
					found = append(found, path+": "+text)
				}
			}
		}
		return err
	}))
	return found
}

// The node is away while the cluster's key is replaced, and so is its backup.
func TestStoredDataIsEncryptedAndOutlivesItsKey(t *testing.T) {
	t.Parallel()
	c := storedCluster(t)
	dir, own := storedCopy(t)
	peer := c.add(host(settings{"memory": "1MiB", "async_max_age": own["async_max_age"]})) // It holds the calls for a while.
	secrets := []string{"later", "FINISHED", "one.txt", "Bearer hunter2", "a new body"}
	equal(t, "texts in clear in format 1", len(inClear(t, dir, secrets...)), 3)
	rewrite(t, filepath.Join(dir, "peers.json"), func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("PEER"), []byte(peer.Gossip)) })
	n := c.add(own)
	c.await()
	u := c.as(t, n)
	fresh := submit(n, "upper", body([]byte("a new body")), header("Authorization", "Bearer hunter2"))
	u.succeeds("backup", "n.tar.gz")
	stop(t, n.Process)
	u.succeeds("restore", "n.tar.gz", "--data-dir", "restored")
	n.Settings["data_dir"] = filepath.Join(u.home, "restored")
	equal(t, "texts in clear", fmt.Sprint(inClear(t, dir, secrets...), inClear(t, filepath.Join(u.home, "restored"), secrets...)), "[] []")

	next := clusterkey.Generate()
	must.Succeed(t, clusterkey.Rewrite(c.KeyFile, []clusterkey.Key{next}))
	c.Token = next.AdminToken()
	n.Admin.Token, peer.Admin.Token = c.Token, c.Token
	must.Eventually(t, "the peer has the new key", func() bool { return strings.Contains(peer.Log(), "the cluster keys have changed") })
	c.start(n)
	c.await()
	must.Eventually(t, "the job can be read", func() bool { return c.as(t, n).run("", "job", "outputs", storedJob, "-o", "out").status == 0 })
	must.Eventually(t, "the calls can be read", func() bool { return get(n, fresh.header.Get("Location")).status == http.StatusAccepted })
	holdsEverything(t, c, n)
	equal(t, "the new call's result", fresh.reaches(t, n, adminapi.AsyncDone).body, "A NEW BODY")
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	c := storedCluster(t)
	dir, own := storedCopy(t)
	must.Succeed(t, os.Remove(filepath.Join(dir, "peers.json"))) // The node would wait for them.
	n := c.add(own)
	c.await()
	u := c.as(t, n)
	awaitSettled(t, n, "vault")
	answers(t, "tell", "hello not-a-real-secret", n)

	// These wait for the paused app, so the store changes throughout the backup.
	var accepted sync.Map
	flow := startCalls(t, 4, []*node{n}, func(n *node) reply {
		r := submit(n, "upper", body(noise(2000)))
		if time.Sleep(5 * time.Millisecond); r.status == http.StatusAccepted {
			accepted.Store(r.id(), true)
			r.status = http.StatusOK
		}
		return r
	})
	flow.pass(20)
	before := maps.Collect(accepted.Range)
	u.succeeds("backup", "live.tar.gz")
	flow.stop()
	contains(t, u.fails("backup", "live.tar.gz"), "exists")
	contains(t, u.fails("backup", "other.tar.gz", "--data-dir", dir), "is running", "--node")
	contains(t, u.fails("restore", "live.tar.gz", "--data-dir", dir), "in use")
	stop(t, n.Process)
	contains(t, u.fails("restore", "live.tar.gz", "--data-dir", dir), "not empty")

	contains(t, u.succeeds("restore", "live.tar.gz", "--data-dir", "first"), storedNode)
	equal(t, "exit status", u.run(u.succeeds("backup", "-", "--data-dir", "first"), "restore", "-", "--data-dir", "second").status, 0)
	n.Settings["data_dir"] = filepath.Join(u.home, "second")
	c.start(n)
	for _, call := range asyncCalls(t, n, "state=queued") {
		delete(before, call.ID)
	}
	equal(t, "calls accepted before the backup and missing from it", len(before), 0)
	holdsEverything(t, c, n)
}

func setFormat(t *testing.T, path, format string) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, nil)
	must.Succeed(t, err)
	must.Succeed(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte(format)) }))
	must.Succeed(t, db.Close())
}

// stored returns the content of the files in dir that must stay as they are when one is refused.
func stored(t *testing.T, dir, refused string) map[string]string {
	t.Helper()
	content, names := map[string]string{}, []string{refused, "identity.json"}
	if refused == "jobs/jobs.db" {
		names = append(names, "jobs/"+storedJob+"/0")
	}
	for _, name := range names {
		text, err := fs.ReadFile(os.DirFS(dir), name)
		content[name] = fmt.Sprint(string(text), err)
	}
	return content
}

var learnedFiles = []string{"peers.json", "keys.json", "policy-learn.json", "run-times.json", "usage.json", "p2pfaas.json", "p2pfaas-learner.json"}

func TestDamagedOrNewerDataIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	c := storedCluster(t)
	refused := func(name, how, says string, harm func(path string)) {
		t.Run(name+" "+how, func(t *testing.T) {
			dir, own := storedCopy(t)
			harm(filepath.Join(dir, name))
			before := stored(t, dir, name)
			n := c.add(own)
			receive(t, "the node to refuse", n.Done())
			equal(t, "exit status", n.ExitCode(), 1)
			contains(t, n.Log(), filepath.Join(dir, name), says)
			if !maps.Equal(stored(t, dir, name), before) {
				t.Error("a file has changed")
			}
		})
	}
	changed := func(change func([]byte) []byte) func(string) { return func(path string) { rewrite(t, path, change) } }
	emptied := changed(func([]byte) []byte { return nil })
	refused("identity.json", "empty", "damaged", emptied)
	for _, name := range append(learnedFiles, "identity.json") {
		refused(name, "newer", "newer release", changed(func(text []byte) []byte {
			return bytes.Replace(text, []byte(`"version":1`), []byte(`"version":2`), 1)
		}))
	}
	for _, name := range []string{"catalogue.db", "async.db", "jobs/jobs.db"} {
		refused(name, "newer", "release", func(path string) { setFormat(t, path, "3") })
		refused(name, "empty", "damaged", emptied)
		refused(name, "cut short", "damaged", changed(func(text []byte) []byte { return text[:10_000] }))
		refused(name, "overwritten", "damaged", changed(func(text []byte) []byte { return append(text[:8192], noise(len(text)-8192)...) }))
	}
	refused("jobs/jobs.db", "missing", "missing", func(path string) { must.Succeed(t, os.Remove(path)) })
	refused("jobs/jobs.db", "without a table", "damaged", changed(func(text []byte) []byte {
		return bytes.ReplaceAll(text, []byte("history"), []byte("histoxy"))
	}))
	refused("files", "newer", "newer release", func(path string) { must.Succeed(t, os.Mkdir(filepath.Join(path, "v2"), 0o700)) })
}

func TestDamagedLearnedStateIsSetAside(t *testing.T) {
	t.Parallel()
	c := storedCluster(t)
	dir, own := storedCopy(t)
	n := c.add(own)
	c.await()
	stop(t, n.Process)
	damage := []string{`{"version":1,"da`, `{"version":1,"data":7}`}
	for _, text := range damage {
		for _, name := range learnedFiles {
			must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		c.start(n)
		call(n, "prompt").ok(t)
		stop(t, n.Process)
		for _, name := range learnedFiles {
			copies, err := filepath.Glob(filepath.Join(dir, name+"*.damaged"))
			must.Succeed(t, err)
			found := false
			for _, path := range copies {
				kept, err := os.ReadFile(path)
				must.Succeed(t, err)
				found = found || string(kept) == text && strings.Contains(n.Log(), path)
			}
			if !found {
				t.Errorf("%s, holding %s, was not set aside and reported; there are %q", name, text, copies)
			}
		}
	}
	// Well formed, but absurd.
	for name, data := range map[string]string{
		"run-times.json": `{"prompt":{"default":{"mean_ns":-5,"spread":-1e308}},"work":null}`,
		"usage.json":     `{"saved":"9999-01-01T00:00:00Z","steps":[{"age_ns":-9223372036854775808,"tenants":{"a/b":[-1,1e308,1e308,1e308]}},{"age_ns":9223372036854775807,"tenants":{"a/b":[1,1,1,1]}}]}`,
		"peers.json":     `["","no port"]`,
		"keys.json":      `[null,[]]`,
	} {
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(`{"version":1,"data":`+data+`}`), 0o600))
	}
	c.start(n)
	call(n, "prompt").ok(t)
	c.as(t, n).succeeds("shares")
}
