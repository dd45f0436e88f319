//go:build linux

package isolation_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestContainers(t *testing.T) {
	api := dockertest.Require(t)
	socket, err := os.Stat("/var/run/docker.sock")
	if os.Geteuid() != 0 || err != nil {
		dockertest.Unavailable(t, "this test needs root, and Docker's usual socket")
	}
	t.Parallel()
	for name, uid := range map[string]int{"root": 0, "a user in Docker's group": plainUser} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			registry := dockertest.NewRegistry(t)
			images := map[string]string{"first": registry.Push(t, dockertest.Image{}), "second": registry.Push(t, dockertest.Image{})}
			groups := &syscall.Credential{Groups: []uint32{socket.Sys().(*syscall.Stat_t).Gid}}
			s := start(t, uid, &syscall.SysProcAttr{Credential: groups}, object{"docker": "auto", "functions": []object{
				{"name": "command", "mode": "exec", "command": []string{"/bin/sh", "-c", "test -S /var/run/docker.sock || echo hidden"}},
				{"name": "dial", "mode": "exec", "command": []string{binary, "neighbour", "dial"}},
			}})
			for app, image := range images {
				path := t.TempDir() + "/app.yaml"
				must.Succeed(t, os.WriteFile(path, must.Get(json.Marshal(object{"app": app, "functions": []object{{"name": app, "image": image}}})), 0o644))
				s.run("", "deploy", path)
			}
			first := must.Get(api.ContainerInspect(t.Context(), dockertest.Containers(t, images["first"])[0].ID, client.ContainerInspectOptions{})).Container
			address := net.JoinHostPort(first.NetworkSettings.Networks["dunlin"].IPAddress.String(), "8080")
			dials := func(from, patience string) string {
				return string(s.call(from+"/dial?within="+patience+"&to="+url.QueryEscape(address), nil))
			}
			if own, other := dials("first", "1m"), dials("second", "300ms"); own != "true" || other != "false" {
				t.Errorf("a container connects to itself: %s; to another: %s", own, other)
			}
			s.call("second/via/first", nil)
			if got := string(s.call("command", nil)); got != "hidden\n" {
				t.Errorf("a command can see Docker's socket")
			}
			if got := string(s.call("dial", []byte(address))); got != "false false false" {
				t.Errorf("a command connects to a container: %s", got)
			}
			if len(first.HostConfig.PortBindings) > 0 {
				t.Error("its port is published, which before Docker 28 opens it to the local network")
			}
			mounts := string(s.call("first/file?path=/proc/mounts", nil))
			if limit := first.HostConfig.PidsLimit; limit == nil || *limit != 4096 || !strings.Contains(mounts, "tmpfs /tmp tmpfs rw,nosuid,nodev,relatime,size=32768k") {
				t.Errorf("its processes or /tmp have no bound: %v\n%s", limit, mounts)
			}
			patience := time.Minute
			if uid == 0 {
				patience = 300 * time.Millisecond
			}
			// Only root can shut out the machine's other programs, and any other node says so.
			open := connects("tcp", address, patience)
			if admitted := strings.Contains(fmt.Sprint(s.describe().Gaps), "container's port"); open != (uid != 0) || admitted != open {
				t.Errorf("its port is open to the machine: %t; the node says so: %t", open, admitted)
			}
		})
	}
}
