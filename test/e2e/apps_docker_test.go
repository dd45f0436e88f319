package e2e_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestImages(t *testing.T) {
	t.Parallel()
	image := dockertest.NewRegistry(t).Push(t, dockertest.Image{})
	// The node without Docker has the most room, and would otherwise be chosen.
	c, nodes := form(t, host(settings{"memory": "4GiB"}), host(isolated(), settings{"docker": "auto"}))
	entry, worker, u := nodes[0], nodes[1], c.as(t, nodes[0])
	container := func() (id, state string) {
		t.Helper()
		all := dockertest.Containers(t, image)
		if len(all) != 1 {
			t.Fatalf("want one container: %+v", all)
		}
		return all[0].ID, string(all[0].State)
	}
	restart := func() {
		worker.Kill()
		c.start(worker)
		c.await()
	}

	equal(t, "host", c.home(t, u.deploy("box", settings{"name": "box", "image": image, "memory": "32MiB"})).Name, worker.Name)
	contains(t, u.fails("migrate", "box", "--to", entry.Name), "Docker")
	outgrow(t, u, entry, "box")
	answers(t, "box", "2", worker)
	call(entry, "box/log?text=from-inside").ok(t)
	must.Eventually(t, "the line is in the log", func() bool { return strings.Contains(u.succeeds("logs", "box"), "from-inside") })

	first, _ := container()
	restart()
	awaitSettled(t, worker, "box")
	must.Eventually(t, "it answers again", func() bool { return call(entry, "box?peek").good() })
	equal(t, "count after the node's crash", count(t, entry, "box"), 2)
	equal(t, "adoptions", len(u.events("box", "adopt")), 1)
	call(entry, "box/log?text=adopted").ok(t)
	must.Eventually(t, "its output is read again", func() bool { return strings.Contains(u.succeeds("logs", "box"), "adopted") })
	equal(t, "times that a line is kept", strings.Count(u.succeeds("logs", "box"), "from-inside"), 1)

	u.succeeds("pause", "box")
	call(entry, "box").fails(t, http.StatusServiceUnavailable, httperr.Paused)
	_, state := container()
	equal(t, "state", state, "paused")
	thawed := dockertest.NextThaw(t, first)
	restart()
	awaitApp(t, worker, "box", "is still paused", func(a adminapi.App) bool { return a.Settled && len(places(a, "paused")) == 1 })
	_, state = container()
	equal(t, "state after the node's crash", state, "paused")
	resumed := time.Now()
	u.succeeds("resume", "box")
	equal(t, "it ran before the resume", receive(t, "the thaw", thawed).Before(resumed), false)
	answers(t, "box", "3", worker)
	last, _ := container()
	equal(t, "container", last, first)

	worker.Kill()
	// A change waits for a peer to store it, and gossip is slow after so many crashes.
	must.Eventually(t, "the worker is given up", func() bool { return sees(t, entry, worker).ID == "" })
	u.succeeds("kill", "box", "--no-wait")
	container()
	c.start(worker)
	must.Eventually(t, "the container is removed", func() bool { return len(dockertest.Containers(t, image)) == 0 })

	t.Run("example", func(t *testing.T) { testImageExample(t, c, c.as(t, entry)) })
}

// testImageExample follows the example's instructions in a copy, under a tag of
// its own.
func testImageExample(t *testing.T, c *cluster, u user) {
	if _, err := exec.LookPath("docker"); err != nil {
		dockertest.Unavailable(t, "this test needs the docker command")
	}
	docker := func(args ...string) {
		t.Helper()
		if out, err := exec.CommandContext(context.WithoutCancel(t.Context()), "docker", args...).CombinedOutput(); err != nil {
			t.Fatalf("docker %q: %v\n%s", args, err, out)
		}
	}
	dir, tag := t.TempDir(), "dunlin-hello-"+strings.ToLower(rand.Text()[:8])+":1"
	for _, name := range []string{"Dockerfile", "app.yaml"} {
		text, err := os.ReadFile(filepath.Join(example(t, "image"), name))
		must.Succeed(t, err)
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(string(text), "dunlin-hello:1", tag)), 0o600))
	}
	must.Succeed(t, buildStatic(filepath.Join(dir, "hello"), example(t, "image"), "GOOS=linux"))
	docker("build", "--tag", tag, dir)
	t.Cleanup(func() {
		stop(t, c.Nodes[1].Process)
		docker("image", "rm", tag)
	})
	u.succeeds("deploy", dir)
	contains(t, call(c.Nodes[0], "hello").ok(t).body, "Hello from container")
}
