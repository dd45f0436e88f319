package e2e_test

import (
	"bytes"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestStateOutlastsItsProcessAndEveryNode(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 3)
	u := c.as(t, nodes[0])
	counters := []settings{
		server(t, "counter", settings{"stateful": true}),
		merged(server(t, "counter"), settings{"name": "lazy", "stateful": true, "checkpoint": "1h"}),
	}
	u.deploy("tally", counters...)
	next := func(function, want string) {
		t.Helper()
		must.Eventually(t, function+" answers", func() bool { return call(nodes[1], function+"?peek").status == http.StatusOK })
		equal(t, function, strings.TrimSpace(call(nodes[1], function).ok(t).body), want)
	}
	restartAll := func() {
		for _, n := range nodes {
			n.Kill()
		}
		c.start(nodes...)
	}
	equal(t, "adding ballast", call(nodes[0], "counter/ballast?bytes=100000", method("PUT")).status, http.StatusNoContent)
	next("counter", "1")
	equal(t, "a crash", call(nodes[0], "counter/crash").status, http.StatusBadGateway)
	next("counter", "2")
	restartAll()
	next("counter", "3")

	next("lazy", "1")
	u.succeeds("pause", "tally")
	awaitSettled(t, nodes[0], "tally")
	restartAll()
	u.succeeds("resume", "tally")
	next("counter", "4")
	next("lazy", "2")

	for _, n := range nodes {
		must.Succeed(t, filepath.WalkDir(n.DataDir, func(path string, entry fs.DirEntry, _ error) error {
			if entry == nil || !entry.Type().IsRegular() || !strings.Contains(path, "/store/") {
				return nil // A snapshot may just have been replaced.
			}
			if content, _ := os.ReadFile(path); bytes.Contains(content, bytes.Repeat([]byte{0xA5}, 64)) {
				t.Errorf("%s has the state in clear", path)
			}
			return nil
		}))
	}

	u.succeeds("kill", "tally")
	u.deploy("tally", counters...)
	next("counter", "1")
}
