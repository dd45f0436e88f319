package e2e_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestClientsForgeNeitherPeersNorTenants(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	worker, entry := c.host(1, nil), c.host(2, noFunctions())
	c.await()
	var own adminapi.Key
	c.as(t, entry.node).json(&own, "tenant", "key", "create", "lab/ada")
	key := "X-Dunlin-Key: " + own.Secret
	must.Eventually(t, "the key has spread", func() bool { return call(worker.node, "work", header("X-Dunlin-Key", own.Secret)).good() })

	type view struct{ header, trailer http.Header }
	seen := make(chan view, 1)
	watcher := handlerHeader + ": " + register(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // The trailers follow it.
		seen <- view{r.Header, r.Trailer}
	})
	var names, forged []string
	for _, name := range []string{"X-Dunlin-Peer-Offer", "X-Dunlin-Peer-Reply", "X-Dunlin-Peer-Patience", "X-Dunlin-Attempt", "X-Dunlin-Tenant", "X-Forwarded-Proto"} {
		last := strings.LastIndex(name, "-")
		names = append(names, name, strings.ToLower(name), strings.ReplaceAll(name, "-", "_"), strings.ReplaceAll(name, "-", "."), name[:last]+"_"+name[last+1:])
	}
	for _, name := range names {
		forged = append(forged, name+": forged/eve")
	}
	list, block := strings.Join(names, ", "), strings.Join(forged, "\r\n")
	tricks := map[string]struct{ headers, body string }{
		"headers":              {block, ""},
		"Connection":           {"Connection: " + list, ""},
		"trailers":             {"Transfer-Encoding: chunked\r\nTrailer: " + list, "1\r\nx\r\n0\r\n" + block + "\r\n\r\n"},
		"unannounced trailers": {"Transfer-Encoding: chunked", "1\r\nx\r\n0\r\n" + block + "\r\n\r\n"},
	}
	for _, h := range []p2pHost{worker, entry} {
		for _, way := range []struct{ address, path, attempt string }{
			{gatewayOf(h.node), "/function/work", "[]"}, {gatewayOf(h.node), "/async-function/work", "[1]"}, {h.ip + schedulerPort, "/function/work", "[]"},
		} {
			for name, trick := range tricks {
				what := fmt.Sprintf("%s at %s%s", name, way.address, way.path)
				if r := dialRaw(t, way.address, requestHead("POST "+way.path, key, watcher, trick.headers)+trick.body).reply(); r.status/100 != 2 {
					t.Fatalf("%s: %v", what, r)
				}
				v := receive(t, what, seen)
				if text := fmt.Sprint(v); strings.Contains(text, "forged") || strings.Contains(text, own.Secret) || strings.Contains(text, "Peer-") {
					t.Errorf("%s: the function saw %s", what, text)
				}
				equal(t, what+": tenant", fmt.Sprint(v.header["X-Dunlin-Tenant"]), "[lab/ada]")
				equal(t, what+": attempt", fmt.Sprint(v.header["X-Dunlin-Attempt"]), way.attempt)
			}
			// Without a key a name is refused, or where it is disguised, dropped.
			if r := dialRaw(t, way.address, requestHead("POST "+way.path, watcher, "X-Dunlin-Tenant: lab/ada")).reply(); r.status < 400 || !strings.Contains(r.body, "not believed") {
				t.Errorf("a name without a key at %s%s: %v", way.address, way.path, r)
			}
			dialRaw(t, way.address, requestHead("POST "+way.path, watcher, "X_Dunlin.Tenant: lab/ada", "X_Dunlin_Key: "+own.Secret)).reply()
			if text := fmt.Sprint(receive(t, "an anonymous call", seen)); strings.Contains(text, "lab/ada") || strings.Contains(text, own.Secret) {
				t.Errorf("of an anonymous call the function saw %s", text)
			}
		}
	}
	if shares := c.as(t, worker.node).succeeds("shares"); strings.Contains(shares, "forged") {
		t.Errorf("a forged tenant was charged:\n%s", shares)
	}
}

