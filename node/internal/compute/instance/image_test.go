package instance

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// withImage pushes an image, and returns a spec for it and a node's options.
func withImage(t *testing.T, image dockertest.Image) (Spec, Options) {
	t.Parallel()
	spec := Spec{ID: "one", Function: function{Name: "test", Image: dockertest.NewRegistry(t).Push(t, image)}}
	return spec, Options{NodeID: rand.Text(), Dir: t.TempDir(), Cgroups: config.Off, Docker: config.Auto}
}

func TestImageIsPulledRunPausedAndRemoved(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{Expose: 9000, Env: []string{"DELAY=700ms"}})
	spec.Memory, spec.SecretValues = 64<<20, map[string][]byte{"key": []byte("sesame")}
	r := newRuntime(t, options)
	i := start(t, r, spec)
	s := i.ready()
	for _, c := range [][2]string{
		{"/", "1\n"}, {"/env?name=PORT", "9000"},
		{"/file?path=$DUNLIN_SECRETS_DIR/key", "sesame"}, {"/file?path=/var/openfaas/secrets/key", "sesame"},
	} {
		if got := call(s, c[0]); got != c[1] {
			t.Errorf("%s gave %q", c[0], got)
		}
	}
	if got := call(s, "/file?path=/proc/self/status"); !strings.Contains(got, "NoNewPrivs:\t1") {
		t.Errorf("it may gain privileges: %s", got)
	}
	i.line("starting")
	if u := must.Get(i.Usage(t.Context())); u.Memory <= 0 || u.Memory > spec.Memory || u.CPU <= 0 {
		t.Errorf("it uses %+v", u)
	}
	if cpu := must.Get(i.CPUTime()); cpu <= 0 {
		t.Errorf("it has used %v", cpu)
	}
	must.Succeed(t, i.SetPaused(true))
	if c := dockertest.Containers(t, spec.Image)[0]; c.State != "paused" || len(c.Ports) != 1 || !c.Ports[0].IP.IsLoopback() {
		t.Errorf("it is %s on %v", c.State, c.Ports)
	}
	must.Succeed(t, i.SetPaused(false))
	if got := call(s, "/"); got != "2\n" {
		t.Errorf("once resumed it says %q", got)
	}
	must.Succeed(t, i.SetPaused(true))
	if i.Stop(); len(dockertest.Containers(t, spec.Image)) != 0 || len(r.secrets.find("-c-")) != 0 {
		t.Error("the container or its secrets remain")
	}
}

func TestContainerIsRestartedAndSaysWhy(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{})
	spec.Memory = 32 << 20
	r := newRuntime(t, options)
	i := start(t, r, spec)
	call(i.ready(), "/crash")
	if i.failed("exit status 3", "last words").OOM {
		t.Error("memory was blamed")
	}
	call(i.ready(), "/allocate?bytes=500000000")
	if !i.failed("out of memory").OOM {
		t.Error("memory was not blamed")
	}
	i.Stop()
	spec.Env = map[string]string{"FAIL": "bad config"}
	_ = start(t, r, spec).failed("before it was ready", "bad config")
}

func TestGracePeriodCoversWhatAContainersShellStarted(t *testing.T) {
	for name, script := range map[string]string{
		"shell": "/server; true", "two shells": "sh -c '/server; true'; true", "trap": "trap 'wait; echo trapped' TERM; /server & wait",
	} {
		t.Run(name, func(t *testing.T) {
			spec, options := withImage(t, dockertest.Image{Script: "#!/bin/sh\n" + script, Env: []string{"LINGER=200ms"}})
			i := start(t, newRuntime(t, options), spec)
			i.ready()
			i.Stop()
			if log := fmt.Sprint(i.Log().After(0)); !strings.Contains(log, "goodbye") || strings.Contains(log, "trapped") != (name == "trap") {
				t.Errorf("it printed %s", log)
			}
		})
	}
}

