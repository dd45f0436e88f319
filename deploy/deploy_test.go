// Package deploy_test checks the files that install a node against the node's own
// rules. The monitoring files are checked in test/e2e, against running nodes.
package deploy_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	return string(text)
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must.Succeed(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// load reads settings as `dunlin node` would, and checks that the node is given
// time enough to drain.
func load(t *testing.T, grace string, environ []string, args ...string) config.Node {
	t.Helper()
	flags := pflag.NewFlagSet("node", pflag.ContinueOnError)
	config.AddFlags(flags)
	must.Succeed(t, flags.Parse(args))
	n, err := config.Load(flags, environ, nil)
	must.Succeed(t, err)
	if limit, _ := time.ParseDuration(grace); !n.DrainAuto || limit < time.Hour && grace != "infinity" {
		t.Errorf("a node with long calls is killed after %q", grace)
	}
	return n
}

func find(t *testing.T, path, pattern string) string {
	t.Helper()
	found := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(read(t, path))
	if found == nil {
		t.Fatalf("%s has no %s", path, pattern)
	}
	return found[1]
}

func imageEnvironment(t *testing.T) []string {
	return strings.Fields(find(t, "Dockerfile", `^ENV (.*)`))
}

func TestThePackagesSettings(t *testing.T) {
	grace := find(t, "package/dunlin.service", `^TimeoutStopSec=(.*)`)
	n := load(t, grace, nil, "--config", "package/node.yaml")
	if !strings.HasPrefix(n.Listen, "127.0.0.1:") || n.ClusterKeyFile != find(t, "package/postinstall.sh", `^key=(.*)`) ||
		n.FunctionUser != find(t, "package/postinstall.sh", `useradd .* (\S+)$`) {
		t.Errorf("the node listens on %s, with the key %s and the user %s", n.Listen, n.ClusterKeyFile, n.FunctionUser)
	}
	if reload := find(t, "package/dunlin.service", `^ExecReload=(.*)`); !strings.Contains(reload, "-HUP $MAINPID") {
		t.Errorf("a reload runs %s", reload)
	}
	examples := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(read(t, "package/node.yaml"), "$1")
	if n = load(t, grace, nil, "--config", write(t, "node.yaml", strings.Replace(examples, "eth0", "127.0.0.1", 1))); n.AccessLog == "" || len(n.Join) == 0 {
		t.Errorf("the examples were not read:\n%s", examples)
	}
}

func TestSystemdTakesTheUnit(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil && os.Getenv("DUNLIN_TEST_REQUIRE_ALL") != "1" {
		t.Skip("this needs systemd:", err)
	}
	// The program must exist. A misspelt key is only a warning, so any output about the unit counts.
	unit := strings.Replace(read(t, "package/dunlin.service"), "=/usr/bin/dunlin ", "=/bin/true ", 1)
	out, err := exec.Command("systemd-analyze", "verify", "--man=no", write(t, "dunlin.service", unit)).CombinedOutput()
	if err != nil || strings.Contains(string(out), "dunlin.service") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestComposeNodes(t *testing.T) {
	var file struct {
		Services map[string]struct {
			Command  []string
			Grace    string `yaml:"stop_grace_period"`
			Networks map[string]struct{ Aliases []string }
		}
	}
	must.Succeed(t, yaml.Unmarshal([]byte(strings.ReplaceAll(read(t, "compose.yaml"), "/etc/node.yaml", "compose-node.yaml")), &file))
	for name, functions := range map[string]int{"n1": 0, "n2": 1, "n3": 1} {
		s := file.Services[name]
		n := load(t, s.Grace, imageEnvironment(t), s.Command[1:]...)
		if n.Name != name || len(n.Functions) != functions || n.Join[0] != s.Networks["default"].Aliases[0]+":7946" || n.RPC != "0.0.0.0:7947" {
			t.Errorf("%s is %s on %s, joins %s and has %d functions", name, n.Name, n.RPC, n.Join, len(n.Functions))
		}
	}
}

func TestKubernetesNodesJoinTheHeadlessService(t *testing.T) {
	var settings, headless string
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, "kubernetes.yaml"))); ; {
		var object struct {
			Metadata struct{ Name string }
			Data     map[string]string
			Spec     struct {
				ClusterIP string `yaml:"clusterIP"`
				NotReady  bool   `yaml:"publishNotReadyAddresses"`
			}
		}
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			break
		}
		must.Succeed(t, err)
		if settings += object.Data["node.yaml"]; object.Spec.ClusterIP == "None" && object.Spec.NotReady {
			headless = object.Metadata.Name
		}
	}
	environ := append(imageEnvironment(t), find(t, "kubernetes.yaml", `name: (\w+),.*status\.podIP`)+"=192.0.2.1")
	n := load(t, find(t, "kubernetes.yaml", `terminationGracePeriodSeconds: (\d+)`)+"s", environ, "--config", write(t, "node.yaml", settings))
	if len(n.Join) != 1 || n.Join[0] != headless+":7946" || n.Advertise != "192.0.2.1" {
		t.Errorf("the node advertises %q and joins %s; the headless service is %q", n.Advertise, n.Join, headless)
	}
}

func TestDistRefusesBadInput(t *testing.T) {
	for _, test := range []struct{ version, target, want string }{
		{"v1.0.0", "linux-mips", "choose from: linux-amd64"},
		{"v1 -X", "linux-amd64", "use only letters"},
	} {
		cmd := exec.Command("./dist.sh", test.target)
		cmd.Env = append(os.Environ(), "VERSION="+test.version, "DIST="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), test.want) {
			t.Errorf("%v gives %v: %s", test, err, out)
		}
	}
}