// prying looks for the node's secrets in the node itself, in its own ancestors up
// to the node, and in the paths that it is given.
const prying = `id -un; env
node=$(cat); pid=$$
while [ "$pid" -gt 1 ]; do
  echo "process $pid: $(cat /proc/$pid/cmdline /proc/$pid/environ 2>/dev/null | tr '\0' ' ')"
  [ "$pid" = "$node" ] && break
  pid=$(sed -n 's/^PPid:\s*//p' /proc/$pid/status)
done
for path in environ mem; do (: </proc/$node/$path) 2>/dev/null && echo "can read /proc/$node/$path"; done
for path in fd cwd root; do ls /proc/$node/$path/ >/dev/null 2>&1 && echo "can read /proc/$node/$path"; done
for fd in /proc/$$/fd/*; do [ -f $fd ] && echo "can read $(readlink $fd)"; done
find "$@" -type f -readable -printf 'can read %p\n' 2>/dev/null
exit 0`

func TestFunctionsCannotReadTheKeysOfARootNode(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 || runtime.GOOS != "linux" {
		dockertest.Unavailable(t, "this test needs root on Linux")
	}
	// Anyone may enter this folder and the data directory, as after a plain mkdir.
	dir, err := os.MkdirTemp("", "dunlin-open-") //nolint:usetesting // That one lies in a private folder.
	must.Succeed(t, err)
	t.Cleanup(func() { must.Succeed(t, os.RemoveAll(dir)) })
	must.Succeed(t, os.Chmod(dir, 0o755))
	dataDir, keyFile := filepath.Join(dir, "data"), filepath.Join(dir, "cluster.key")
	must.Succeed(t, os.Mkdir(dataDir, 0o755))

	c := newCluster(t)
	n := c.add(host(settings{"function_user": nil, "data_dir": dataDir}))
	c.await()
	c.as(t, n).succeeds("keygen", keyFile)
	stop(t, n.Process)
	const byFlag, byVariable = "token-given-as-a-flag", "token-given-as-a-variable"
	restart := func(args ...string) {
		n.Admin.Token = byFlag
		n.Process, err = c.Spawn(n.Name, []string{"DUNLIN_ADMIN_TOKEN=" + byVariable}, binary,
			append([]string{"node", "--config", n.Name + ".yaml", "--cluster-key-file", keyFile}, args...)...)
		must.Succeed(t, err)
		c.await()
	}
	restart("--admin-token", byFlag, "--admin-token="+byFlag)
	u := c.as(t, n)
	equal(t, "exit status", u.run("hush", "secret", "set", "word").status, 0)
	u.deploy("pry", settings{"name": "pry", "mode": "exec", "command": []string{"/bin/sh", "-c", prying, "sh", dir}})
	pid := []byte(fmt.Sprint(n.PID()))
	submit(n, "pry", body(pid)).accepted(t).reaches(t, n, "done")
	found := call(n, "pry", body(pid)).ok(t).body
	contains(t, found, "nobody\n", fmt.Sprintf("process %s: %s node", pid, binary))
	key, err := os.ReadFile(keyFile)
	must.Succeed(t, err)
	for _, secret := range []string{"can read /", byFlag, byVariable, strings.TrimSpace(string(key))} {
		for _, line := range lines(found) {
			// The script's own text is among the arguments of its shell.
			if strings.HasPrefix(line, secret) || secret != "can read /" && strings.Contains(line, secret) {
				t.Errorf("the function found: %s", line)
			}
		}
	}

	const warning = "every user can read"
	equal(t, "a warning about a private key", strings.Contains(n.Log(), warning), false)
	stop(t, n.Process)
	must.Succeed(t, os.Chmod(keyFile, 0o644))
	restart("--admin-token", byFlag)
	contains(t, n.Log(), warning, keyFile)
}

