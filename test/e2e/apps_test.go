package e2e_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// serverFiles is a folder with one program, server; package dockertest lists its routes.
var serverFiles = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(filepath.Dir(binary), "files")
	return dir, buildStatic(filepath.Join(dir, "server"), "../../internal/testing/dockertest/server")
})

func buildStatic(program, source string, env ...string) error {
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, source)
	build.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", source, err, out)
	}
	return nil
}

func merged(base settings, more ...settings) settings {
	all := maps.Clone(base)
	for _, m := range more {
		maps.Copy(all, m)
	}
	return all
}

// host is a node with no functions of its own. Its periodic review is too rare
// to hide a change that nobody was told of.
func host(more ...settings) settings {
	return merged(settings{"functions": []settings{}, "memory": "1GiB", "placement_interval": "1h", "samples_interval": "200ms"}, more...)
}

func hosts(t *testing.T, count int, more ...settings) (*cluster, []*node) {
	t.Helper()
	return form(t, slices.Repeat([]settings{host(more...)}, count)...)
}

// server is a function that is shipped as files.
func server(t *testing.T, name string, more ...settings) settings {
	t.Helper()
	dir, err := serverFiles()
	must.Succeed(t, err)
	return merged(settings{"name": name, "command": []string{"./server"}, "files": dir}, more...)
}

// sleeper is the function nap, whose calls take ?ms=N.
func sleeper(more ...settings) settings {
	return merged(settings{"name": "nap", "command": []string{binary, "sample", "sleep"}, "memory": "200MiB"}, more...)
}

// script is a function that runs the text for each call.
func script(name, text string, more ...settings) settings {
	return merged(settings{"name": name, "command": []string{"/bin/sh", "-c", text}, "mode": "exec"}, more...)
}

func release(name string) settings { return settings{"env": settings{"RELEASE": name}} }

func needing(key, value string) settings { return settings{"constraints": settings{key: value}} }

// folder returns a new folder with one file in it.
func folder(t *testing.T, name, content string) string {
	t.Helper()
	dir := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	return dir
}

// manifest writes one, and returns its path.
func (u user) manifest(app string, functions ...settings) string {
	u.t.Helper()
	text, err := yaml.Marshal(settings{"app": app, "functions": functions})
	must.Succeed(u.t, err)
	path := filepath.Join(u.home, app+".yaml")
	must.Succeed(u.t, os.WriteFile(path, text, 0o600))
	return path
}

func (u user) deploy(app string, functions ...settings) (settled adminapi.App) {
	u.t.Helper()
	u.json(&settled, "deploy", u.manifest(app, functions...), "--timeout", "50s")
	return settled
}

// events returns the messages of an app's events of one kind.
func (u user) events(app, kind string) (messages []string) {
	u.t.Helper()
	var all []adminapi.Event
	u.json(&all, "events", app, "--limit", "1000")
	for _, e := range all {
		if e.Kind == kind {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

// awaitApp waits until the node's report on the app satisfies the condition.
func awaitApp(t *testing.T, n *node, name, what string, holds func(adminapi.App) bool) (app adminapi.App) {
	t.Helper()
	held := false
	defer func() {
		if !held {
			t.Logf("the app was last seen as %+v", app)
		}
	}()
	must.Eventually(t, name+" "+what, func() bool {
		app = adminapi.App{}
		held = n.Admin.Do(t.Context(), http.MethodGet, adminapi.Named(adminapi.AppsPath, name), nil, &app) == nil && holds(app)
		return held
	})
	return app
}

func awaitSettled(t *testing.T, n *node, name string) adminapi.App {
	t.Helper()
	return awaitApp(t, n, name, "has settled", func(a adminapi.App) bool { return a.Settled })
}

// places lists the nodes of an app's instances that are in the state.
func places(app adminapi.App, state string) (names []string) {
	for _, f := range app.Functions {
		for _, i := range f.Instances {
			if i.State == state {
				names = append(names, i.Node)
			}
		}
	}
	return names
}

// home returns the node of an app's only ready instance.
func (c *cluster) home(t *testing.T, app adminapi.App) *node {
	t.Helper()
	names := places(app, "ready")
	if len(names) != 1 {
		t.Fatalf("want one ready instance: %+v", app)
	}
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *node) bool { return n.Name == names[0] })]
}

func without(nodes []*node, gone *node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n == gone })
}

func answers(t *testing.T, function, want string, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		equal(t, function+" at "+n.Name, strings.TrimSpace(call(n, function).ok(t).body), want)
	}
}

func count(t *testing.T, n *node, function string) int {
	t.Helper()
	value, err := strconv.Atoi(strings.TrimSpace(call(n, function+"?peek").ok(t).body))
	must.Succeed(t, err)
	return value
}
