package e2e_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func writeKeys(t *testing.T, path string, keys ...clusterkey.Key) string {
	t.Helper()
	var text strings.Builder
	for _, key := range keys {
		text.WriteString(key.Encode() + "\n")
	}
	must.Succeed(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

func keysOf(t *testing.T, asked, n *node) adminapi.NodeKeys {
	t.Helper()
	var all []adminapi.NodeKeys
	must.Succeed(t, asked.Admin.Do(t.Context(), http.MethodGet, adminapi.ClusterKeysPath, nil, &all))
	return all[slices.IndexFunc(all, func(k adminapi.NodeKeys) bool { return k.Name == n.Name })]
}

func tellsSecret(name string, more ...settings) settings {
	return script(name, `cat "$DUNLIN_SECRETS_DIR/word"`, append(more, settings{"secrets": []string{"word"}})...)
}

func TestKeyRotatesUnderLoad(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	next, dir := clusterkey.Generate(), t.TempDir()
	own := func(name string, more settings) settings {
		return merged(more, settings{"cluster_key_file": writeKeys(t, filepath.Join(dir, name), old), "labels": settings{"at": name}})
	}
	entry, worker, left := c.add(own("n0", noFunctions())), c.add(own("n1", settings{})), c.add(own("n2", noFunctions()))
	c.await()
	nodes, u := []*node{entry, worker}, c.as(t, entry).with("DUNLIN_ADMIN_TOKEN=")
	key := func(n *node, args ...string) []string {
		return append([]string{"key", "--cluster-key-file", filepath.Join(dir, n.Name)}, args...)
	}
	equal(t, "exit status", c.as(t, entry).run("hush", "secret", "set", "word").status, 0)
	c.as(t, entry).deploy("vault", tellsSecret("tell", needing("at", "n1")))
	instance := func() string { return awaitSettled(t, entry, "vault").Functions[0].Instances[0].ID }
	first := instance()

	flow, g := startTraffic(t, 4, nodes...), newGate(t)
	held, _ := g.hold(t, entry, "work")
	heldForLeft, _ := g.hold(t, left, "work")
	flow.pass(20)

	added := writeKeys(t, filepath.Join(dir, "next"), next)
	contains(t, u.fails(key(entry, "add", next.Encode())...), "not the key itself")
	for _, n := range nodes {
		contains(t, u.succeeds(key(n, "add", added)...), next.Fingerprint())
	}
	for _, n := range nodes {
		must.Eventually(t, "the node accepts the key", func() bool { return slices.Contains(keysOf(t, entry, n).Accepted, next.Fingerprint()) })
	}
	contains(t, u.fails(key(entry, "use", next.Fingerprint())...), "dunlin key add` for n2 ")
	contains(t, u.fails(key(entry, "remove", old.Fingerprint())...), "in use")
	contains(t, u.succeeds(key(entry)...), "n0", "n2", old.Fingerprint(), next.Fingerprint())
	for _, n := range nodes {
		u.succeeds(key(n, "use", next.Fingerprint(), "--force")...)
		n.Admin.Token = next.AdminToken()
	}
	for _, n := range nodes {
		must.Eventually(t, "the node uses the key", func() bool { return keysOf(t, n, n).InUse == next.Fingerprint() })
	}
	flow.pass(20)

	// Someone with the old key alone passes for a node that has both.
	identity, err := old.ClientTLS(sees(t, entry, entry).ID, "")
	must.Succeed(t, err)
	intruder, err := tls.Dial("tcp", worker.RPC, identity)
	must.Succeed(t, err)
	defer intruder.Close()
	_, err = io.WriteString(intruder, "GET / HTTP/1.1\r\nHost: worker\r\n\r\n")
	must.Succeed(t, err)
	_, err = bufio.NewReader(intruder).ReadString('\n')
	must.Succeed(t, err)

	for _, n := range nodes {
		u.succeeds(key(n, "remove", old.Fingerprint(), "--force")...)
	}
	must.Succeed(t, intruder.SetDeadline(time.Now().Add(ample)))
	if _, err := io.Copy(io.Discard, intruder); os.IsTimeout(err) {
		t.Error("a connection of the old key stays open")
	}
	if r := receive(t, "the call of the node that was left out", heldForLeft); r.good() {
		t.Errorf("its call went on: %v", r)
	}
	for _, n := range nodes {
		must.Eventually(t, "the old token is refused", func() bool {
			return get(n, adminapi.PeersPath, header("Authorization", "Bearer "+old.AdminToken())).status == http.StatusUnauthorized
		})
		var where adminapi.Dashboard
		must.Succeed(t, n.Admin.Do(t.Context(), http.MethodGet, adminapi.DashboardPath, nil, &where))
		for key, refused := range map[clusterkey.Key]bool{old: true, next: false} {
			r := fetch(client, "http://"+where.Address+"/data/", method(http.MethodGet), header("Authorization", "Bearer "+key.AdminToken()))
			equal(t, "the dashboard refuses the token of "+key.String(), r.status == http.StatusUnauthorized, refused)
		}
	}
	if r := call(left, "brief"); r.good() {
		t.Errorf("the node that was left out still forwards: %v", r)
	}
	awaitLog(t, left.Process, "cluster key differs")
	flow.pass(50)
	g.open()
	receive(t, "the call from before the rotation", held).ok(t)
	answers(t, "tell", "hush", nodes...)
	left.Kill()
	equal(t, "the function's instance", instance(), first)

	// A bad file changes nothing, and is reported.
	must.Succeed(t, os.WriteFile(filepath.Join(dir, worker.Name), []byte("oops"), 0o600))
	must.Eventually(t, "the bad file is reported", func() bool { return strings.Contains(keysOf(t, worker, worker).Problem, "keeps the keys") })
	flow.pass(20)

	// A node that has never had the old key opens the old secret.
	c.Token = next.AdminToken()
	late := c.add(host(settings{"cluster_key_file": added, "labels": settings{"at": "n3"}}))
	c.await(entry, worker, late)
	c.as(t, entry).deploy("annex", tellsSecret("retell", needing("at", "n3")))
	answers(t, "retell", "hush", late)
}

// The key file may also change only while the node is stopped.
func TestSecretsOutlastRotationsByRestart(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1, settings{"join": nil})
	n := nodes[0]
	first, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	equal(t, "exit status", c.as(t, n).run("hush", "secret", "set", "word").status, 0)
	c.as(t, n).deploy("vault", tellsSecret("tell"))
	second, third := clusterkey.Generate(), clusterkey.Generate()
	for _, keys := range [][]clusterkey.Key{{first, second}, {second, first}, {third, second}, {third}} {
		stop(t, n.Process)
		writeKeys(t, c.KeyFile, keys...)
		n.Admin.Token = keys[0].AdminToken()
		c.start(n)
		awaitSettled(t, n, "vault")
		answers(t, "tell", "hush", n)
	}
	text, err := os.ReadFile(filepath.Join(n.DataDir, "catalogue.db"))
	must.Succeed(t, err)
	contains(t, string(text), "old-key/"+first.Fingerprint()+"/"+second.Fingerprint())
	if strings.Contains(string(text), "old-key/"+second.Fingerprint()+"/"+first.Fingerprint()) {
		t.Error("a new key is kept under the old one")
	}
}
