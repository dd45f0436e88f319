//go:build linux

// Package isolation_test deploys two apps, and has one try to reach the other and the
// node, in each way that a node can be run. The test's binary plays every part: given
// a command it is dunlin, and given "neighbour" an app.
package isolation_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/cli"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const (
	plainUser = 61234
	memory    = 400 << 20
)

type object = map[string]any

// binary is this one, where every user can reach it.
var binary string

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 2 && os.Args[1] == "neighbour":
		playNeighbour(os.Args[2])
		return
	case len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-test."):
		os.Exit(cli.Main())
	}
	if binary = must.Get(os.Executable()); !inGuest() {
		dir := must.Get(os.MkdirTemp("", "dunlin-isolation-"))
		defer os.RemoveAll(dir)
		program := must.Get(os.ReadFile(binary))
		binary = filepath.Join(dir, "dunlin")
		must.Get(0, os.WriteFile(binary, program, 0o755))
		must.Get(0, os.Chmod(binary, 0o755))
		must.Get(0, os.Chmod(dir, 0o755))
	}
	m.Run()
}

// site is a running node.
type site struct {
	*testing.T
	address, key, config, data string
	// dir is that of its configured function, if it has one.
	dir string
	pid int
}

// start runs a node from a folder of its user's, with default settings but for those given.
func start(t *testing.T, uid int, attr *syscall.SysProcAttr, more object) site {
	must.HaveTime(t)
	home := must.Get(os.MkdirTemp("", "dunlin-site-")) //nolint:usetesting // That one lies in a private folder.
	t.Cleanup(func() { must.Succeed(t, os.RemoveAll(home)) })
	free := func() string { return must.Get(localcluster.FreeAddress()) }
	s := site{T: t, address: free(), key: home + "/.config/dunlin/cluster.key", config: home + "/node.yaml", data: home + "/data", dir: home + "/work"}
	settings := object{
		"listen": s.address, "gossip": free(), "rpc": free(), "ui": "127.0.0.1:0", "data_dir": s.data, "docker": "off", "memory": "4GiB", "timeout": "5m",
		"functions": []object{{"name": "configured", "mode": "exec", "dir": s.dir, "command": []string{"/bin/sh", "-c", "echo kept >note"}}},
	}
	maps.Copy(settings, more)
	must.Succeed(t, os.WriteFile(s.config, must.Get(json.Marshal(settings)), 0o644))
	must.Succeed(t, os.Mkdir(s.dir, 0o777))
	must.Succeed(t, os.Chmod(s.dir, 0o777))
	must.Succeed(t, os.Chmod(home, 0o755))
	if uid != os.Geteuid() {
		must.Succeed(t, os.Chown(home, uid, uid))
		attr.Credential = cmp.Or(attr.Credential, new(syscall.Credential))
		attr.Credential.Uid, attr.Credential.Gid = uint32(uid), uint32(uid)
	}
	var log bytes.Buffer
	node := exec.Command(binary, "node", "--config", s.config)
	node.Dir, node.Env, node.Stderr, node.SysProcAttr = home, []string{"HOME=" + home, "PATH=/usr/bin:/bin"}, &log, attr
	if err := node.Start(); err != nil && attr.Cloneflags != 0 {
		dockertest.Unavailable(t, "this test needs user namespaces: "+err.Error())
	} else {
		must.Succeed(t, err)
	}
	t.Cleanup(func() {
		_ = node.Process.Signal(syscall.SIGTERM)
		if _ = node.Wait(); t.Failed() || strings.Contains(log.String(), "DATA RACE") {
			t.Errorf("the node's log:\n%s", &log)
		}
	})
	s.pid = node.Process.Pid
	s.await()
	return s
}

func (s site) await() {
	must.Eventually(s, "the node is ready", func() bool { return gets("http://" + s.address + "/readyz") })
}

