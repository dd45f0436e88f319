package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestAJobOutlivesTheDiskThatTookIt(t *testing.T) {
	t.Parallel()
	must.HaveTime(t)
	gates := t.TempDir()
	c, nodes := hosts(t, 3, settings{"functions": []settings{gatedTask("gated", gates)}})
	first, u := c.as(t, nodes[0]), c.as(t, nodes[2])
	awaitRedundant(t, nodes[2])
	large := noise(300_000)
	must.Succeed(t, os.WriteFile(filepath.Join(first.home, "large"), large, 0o600))
	id := strings.TrimSpace(first.succeeds("job", "run", "gated", "--no-wait", first.jobInputs("early")[0], "large"))
	openTaskGate(t, gates, "early")
	must.Eventually(t, "one is done", func() bool { return u.job(id).Done == 1 })
	nodes[0].Kill()
	must.Succeed(t, os.RemoveAll(nodes[0].DataDir))

	openTaskGate(t, gates, "all")
	u.succeeds("job", "wait", id, "-o", "out")
	equal(t, "the outputs are the inputs", u.jobOutput("out/early")+u.jobOutput("out/large") == "early"+string(large), true)
	equal(t, "runs of the task that was done", u.job(id).Tasks[0].Runs, 1)
	contains(t, c.as(t, nodes[1]).succeeds("job", "list"), id, "2/2")
}