func TestNoSecretReachesALogOrAListing(t *testing.T) {
	t.Parallel()
	secrets := map[string]string{
		"admin token": "the-admin-token-5c1e", "app secret": "the-app-secret-77d0", "gateway password": "the-password-90ab",
		"learner token": "the-learner-token-3f6a", "wrong token": "a-mistyped-token-e2b4", "caller's credentials": "the-callers-own-18cc",
		"callback's query": "the-callback-secret-4d2f",
	}
	file := func(name string) string { return filepath.Join(folder(t, "secret", secrets[name]), "secret") }
	c, address := newP2PCluster(t), freeAddress(t)
	c.Token = secrets["admin token"]
	plugin := c.learner(address, "--token-file", file("learner token"), "--log-level", "debug")
	common := settings{
		"log_level": "debug", "admin_token": c.Token, "shadow": address, "learner_token_file": file("learner token"), "async_attempts": 1,
		"access_log": "stdout",
		// This gateway refuses the password, so that the failure is logged.
		"openfaas_gateway": newFaasGateway(t, "[]").URL, "openfaas_credentials_file": file("gateway password"),
	}
	worker, entry := c.host(1, common), c.host(2, merged(common, noFunctions()))
	c.await()
	key, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	secrets["cluster key"], secrets["derived token"], secrets["gossip key"] = key.Encode(), key.AdminToken(), string(key.GossipKey())

	u, bearer := c.as(t, entry.node), header("Authorization", "Bearer "+c.Token)
	var tenants adminapi.Key
	u.json(&tenants, "tenant", "key", "create", "lab")
	secrets["tenant key"] = tenants.Secret
	var shown strings.Builder
	fmt.Fprint(&shown, u.run(secrets["app secret"], "secret", "set", "word"),
		fetch(client, entry.URL+"/system/secrets", bearer, body([]byte(`{"name":"other","value":"`+secrets["app secret"]+`"}`))))
	u.deploy("keeper", script("keeper", `wc -c <"$DUNLIN_SECRETS_DIR/word"`, settings{"secrets": []string{"word"}}))
	tenantKey, callers := header("X-Dunlin-Key", tenants.Secret), header("Authorization", "Bearer "+secrets["caller's credentials"])
	must.Eventually(t, "the function has its secret", func() bool {
		return strings.TrimSpace(call(worker.node, "keeper", tenantKey).body) == fmt.Sprint(len(secrets["app secret"]))
	})
	callback := header("X-Callback-Url", faasServer(t, hangUp)+"/done?key="+secrets["callback's query"])
	fmt.Fprint(&shown,
		explain(t, entry.node, call(entry.node, "work", tenantKey, callers).ok(t)),
		call(entry.node, "work", tenantKey, callers, servedBy(hangUp)),
		submit(entry.node, "work", tenantKey, callers, callback, servedBy(hangUp)).accepted(t).reaches(t, entry.node, "dead"),
		call(entry.node, "work", header("X-Dunlin-Key", secrets["wrong token"])),
		entry.post(schedulerPort+"/system/functions", "{}", header("Authorization", "Bearer "+secrets["wrong token"])),
		u.with("DUNLIN_ADMIN_TOKEN="+secrets["wrong token"]).run("", "peers"))
	awaitLog(t, worker.Process, "other credentials")

	for _, h := range []p2pHost{worker, entry} {
		fmt.Fprint(&shown, get(h.node, "/metrics", bearer).ok(t).body)
		for pkg, patterns := range registeredRoutes(t) {
			for _, pattern := range patterns {
				verbs, path := instanceOf(wildcards.ReplaceAllString(pattern, "keeper"))
				// The profiles take their time, and are the node's memory by design.
				if verbs[0] != http.MethodGet || strings.Contains(path, "/pprof/") && !strings.HasSuffix(path, "/") {
					continue
				}
				addresses := h.httpPorts()[:1]
				if pkg == "p2pfaas" && !strings.Contains(path, "scale-delay") {
					addresses = h.httpPorts()[1:]
				}
				for _, address := range addresses {
					fmt.Fprintln(&shown, path, fetch(client, "http://"+address+path+"?name=keeper&follow=false", method("GET"), bearer).body)
				}
			}
		}
	}
	contains(t, shown.String(), tenants.ID, `"word"`, `"other"`, `"dead"`)
	for _, n := range c.Nodes {
		stop(t, n.Process)
	}
	for where, text := range map[string]string{"a listing or reply": shown.String(), "a log": worker.Log() + entry.Log() + plugin.Log()} {
		for name, secret := range secrets {
			encode := base64.RawStdEncoding.EncodeToString
			for _, form := range []string{secret, fmt.Sprintf("%x", secret), encode([]byte(secret)), encode([]byte("admin:" + secret))} {
				if at := strings.Index(text, form); at >= 0 {
					t.Errorf("the %s is in %s: %q", name, where, text[max(0, at-200):at+len(form)])
				}
			}
		}
	}
}
