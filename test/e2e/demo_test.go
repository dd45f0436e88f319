package e2e_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// startDemo gives the demo a folder of its own for temporary files. leftNothing
// waits for its end, and checks that neither a file nor a process remains there.
func startDemo(t *testing.T, args ...string) (p *localcluster.Process, tmp string, leftNothing func()) {
	t.Helper()
	c := newCluster(t)
	tmp = filepath.Join(c.Dir, "tmp")
	must.Succeed(t, os.Mkdir(tmp, 0o700))
	p, err := c.Spawn("demo", []string{"TMPDIR=" + tmp}, binary, append([]string{"demo"}, args...)...)
	must.Succeed(t, err)
	return p, tmp, func() {
		t.Helper()
		receive(t, "the demo to end", p.Done())
		left, err := os.ReadDir(tmp)
		must.Succeed(t, err)
		equal(t, "files left", len(left), 0)
		must.Eventually(t, "no process is left", func() bool { return processesIn(tmp) == 0 })
	}
}

// processesIn counts those that work in or below a folder, where /proc tells.
func processesIn(dir string) (count int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && strings.HasPrefix(target, dir) {
			count++
		}
	}
	return count
}

func TestDemoComparesPoliciesAndKeepsACluster(t *testing.T) {
	t.Parallel()
	p, _, leftNothing := startDemo(t, "--keep", "--duration", "300ms")
	for step := range 4 {
		awaitLog(t, p, "["+strconv.Itoa(step+1)+"/4]")
	}
	awaitLog(t, p, "settings and logs are in")
	out := p.Log()
	rows := regexp.MustCompile(`(?m)^(local|power-of-n|learn|learn over gRPC) +(\d+)(?: +[\d.]+%){3} +([\d.]+)%`).FindAllStringSubmatch(out, -1)
	if len(rows) != 4 {
		t.Fatalf("the table lacks rows:\n%s", out)
	}
	for _, row := range rows {
		equal(t, "calls of "+row[1], row[2], rows[0][2])
		equal(t, "failed share of "+row[1], row[3], "0.0")
	}
	contains(t, out, "queue=1", "a separate `dunlin learner` made")

	url := regexp.MustCompile(`curl .*X-Call-Id: hello.* (http://\S+)`).FindStringSubmatch(out)
	if url == nil {
		t.Fatalf("there is no curl line:\n%s", out)
	}
	fetch(client, url[1], header("X-Call-Id", "hello")).ok(t)
	commands := regexp.MustCompile(`(?m)^ .* (peers|explain hello) --node .*$`).FindAllString(out, -1)
	equal(t, "commands to try", len(commands), 2)
	for _, command := range commands {
		must.Eventually(t, command+" works", func() bool {
			text, err := exec.Command("/bin/sh", "-c", command).Output()
			return err == nil && bytes.Contains(text, []byte("n0"))
		})
	}
	p.Signal(syscall.SIGINT)
	leftNothing()
	equal(t, "exit status", p.ExitCode(), 0)
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"n0.yaml", "n5/peers.json"} {
		p, tmp, leftNothing := startDemo(t, "--duration", "1h")
		must.Eventually(t, "the demo has made "+file, func() bool {
			found, _ := filepath.Glob(filepath.Join(tmp, "*", file))
			return len(found) > 0
		})
		for range 3 { // An impatient user.
			p.Signal(syscall.SIGINT)
			time.Sleep(20 * time.Millisecond)
		}
		leftNothing()
		contains(t, p.Log(), "interrupted")
	}
}
