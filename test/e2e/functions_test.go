package e2e_test

import (
	"bytes"
	"image/jpeg"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func shell(script string) []string { return []string{"/bin/sh", "-c", script, binary} }

// awaitPID reads the ID that a function's script has written down.
func awaitPID(t *testing.T, c *cluster, name string) (pid int) {
	t.Helper()
	must.Eventually(t, name+" is written", func() bool {
		text, _ := os.ReadFile(filepath.Join(c.Dir, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	return pid
}

// running does not count a zombie, which a container's init may never collect.
func running(pid int) bool {
	if stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat"); err == nil {
		return !bytes.Contains(stat, []byte(") Z "))
	}
	state, err := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output()
	return err == nil && !bytes.Contains(state, []byte("Z"))
}

func TestCommandFunctions(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, noFunctions(), settings{"functions": []settings{
		{"name": "thumb", "command": []string{binary, "sample", "thumbnail"}},
		{"name": "server", "command": shell(`echo warming up; sleep 600 & echo $! >child.pid; echo $$ >server.pid; exec "$0" sample echo`)},
		{"name": "upper", "command": []string{"tr", "a-z", "A-Z"}, "mode": "exec"},
		{"name": "failing", "command": shell(`echo out of luck >&2; exit 3`), "mode": "exec"},
		{"name": "endless", "command": shell(`echo $$ >endless.pid; exec sleep 600`), "mode": "exec"},
	}})
	worker := nodes[1]
	bothWays(t, nodes[0], worker, func(t *testing.T, n *node) {
		picture := call(n, "thumb").ok(t).body // With no body it shrinks a picture of its own.
		small, err := jpeg.DecodeConfig(strings.NewReader(call(n, "thumb", body([]byte(picture))).ok(t).body))
		must.Succeed(t, err)
		equal(t, "width", small.Width, 128)
		equal(t, "target", call(n, "server/a?b").echo(t).Target, "/a?b")
		for _, count := range []int{1, 200_000} {
			if call(n, "upper", body(bytes.Repeat([]byte("quiet"), count))).ok(t).body != strings.Repeat("QUIET", count) {
				t.Errorf("exec mode garbled %d words", count)
			}
		}
		call(n, "failing").fails(t, http.StatusBadGateway, httperr.FunctionFailed)
	})
	awaitLog(t, worker.Process, "warming up")
	awaitLog(t, worker.Process, "out of luck")

	crashed, itsChild := awaitPID(t, c, "server.pid"), awaitPID(t, c, "child.pid")
	must.Succeed(t, syscall.Kill(crashed, syscall.SIGKILL))
	must.Eventually(t, "the function is restarted", func() bool { return awaitPID(t, c, "server.pid") != crashed })
	for _, n := range nodes {
		must.Eventually(t, "it serves again", func() bool { return call(n, "server").good() })
	}

	goCall(worker, "endless")
	pids := []int{itsChild, awaitPID(t, c, "server.pid"), awaitPID(t, c, "child.pid"), awaitPID(t, c, "endless.pid")}
	worker.Kill()
	for _, pid := range pids {
		must.Eventually(t, "no orphan is left", func() bool { return !running(pid) })
	}
}

func TestNodeIsReadyOnceItsFunctionsAre(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	n := c.add(settings{"functions": []settings{
		{"name": "slow", "start_timeout": "5m", "command": shell(`until [ -e go ]; do sleep 0.05; done; exec "$0" sample echo`)},
	}})
	must.Eventually(t, "the node is alive", func() bool { return get(n, "/healthz").good() })
	r := get(n, "/readyz")
	equal(t, "/readyz", r.status, http.StatusServiceUnavailable)
	contains(t, r.body, "slow")
	early := goCall(n, "slow")
	must.Eventually(t, "the call has arrived", func() bool { return metric(t, n, "decisions_total") > 0 })
	must.Succeed(t, os.WriteFile(filepath.Join(c.Dir, "go"), nil, 0o600))
	receive(t, "the call that came early", early).ok(t)
	get(n, "/readyz").ok(t)
}