func TestContainerGetsWhatAServerExpects(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{Script: "#!/bin/sh\necho given \"$@\" $PYTHONUNBUFFERED; exec /server"})
	spec.Command, spec.Port, spec.ReadOnly = []string{"--port=$PORT"}, 9001, true
	i := start(t, newRuntime(t, options), spec)
	mounts := call(i.ready(), "/file?path=/proc/mounts")
	if tmp := regexp.MustCompile(`/tmp tmpfs rw\S*`).FindString(mounts); tmp == "" || strings.Contains(tmp, "noexec") {
		t.Errorf("no program can run in /tmp: %q", tmp)
	}
	i.line("given --port=9001 1")
}

func TestContainersScriptWithCRLFIsNamed(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{Script: "#!/bin/sh\r\n/server\r\n"})
	_ = start(t, newRuntime(t, options), spec).failed(`"/start" has Windows line endings`)
}

func TestHealthcheckIsHonouredButAPauseIsNoIllness(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{HealthInterval: 300 * time.Millisecond})
	i := start(t, newRuntime(t, options), spec)
	s := i.ready()
	c := must.Get(dockertest.Require(t).ContainerInspect(t.Context(), dockertest.Containers(t, spec.Image)[0].ID, client.ContainerInspectOptions{}))
	if status := c.Container.State.Health.Status; status != "healthy" {
		t.Errorf("it was ready while %s", status)
	}
	must.Succeed(t, i.SetPaused(true))
	select {
	case s := <-i.states:
		t.Fatalf("while paused: %v", s.Failure)
	case <-time.After(700 * time.Millisecond):
	}
	must.Succeed(t, i.SetPaused(false))
	call(s, "/sicken")
	_ = i.failed("HEALTHCHECK", "feeling sick")
}

func TestWatchdogImageDoesNotWaitForItsFirstHealthcheck(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{
		Env: []string{"fprocess=cat"}, HealthInterval: time.Hour, HealthScript: "[ -e /tmp/.lock ] || exit 1",
	})
	if got := call(start(t, newRuntime(t, options), spec).ready(), "/env?name=fprocess"); got != "cat" {
		t.Errorf("it answered %q", got)
	}
}

func TestRestartedNodeAdoptsAndSweepsOnlyItsOwn(t *testing.T) {
	kept, options := withImage(t, dockertest.Image{})
	kept.Note, kept.SecretValues = "revision 7", map[string][]byte{"key": []byte("old")}
	changed, dropped := kept, kept
	changed.ID, dropped.ID = "changed", "dropped"
	stranger := start(t, newRuntime(t, Options{Cgroups: config.Off, Docker: config.Auto}), dropped).ready()
	before := newRuntime(t, options)
	for _, spec := range []Spec{kept, changed, dropped} {
		i := start(t, before, spec)
		call(i.ready(), "/")
		if spec.ID == kept.ID {
			must.Succeed(t, i.SetPaused(true))
		}
		i.Detach()
	}
	before.Close()

	r := newRuntime(t, options)
	found := must.Get(r.Survivors(t.Context()))
	if len(found) != 3 || slices.ContainsFunc(found, func(s Survivor) bool { return s.Note != kept.Note || s.Paused != (s.ID == kept.ID) }) {
		t.Errorf("the survivors are %v", found)
	}
	if s := start(t, r, kept).ready(); call(s, "/") != "2\n" || call(s, "/file?path=/run/secrets/key") != "old" {
		t.Error("the container was not adopted with its secrets")
	}
	changed.SecretValues = map[string][]byte{"key": []byte("new")}
	if s := start(t, r, changed).ready(); call(s, "/") != "1\n" || call(s, "/file?path=/run/secrets/key") != "new" {
		t.Error("a container with another spec was adopted")
	}
	must.Succeed(t, r.Sweep(t.Context()))
	if n := len(dockertest.Containers(t, kept.Image)); n != 3 || len(r.secrets.find("-c-")) != 2 || call(stranger, "/file?path=/run/secrets/key") != "old" {
		t.Errorf("the sweep left %d containers and %v", n, r.secrets.find("-c-"))
	}
}