func (s site) try(input string, args ...string) (string, error) {
	cmd := exec.Command(binary, args...)
	cmd.Env, cmd.Stdin = []string{"DUNLIN_NODE=" + s.address, "DUNLIN_CLUSTER_KEY_FILE=" + s.key, "GORACE=atexit_sleep_ms=0"}, strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (s site) run(input string, args ...string) string {
	s.Helper()
	out, err := s.try(input, args...)
	if err != nil {
		s.Fatalf("dunlin %q: %v\n%s", args, err, out)
	}
	return out
}

func (s site) call(path string, body []byte) []byte {
	s.Helper()
	reply, err := http.Post("http://"+s.address+"/function/"+path, "application/json", bytes.NewReader(body))
	must.Succeed(s, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		s.Fatalf("%s answered %d: %s (%v)", path, reply.StatusCode, text, err)
	}
	return text
}

// app writes one whose functions play these roles, and returns its folder.
func (s site) app(name string, roles map[string]string, more object) string {
	dir := s.TempDir()
	var functions []object
	for function, role := range roles {
		f := object{"name": function, "command": []string{binary, "neighbour", role}, "files": ".", "memory": fmt.Sprint(memory>>20, "MiB"), "start_timeout": "5m"}
		if maps.Copy(f, more); role != "server" {
			f["mode"] = "exec"
			delete(f, "start_timeout")
		}
		functions = append(functions, f)
	}
	must.Succeed(s, os.WriteFile(dir+"/code", []byte(name), 0o644))
	must.Succeed(s, os.WriteFile(dir+"/app.yaml", must.Get(json.Marshal(object{"app": name, "functions": functions})), 0o644))
	return dir
}

func (s site) describe() (node adminapi.Node) {
	var nodes []adminapi.Node
	must.Succeed(s, json.Unmarshal([]byte(s.run("", "nodes", "--json")), &nodes))
	return nodes[0]
}

// deploy starts both apps, and returns what the second is to try.
func (s site) deploy() errand {
	e := errand{Mark: rand.Text(), Patience: 200 * time.Millisecond, Space: memory/2 + 1<<20}
	e.Hosts = loopbacks()
	// Docker's bridges come and go with other tests.
	if first, err := net.InterfaceByIndex(2); err == nil && first.Flags&net.FlagRunning != 0 {
		for _, address := range must.Get(first.Addrs()) {
			if ip := address.(*net.IPNet).IP.To4(); ip != nil {
				e.Hosts = append(e.Hosts, ip.String())
			}
		}
	}
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.Cleanup(service.Close)
	s.run("hush", "secret", "set", "word")
	s.run("hush", "secret", "set", "other")
	s.run("", "deploy", s.app("first", map[string]string{"first": "server"}, object{"secrets": []string{"word"}, "env": object{"MARK": e.Mark}}))
	s.run("", "deploy", s.app("second", map[string]string{"server": "server", "once": "once", "spawn": "spawn"},
		object{"secrets": []string{"other"}, "env": object{"GORACE": "atexit_sleep_ms=0"}}))
	must.Succeed(s, json.Unmarshal(s.call("first/where", nil), &e.whereabouts))
	e.Service, e.PIDs = service.URL, map[string]int{"the first app": marked(e.Mark)[0], "the node": s.pid}
	for what, path := range e.Files {
		if text, err := os.ReadFile(fmt.Sprint("/proc/", e.PIDs["the first app"], "/root", path)); len(text) == 0 {
			s.Errorf("the first app lacks its %s: %v", what, err)
		}
	}
	e.Files["key"], e.Files["settings"], e.Files["data"] = s.key, s.config, s.data+"/catalogue.db"
	if s.dir != "" {
		s.call("configured", nil)
		e.Files["a configured function's dir"] = s.dir + "/note"
		if note, err := os.ReadFile(s.dir + "/note"); string(note) != "kept\n" {
			s.Errorf("the configured function did not write in its dir: %v", err)
		}
	}
	return e
}

// reports has the second app run the errand as a server, for a call and as a job's task.
func (s site) reports(e errand) map[string]map[string]bool {
	text, dir := must.Get(json.Marshal(e)), s.TempDir()
	must.Succeed(s, os.WriteFile(dir+"/errand", text, 0o644))
	s.run("", "job", "run", "once", dir+"/errand", "--output", dir+"/out", "--memory", fmt.Sprint(memory>>20, "MiB"))
	outputs := must.Get(filepath.Glob(dir + "/out/*"))
	reports := map[string]map[string]bool{}
	for as, reply := range map[string][]byte{"a server": s.call("server", text), "a call": s.call("once", text), "a task": must.Get(os.ReadFile(outputs[0]))} {
		var could map[string]bool
		if err := json.Unmarshal(reply, &could); err != nil || len(could) < 20 {
			s.Fatalf("%s reports %s (%v)", as, reply, err)
		}
		reports[as] = could
	}
	return reports
}

// keepsAppsApart is the whole check. It returns the errand, and leaves the apps running.
func (s site) keepsAppsApart() errand {
	node := s.describe()
	if node.Isolation == "none" {
		dockertest.Unavailable(s, fmt.Sprint("this machine has no isolation: ", node.Gaps))
	}
	s.Log("isolation:", node.Isolation)
	e := s.deploy()
	for as, could := range s.reports(e) {
		for what, done := range could {
			if done != strings.HasPrefix(what, "own ") {
				s.Errorf("as %s, %q is %t", as, what, done)
			}
		}
	}
	// Whatever comes from the network comes to one of these addresses.
	for _, host := range e.Hosts {
		if connects("tcp", net.JoinHostPort(host, e.Port), e.Patience) || connects("tcp", net.JoinHostPort(host, e.Extra), e.Patience) {
			s.Errorf("the first app takes connections at %s", host)
		}
	}
	for _, what := range []string{"home", "/tmp", "/dev/shm"} {
		if _, err := os.Stat(e.Files[what]); err == nil {
			s.Errorf("what the first app wrote in %s is on the machine", what)
		}
	}
	if info := must.Get(os.Stat(s.data)); info.Mode()&0o077 != 0 {
		s.Errorf("other users can enter the data directory, which has the apps' files: %v", info.Mode())
	}
	// So many threads are too much for an emulator, and for the race detector.
	if !inGuest() && !underRace() && !strings.Contains(fmt.Sprint(node.Gaps), "number of processes") {
		// The sandbox's first process may be refused a thread too, and take the call with it.
		out, _ := s.try("", "invoke", "spawn")
		if count, err := strconv.Atoi(strings.TrimSpace(out)); (err != nil || count > 4096) && !strings.Contains(out, "killed") {
			s.Errorf("the number of threads that it could start is %s", out)
		}
		s.call("once", must.Get(json.Marshal(e)))
	}
	return e
}

// someUser is one that is not root.
func someUser() int {
	if os.Geteuid() == 0 {
		return plainUser
	}
	return os.Geteuid()
}

func TestRootNode(t *testing.T) {
	if os.Geteuid() != 0 {
		dockertest.Unavailable(t, "this test needs root")
	}
	t.Parallel()
	start(t, 0, new(syscall.SysProcAttr), nil).keepsAppsApart()
}

func TestPlainUsersNode(t *testing.T) {
	t.Parallel()
	s := start(t, someUser(), new(syscall.SysProcAttr), nil)
	e := s.keepsAppsApart()
	must.Succeed(t, syscall.Kill(s.pid, syscall.SIGKILL))
	must.Eventually(t, "the apps end with their node", func() bool { return len(marked(e.Mark)) == 0 })
}

// This also shows that the second app's attempts are sound.
func TestWithIsolationOffEverythingIsOpen(t *testing.T) {
	t.Parallel()
	s := start(t, someUser(), new(syscall.SysProcAttr), object{"isolation": "off"})
	if got := s.describe().Isolation; got != "off" {
		t.Errorf("isolation is %q", got)
	}
	e := s.deploy()
	defer os.Remove(e.Files["/tmp"])
	defer os.Remove(e.Files["/dev/shm"])
	e.Patience, e.Space = time.Minute, 0
	for as, could := range s.reports(e) {
		for what, done := range could {
			if !done {
				t.Errorf("as %s, %q is false", as, what)
			}
		}
	}
}

func TestMachineWithoutMeansTakesNoDeployedCommand(t *testing.T) {
	t.Parallel()
	// A process whose group has no name in its user namespace can make no other.
	uid := os.Geteuid()
	s := start(t, uid, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{ContainerID: plainUser, HostID: uid, Size: 1}}}, object{"cgroups": "off"})
	if refusal, err := s.try("", "deploy", s.app("first", map[string]string{"first": "server"}, nil)); err == nil || !strings.Contains(refusal, "isolation: off") {
		t.Errorf("the deploy said: %s", refusal)
	}
	if node := s.describe(); node.Isolation != "none" || len(node.Instances) > 0 || !strings.Contains(fmt.Sprint(node.Gaps), "allow user namespaces") {
		t.Errorf("the node is described as %+v", node)
	}
	s.call("configured", nil)
}
