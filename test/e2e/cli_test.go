package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestExitStatusesCompletionAndConfigCheck(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, settings{"slots": 1, "queue": 0})
	u := c.as(t, nodes[0])
	var shown struct {
		Status int
		Body   string
	}
	u.json(&shown, "invoke", "work")
	equal(t, "status", shown.Status, 200)
	contains(t, shown.Body, `"method":"POST"`)
	contains(t, u.succeeds("__complete", "invoke", ""), "again\nbrief\n")
	contains(t, u.succeeds("__complete", "drain", ""), "n0\n")

	path := filepath.Join(u.home, "node.yaml")
	must.Succeed(t, os.WriteFile(path, []byte("slots: 3\nadmin_token: 0123456789abcdefghij\n"), 0o600))
	if out := u.succeeds("config", "check", path, "--json"); !strings.Contains(out, `"slots": 3`) || strings.Contains(out, "0123456789") {
		t.Errorf("config check prints %s", out)
	}
	contains(t, u.run("slots: 7\n", "config", "check", "/dev/stdin").stdout, "7 slots") // A pipe can be read only once.
	for setting, cause := range map[string]string{
		"learner: 192.0.2.1:7948": "needs TLS and a token", "shadow: 192.0.2.1:7948": "needs TLS and a token",
		"learner_ca_file: node.yaml": "no PEM", "access_log: gone/log": "access_log", "samples_file: .": "is a folder",
		"functions: [{name: f, command: [cat], dir: gone}]": "working folder",
	} {
		must.Succeed(t, os.WriteFile(path, []byte(setting), 0o600))
		contains(t, u.fails("config", "check", path), cause)
	}
	must.Succeed(t, os.WriteFile(path, []byte("cluster_key_file: gone.key\nfunctions: [{name: f, command: [./gone]}]\n"), 0o600))
	contains(t, u.fails("config", "check", path), "cluster_key_file", "function f")

	awaitMetric(t, nodes[0], "running_calls", 0)
	newGate(t).hold(t, nodes[0], "work")
	for line, status := range map[string]int{
		"config check " + path: 1, "peers --nonsense": 2, "sim nonsense": 2, "kill": 2, "peers --node " + freeAddress(t): 3,
		"invoke work -H X-Dunlin-Key:wrong": 4, "kill nothing": 5, "invoke nothing": 5, "invoke work": 6,
		"scale work many": 2, "peers --node ftp://x": 2, "async result nothing": 5,
	} {
		equal(t, "the exit status of "+line, u.run("", strings.Fields(line)...).status, status)
	}
}
