// Package dockertest gives tests images built from scratch and a loopback registry,
// so that they need no network. Each helper removes what it made when the test ends.
//
// An image holds a static server that runs as user 1000 and serves on $PORT. It is
// the counter sample, with these routes besides:
//
//	/env?name=N        the value of a variable
//	/file?path=P       a file's content; variables in P are expanded
//	/via/NAME/PATH     calls that function and relays the reply; ?alone passes no context on
//	/dial?to=A         whether it can connect to that address; &within=D limits the wait
//	/log?text=T        prints T
//	/crash             prints "last words" to stderr and exits with status 3
//	/allocate?bytes=N  touches N bytes of memory
//	/sicken            makes the HEALTHCHECK fail from now on
//
// It prints "starting", and waits for $DELAY before it listens. If $FAIL is set, it
// prints that to stderr and exits instead. With $LINGER it takes that long over SIGTERM,
// and then prints "goodbye".
package dockertest

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const patience = time.Minute

// nameLabel has an image's name, by which a container that runs it by digest is found too.
const nameLabel = "dunlin.test.name"

// Unavailable skips the test for lack of something, or fails it if
// DUNLIN_TEST_REQUIRE_ALL is 1.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("DUNLIN_TEST_REQUIRE_ALL") == "1" {
		t.Fatalf("%s, and DUNLIN_TEST_REQUIRE_ALL is set", reason)
	}
	t.Skip(reason)
}

// Require returns a client of the machine's Docker, or calls Unavailable. Under
// -short it skips the test.
func Require(t testing.TB) *client.Client {
	t.Helper()
	must.HaveTime(t)
	api, err := client.New(client.WithHostFromEnv())
	if err == nil {
		t.Cleanup(func() { _ = api.Close() })
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, err = api.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	}
	if err != nil {
		Unavailable(t, "this test needs Docker: "+err.Error())
	}
	return api
}

var buildServer = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "dockertest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "server")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", file, "github.com/dunlin-faas/dunlin/internal/testing/dockertest/server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the test server: %w\n%s", err, out)
	}
	return os.ReadFile(file)
})

var serverLayer = sync.OnceValues(func() (v1.Layer, error) {
	program, err := buildServer()
	if err != nil {
		return nil, err
	}
	return layerOf(map[string][]byte{"server": program})
})

// shellLayer has this machine's sh and sleep, with their libraries.
var shellLayer = sync.OnceValues(func() (v1.Layer, error) {
	paths := []string{"/bin/sh", "/bin/sleep"}
	needed, err := exec.Command("ldd", paths...).Output()
	files := map[string][]byte{}
	for _, path := range append(paths, regexp.MustCompile(`/\S*\.so\S*`).FindAllString(string(needed), -1)...) {
		if err == nil {
			files[path[1:]], err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, err
	}
	return layerOf(files)
})

func layerOf(programs map[string][]byte) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, program := range programs {
		headerErr := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
		if _, err := w.Write(program); errors.Join(headerErr, err) != nil {
			return nil, errors.Join(headerErr, err)
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil })
}

// Image describes a test image.
type Image struct {
	// Env holds NAME=VALUE entries.
	Env []string
	// Expose is a TCP port to declare, or 0.
	Expose int
	// HealthInterval, unless zero, gives it a HEALTHCHECK.
	HealthInterval time.Duration
	// HealthScript replaces that check by a shell command. With no shell, it never passes.
	HealthScript string
	// Script, unless empty, is a file that runs in the server's place. The image then has a shell.
	Script string
}

