// Package dockertest gives tests images built from scratch and a loopback registry,
// so that they need no network. Each helper removes what it made when the test ends.
//
// An image holds a static server that runs as user 1000 and serves on $PORT. It is
// the counter sample, with these routes besides:
//
//	/env?name=N        the value of a variable
//	/file?path=P       a file's content; variables in P are expanded
//	/via/NAME/PATH     calls that function and relays the reply; ?alone passes no context on
//	/log?text=T        prints T
//	/crash             prints "last words" to stderr and exits with status 3
//	/allocate?bytes=N  touches N bytes of memory
//	/sicken            makes the HEALTHCHECK fail from now on
//
// It prints "starting", and waits for $DELAY before it listens. If $FAIL is set, it
// prints that to stderr and exits instead.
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
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

const patience = time.Minute

// Unavailable skips the test for lack of something, or fails it if
// DUNLIN_TEST_REQUIRE_ALL is 1.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("DUNLIN_TEST_REQUIRE_ALL") == "1" {
		t.Fatalf("%s, and DUNLIN_TEST_REQUIRE_ALL is set", reason)
	}
	t.Skip(reason)
}

// Require returns a client of the machine's Docker, or calls Unavailable.
func Require(t testing.TB) *client.Client {
	t.Helper()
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

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var buildServer = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "dockertest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "server")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", file, "github.com/dunlin-faas/dunlin/internal/dockertest/server")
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
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	headerErr := w.WriteHeader(&tar.Header{Name: "server", Mode: 0o755, Size: int64(len(program))})
	_, writeErr := w.Write(program)
	if err := errors.Join(headerErr, writeErr, w.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil })
})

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
}

func (i Image) build(t testing.TB) v1.Image {
	t.Helper()
	layer, err := serverLayer()
	check(t, err)
	config := v1.Config{
		Entrypoint: []string{"/server"}, User: "1000:1000", Env: i.Env,
		// An ID of its own lets each test remove its image.
		Labels: map[string]string{"dunlin.test": rand.Text()},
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
	check(t, err)
	image, err = mutate.AppendLayers(image, layer)
	check(t, err)
	return image
}

// Registry is an image registry on loopback, which Docker uses without TLS.
type Registry struct {
	// Host is its address, the first part of its images' names.
	Host string
}

// NewRegistry starts an empty registry.
func NewRegistry(t testing.TB) *Registry {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return &Registry{Host: server.Listener.Addr().String()}
}

// Push puts an image in the registry, but not in Docker, and returns its name. When
// the test ends, Docker's copy is removed with every container made from it.
func (r *Registry) Push(t testing.TB, image Image) string {
	t.Helper()
	api := Require(t)
	tag, err := name.NewTag(r.Host + "/test-" + strings.ToLower(rand.Text()[:10]) + ":1")
	check(t, err)
	check(t, remote.Write(tag, image.build(t), remote.WithContext(t.Context())))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
		defer cancel()
		for _, c := range containers(ctx, t, api, tag.String()) {
			if _, err := api.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{Force: true}); err != nil && !errdefs.IsNotFound(err) {
				t.Error(err)
			}
		}
		if _, err := api.ImageRemove(ctx, tag.String(), client.ImageRemoveOptions{}); err != nil && !errdefs.IsNotFound(err) {
			t.Error(err)
		}
	})
	return tag.String()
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
	list, err := api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", "dunlin.test")})
	check(t, err)
	var found []container.Summary
	for _, c := range list.Items {
		if c.Image == image {
			found = append(found, c)
		}
	}
	return found
}
