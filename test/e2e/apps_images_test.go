package e2e_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func build(number string) dockertest.Image { return dockertest.Image{Env: []string{"BUILD=" + number}} }

func TestRevisionKeepsToTheBuildOfItsPrivateImage(t *testing.T) {
	t.Parallel()
	registry := dockertest.NewPrivateRegistry(t, "sesame")
	image := registry.Push(t, build("1"))
	c, nodes := form(t, host(), host(settings{"docker": "auto"}))
	u, box := c.as(t, nodes[0]), settings{"name": "box", "image": image, "pull_secret": "login"}
	runs := func(want string) {
		t.Helper()
		for _, n := range nodes {
			must.Eventually(t, "it answers", func() bool { return call(n, "box").good() })
		}
		answers(t, "box/env?name=BUILD", want, nodes...)
	}
	set := func(name, value string) {
		t.Helper()
		equal(t, "status of secret set", u.run(value, "secret", "set", name).status, 0)
	}

	contains(t, u.fails("deploy", u.manifest("box", box)), "dunlin secret set login")
	set("login", "sesame")
	contains(t, u.fails("deploy", u.manifest("box", box)), "USER:PASSWORD")
	set("login", "me:wrong")
	contains(t, u.fails("deploy", u.manifest("box", box)), "not pinned", "cannot pull", "pull_secret")
	u.succeeds("kill", "box")
	set("login", "me:sesame\n")
	first := u.deploy("box", box).Revision
	runs("1")
	equal(t, "the function can read the login", call(nodes[0], "box/file?path=/run/secrets/login").good(), false)
	contains(t, u.fails("secret", "remove", "login"), "used by box")
	equal(t, "revision when nothing has changed", u.deploy("box", box).Revision, first)

	registry.Replace(t, image, build("2"))
	call(nodes[1], "box/crash")
	runs("1")
	equal(t, "revision after a new build", u.deploy("box", box).Revision, first+1)
	runs("2")
	u.succeeds("rollback", "box")
	runs("1")

	// OpenFaaS lists a Docker config.json among a function's secrets.
	set("config", fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": "sesame"}}}`, registry.Host))
	stack := fmt.Sprintf("provider: {name: openfaas}\nfunctions: {stacked: {image: %q, secrets: [config]}}", registry.Push(t, build("3")))
	u.succeeds("deploy", folder(t, "stack.yml", stack))
	answers(t, "stacked/env?name=BUILD", "3", nodes...)

	registry.Close()
	contains(t, u.run("", "deploy", u.manifest("box", box)).stderr, "stays at the build that was deployed last")
	runs("1")
	c.Stop()
}

func TestRebuiltLocalImageIsANewRevision(t *testing.T) {
	t.Parallel()
	dockertest.Require(t)
	if _, err := exec.LookPath("docker"); err != nil {
		dockertest.Unavailable(t, "this test needs the docker command")
	}
	files, err := serverFiles()
	must.Succeed(t, err)
	tag, dockerfile := "dunlin-test-"+strings.ToLower(rand.Text()[:8]), filepath.Join(t.TempDir(), "Dockerfile")
	var built []string
	t.Cleanup(func() {
		must.Succeed(t, exec.Command("docker", append([]string{"image", "rm", "--force"}, built...)...).Run())
	})
	c, nodes := form(t, host(), host(settings{"docker": "auto"}))
	u, box := c.as(t, nodes[0]), settings{"name": "box", "image": tag}
	for revision := 1; revision <= 2; revision++ {
		must.Succeed(t, os.WriteFile(dockerfile, fmt.Appendf(nil, "FROM scratch\nCOPY server /\nENV BUILD=%d TAG=%s\nCMD [\"/server\"]\n", revision, tag), 0o600))
		id, err := exec.Command("docker", "build", "--quiet", "--tag", tag, "--file", dockerfile, files).Output()
		must.Succeed(t, err)
		built = append(built, strings.TrimSpace(string(id)))
		for range 2 {
			equal(t, "revision", u.deploy("box", box).Revision, revision)
		}
		answers(t, "box/env?name=BUILD", fmt.Sprint(revision), nodes...)
	}
	u.succeeds("rollback", "box")
	answers(t, "box/env?name=BUILD", "1", nodes...)
}