func (i Image) build(t testing.TB, name string) v1.Image {
	t.Helper()
	layer, err := serverLayer()
	must.Succeed(t, err)
	config := v1.Config{
		Entrypoint: []string{"/server"}, User: "1000:1000", Env: i.Env,
		// An ID of its own lets each test remove its image.
		Labels: map[string]string{"dunlin.test": rand.Text(), nameLabel: name},
	}
	layers := []v1.Layer{layer}
	if i.Script != "" {
		shell, err := shellLayer()
		if err != nil {
			Unavailable(t, "this test needs a shell that ldd can describe: "+err.Error())
		}
		script, err := layerOf(map[string][]byte{"start": []byte(i.Script)})
		must.Succeed(t, err)
		layers, config.Entrypoint = append(layers, shell, script), []string{"/start"}
	}
	if i.Expose != 0 {
		config.ExposedPorts = map[string]struct{}{fmt.Sprint(i.Expose, "/tcp"): {}}
	}
	if i.HealthInterval != 0 {
		config.Healthcheck = &v1.HealthConfig{Test: []string{"CMD", "/server", "health"}, Interval: i.HealthInterval, Retries: 2}
		if i.HealthScript != "" {
			config.Healthcheck.Test = []string{"CMD-SHELL", i.HealthScript}
		}
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must.Succeed(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	must.Succeed(t, err)
	return image
}

// Registry is an image registry on loopback, which Docker uses without TLS.
type Registry struct {
	// Host is its address, the first part of its images' names.
	Host string
	// Close takes it down.
	Close func()

	password string
}

// NewRegistry starts an empty registry.
func NewRegistry(t testing.TB) *Registry { return NewPrivateRegistry(t, "") }

// NewPrivateRegistry starts one that wants the password, from any user, unless it is empty.
func NewPrivateRegistry(t testing.TB, password string) *Registry {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); password != "" && given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "log in first", http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return &Registry{Host: server.Listener.Addr().String(), Close: server.Close, password: password}
}

// Push puts an image in the registry, but not in Docker, and returns its name. When
// the test ends, Docker's copies are removed with every container made from them.
func (r *Registry) Push(t testing.TB, image Image) string {
	t.Helper()
	api := Require(t)
	tag := r.Host + "/test-" + strings.ToLower(rand.Text()[:10]) + ":1"
	r.Replace(t, tag, image)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
		defer cancel()
		for _, c := range containers(ctx, t, api, tag) {
			if _, err := api.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{Force: true}); err != nil && !errdefs.IsNotFound(err) {
				t.Error(err)
			}
		}
		copies, err := api.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("label", nameLabel+"="+tag)})
		must.Succeed(t, err)
		for _, image := range copies.Items {
			if _, err := api.ImageRemove(ctx, image.ID, client.ImageRemoveOptions{Force: true}); err != nil && !errdefs.IsNotFound(err) {
				t.Error(err)
			}
		}
	})
	return tag
}

// Replace moves a name that Push gave to a new build.
func (r *Registry) Replace(t testing.TB, tag string, image Image) {
	t.Helper()
	parsed, err := name.NewTag(tag)
	must.Succeed(t, err)
	must.Succeed(t, remote.Write(parsed, image.build(t, tag), remote.WithContext(t.Context()), remote.WithAuth(&authn.Basic{Username: "test", Password: r.password})))
}

// Containers lists the containers, running or not, made from the named image.
func Containers(t testing.TB, image string) []container.Summary {
	t.Helper()
	return containers(t.Context(), t, Require(t), image)
}

// NextThaw returns a channel that gets the time at which a paused container next runs.
func NextThaw(t testing.TB, id string) <-chan time.Time {
	t.Helper()
	events := Require(t).Events(t.Context(), client.EventsListOptions{
		Since: time.Now().Format(time.RFC3339Nano), Filters: client.Filters{}.Add("container", id).Add("event", "unpause"),
	})
	thawed := make(chan time.Time, 1)
	go func() {
		select {
		case e := <-events.Messages:
			thawed <- time.Unix(0, e.TimeNano)
		case <-t.Context().Done():
		}
	}()
	return thawed
}

func containers(ctx context.Context, t testing.TB, api *client.Client, image string) []container.Summary {
	t.Helper()
	list, err := api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", nameLabel+"="+image)})
	must.Succeed(t, err)
	return list.Items
}