func TestAdoptionKeepsToAPause(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{})
	r := newRuntime(t, options)
	i := start(t, r, spec)
	call(i.ready(), "/")
	i.Detach()

	i = start(t, r, spec)
	must.Succeed(t, i.SetPaused(true))
	c := dockertest.Containers(t, spec.Image)[0]
	if c.State != "paused" {
		t.Fatalf("after a pause that met its adoption it is %s", c.State)
	}
	thawed := dockertest.NextThaw(t, c.ID)
	i.Detach()

	spec.Paused = true
	i = start(t, r, spec)
	i.line("starting")
	resumed := time.Now()
	must.Succeed(t, i.SetPaused(false))
	if got := call(i.ready(), "/"); got != "2\n" {
		t.Fatalf("once resumed it says %q", got)
	}
	if early := resumed.Sub(<-thawed); early > 0 {
		t.Errorf("it ran %v before it was resumed", early)
	}

	must.Succeed(t, i.SetPaused(true))
	i.Detach()
	if start(t, r, spec).Stop(); len(dockertest.Containers(t, spec.Image)) != 0 {
		t.Error("a stop that met its adoption left the container")
	}
}

func TestMissingImageIsExplained(t *testing.T) {
	dockertest.Require(t)
	r, image := newRuntime(t, Options{Cgroups: config.Off, Docker: config.Auto}), dockertest.NewRegistry(t).Host+"/absent:1"
	_ = start(t, r, Spec{ID: "1", Function: function{Image: image}}).failed("cannot pull", image)
	if _, err := r.Start(t.Context(), Spec{ID: "2", Function: function{Image: "Not/../a name"}}, func(State) {}); err == nil || !strings.Contains(err.Error(), "is not a name") {
		t.Errorf("got %v", err)
	}
}

func TestNodeWorksWithoutDocker(t *testing.T) {
	r := newRuntime(t, Options{Cgroups: config.Off, Docker: filepath.Join(t.TempDir(), "none")})
	if c := r.Capabilities(); c.Docker || c.NoDocker.Why == "" || c.NoDocker.Fix == "" {
		t.Errorf("got %+v", c)
	}
	must.Succeed(t, r.Sweep(t.Context()))
	_ = start(t, r, Spec{ID: "1", Function: function{Image: "127.0.0.1:1/none"}}).failed("asking Docker")
	start(t, r, role("server")).ready()
}

func TestDockerIsNoticedComingAndGoing(t *testing.T) {
	usual := dockerRecheck
	t.Cleanup(func() { dockerRecheck = usual })
	dockerRecheck = 5 * time.Millisecond
	var up, listed atomic.Bool
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		switch {
		case !up.Load():
			http.Error(w, "starting", http.StatusServiceUnavailable)
		case strings.HasSuffix(r.URL.Path, "/containers/json"):
			listed.Store(true)
			fmt.Fprint(w, "[]")
		default:
			fmt.Fprint(w, `{"MemoryLimit": false}`)
		}
	}))
	t.Cleanup(engine.Close)
	r := newRuntime(t, Options{Cgroups: config.Off, Docker: "tcp://" + engine.Listener.Addr().String()})
	must.Succeed(t, r.Sweep(t.Context()))
	up.Store(true)
	must.Eventually(t, "the news, and the sweep that was due", func() bool { return r.Capabilities().Docker && listed.Load() })
	if gaps := fmt.Sprint(r.Capabilities().Gaps); !strings.Contains(gaps, "limits of containers") {
		t.Errorf("the gaps are %s", gaps)
	}
	up.Store(false)
	must.Eventually(t, "the news of its going", func() bool { return !r.Capabilities().Docker })
}
