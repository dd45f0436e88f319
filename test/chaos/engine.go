//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/storage/archive"
)

const image = "chaos-function"

// engine is a Docker Engine inside one host's namespace. The machine's own would
// publish its ports where the host cannot reach them.
type engine struct {
	*localcluster.Process
	socket string
	api    adminapi.Client
}

// startEngine runs the Engine with its containers under the named cgroup, and
// gives it the folder as an image.
func (h *host) startEngine(ctx context.Context, cgroup, folder string) error {
	root := "/run/" + h.Name + ".docker"
	e := &engine{socket: root + "/api.sock"}
	e.api = adminapi.Client{URL: "http://docker", HTTP: &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", e.socket)
		},
	}}}
	settings := filepath.Join(root, "daemon.json")
	var layer bytes.Buffer
	_, err := archive.Pack(&layer, folder)
	if err := errors.Join(err, os.Mkdir(root, 0o755), os.WriteFile(settings, []byte("{}"), 0o600)); err != nil {
		return err
	}
	e.Process, err = h.spawn(h.Name+"-docker", nil, "dockerd", "--config-file", settings, "--host", "unix://"+e.socket,
		"--data-root", root+"/data", "--exec-root", root+"/exec", "--pidfile", root+"/pid", "--storage-driver", "vfs",
		"--exec-opt", "native.cgroupdriver=cgroupfs", "--cgroup-parent", cgroup, "--shutdown-timeout", "1",
		"--bip", "198.19.0.1/24", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false")
	if err != nil {
		return err
	}
	h.engine = e
	if err := await(ctx, patience, func() error { return e.api.Do(ctx, http.MethodGet, "/_ping", nil, nil) }); err != nil {
		return fmt.Errorf("the Docker Engine of %s did not start; -docker=false does without: %w: %s", h.Name, err, lastLine(e.Log()))
	}
	return e.api.Do(ctx, http.MethodPost, "/images/create?fromSrc=-&repo="+image, layer.Bytes(), new([]byte))
}

// containers counts those that have stopped too.
func (e *engine) containers(ctx context.Context) (int, error) {
	if e == nil {
		return 0, nil
	}
	var list []struct{}
	err := e.api.Do(ctx, http.MethodGet, "/containers/json?all=true", nil, &list)
	return len(list), err
}

// stop ends the containers too.
func (e *engine) stop() {
	if e != nil {
		e.Stop(30 * time.Second)
	}
}
