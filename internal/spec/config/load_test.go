package config

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func checkPolicy(policy string, options map[string]string) error {
	if policy != "learn" && policy != "local" {
		return fmt.Errorf("unknown policy %q", policy)
	}
	if _, ok := options["bad"]; ok {
		return fmt.Errorf("unknown option for %s", policy)
	}
	return nil
}

// load reads text as conf/node.yaml, next to a token file, from a fresh
// working directory. Words that start with "--" are flags, the rest variables.
func load(t *testing.T, text string, words ...string) (Node, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.Mkdir("conf", 0o700); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"conf/node.yaml": text, "conf/token": "\ufefffrom-file\r\n"} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	flags := pflag.NewFlagSet("node", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(words); err != nil {
		t.Fatal(err)
	}
	return Load(flags, append([]string{"DUNLIN_CONFIG=conf/node.yaml"}, flags.Args()...), checkPolicy)
}

func mustLoad(t *testing.T, text string, words ...string) Node {
	t.Helper()
	n, err := load(t, text, words...)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestNothingSetGivesTheDefaults(t *testing.T) {
	n := mustLoad(t, "slots:\ntask_types: []\nfunctions:\np2pfaas: false", "DUNLIN_QUEUE=", "DUNLIN_NODE=x")
	n.File = ""
	expect(t, n, Default())
	expect(t, []any{n.Listen, n.UI, n.Slots, n.Queue, n.MaxBody}, []any{"127.0.0.1:8080", "127.0.0.1:9080", 0, -1, int64(4 << 30)})
	expect(t, n.TaskTypes, []TaskType{{Name: "default", Weight: 1, Late: LateRun}})
}

func TestFlagsWinThenVariablesThenTheFile(t *testing.T) {
	n := mustLoad(t, "slots: 1\nqueue: 1\nmax_tries: 1\njoin: a\npolicy_options: {x: 1.10, y: 1}",
		"DUNLIN_SLOTS=2", "DUNLIN_QUEUE=2", "--slots=3", "--join=b,c:1", "--join=::1", "--policy-option=y=a=b")
	expect(t, []int{n.Slots, n.Queue, n.MaxTries}, []int{3, 2, 1})
	expect(t, n.Join, []string{"b:7946", "c:1", "[::1]:7946"})
	expect(t, n.PolicyOptions, map[string]string{"x": "1.10", "y": "a=b"})
}

func TestSettingsForDeployedFunctions(t *testing.T) {
	n := mustLoad(t, "memory: 2Gi\nlabels: {rack: 007, gpu: yes, zone: a, spare: }\ncgroups: false", "--label=zone=b=c", "DUNLIN_MAX_FILES=5M")
	expect(t, n.Labels, map[string]string{"rack": "007", "gpu": "yes", "zone": "b=c", "spare": ""})
	expect(t, []int64{n.Memory, n.MemoryReserve, n.MaxFiles, n.MaxSnapshot}, []int64{2 << 30, 0, 5e6, 256 << 20})
	expect(t, []string{n.Cgroups, n.Docker}, []string{Off, Auto})
	for text, want := range map[string]string{
		"OFF": Off, "/run/e.sock": "unix:///run/e.sock", "unix:///run/e.sock": "unix:///run/e.sock", "tcp://127.0.0.1:1/": "tcp://127.0.0.1:1",
	} {
		expect(t, mustLoad(t, "docker: "+text).Docker, want)
	}
}

func TestJoinForms(t *testing.T) {
	for _, text := range []string{"join: a, b:1", "join: [a, 'b:1', a]", "join:\n- a:7946\n-\n- b:1"} {
		expect(t, mustLoad(t, text).Join, []string{"a:7946", "b:1"})
	}
}

func TestFunctionsTypesAndPaths(t *testing.T) {
	n := mustLoad(t, `
cluster_key_file: cluster.key
task_types: [{name: large, deadline: 235ms}, {name: small, weight: 2.5, late: reject}]
functions:
  - {name: web, url: "HTTP://127.0.0.1:9000/base/", timeout: 1s, idempotent: yes}
  - {name: job, command: [./job, 007, ""], mode: exec, env: {A: 1.10, B: }, sla: 200ms}
  - {name: py, command: [python3], dir: app, ready_path: /ok}
`, "--timeout=5s", "--data-dir=data")
	cwd, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	conf := filepath.Join(cwd, "conf")
	expect(t, []string{n.DataDir, n.ClusterKeyFile}, []string{cwd + "/data", conf + "/cluster.key"})
	expect(t, n.TaskTypes, []TaskType{{"large", 235 * time.Millisecond, 1, LateRun}, {"small", 0, 2.5, LateReject}})
	const start, timeout = 30 * time.Second, 5 * time.Second
	expect(t, n.Functions, []Function{
		{Name: "web", URL: "http://127.0.0.1:9000/base", Mode: ModeHTTP, StartTimeout: start, Timeout: time.Second, Idempotent: true},
		{
			Name: "job", Command: []string{conf + "/job", "007", ""}, Mode: ModeExec, Env: map[string]string{"A": "1.10", "B": ""},
			Dir: conf, StartTimeout: start, SLA: 200 * time.Millisecond, Timeout: timeout,
		},
		{Name: "py", Command: []string{"python3"}, Mode: ModeHTTP, Dir: conf + "/app", ReadyPath: "/ok", StartTimeout: start, Timeout: timeout},
	})
}

func TestAddresses(t *testing.T) {
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	lo := interfaces[slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagLoopback != 0 })].Name
	for _, c := range []struct{ text, word, want string }{
		{"bind: '::1'", "", "[::1]:8080 [::1]:7946 [::1]:7947 [::1]:9080"},
		{"bind: 127.0.0.2\nlisten: 127.0.0.3:80\nrpc: 81", "", "127.0.0.3:80 127.0.0.2:7946 127.0.0.2:81 127.0.0.3:1080"},
		{"listen: 127.0.0.3:80\nui: 82", "--bind=" + lo, "127.0.0.1:80 127.0.0.1:7946 127.0.0.1:7947 127.0.0.1:82"},
		{"listen: :0\ngossip: 0\nrpc: 0", "", "0.0.0.0:0 127.0.0.1:0 127.0.0.1:0 0.0.0.0:0"},
		{"listen: 65000", "", "127.0.0.1:65000 127.0.0.1:7946 127.0.0.1:7947 127.0.0.1:0"},
	} {
		n := mustLoad(t, c.text, c.word)
		expect(t, strings.Join([]string{n.Listen, n.Gossip, n.RPC, n.UI}, " "), c.want)
	}
}

func TestAdminTokenComesFromTheStrongerSource(t *testing.T) {
	expect(t, mustLoad(t, "admin_token_file: token").AdminToken, "from-file")
	expect(t, mustLoad(t, "admin_token_file: gone", "DUNLIN_ADMIN_TOKEN=abc").AdminToken, "abc")
	expect(t, mustLoad(t, "admin_token: abc", "--admin-token-file=conf/token").AdminToken, "from-file")
}

func TestErrorsSayWhereAndWhy(t *testing.T) {
	const web = "functions:\n- name: f\n  url: http://a\n"
	for _, c := range []struct{ text, word, want string }{
		{"\nslot: 4", "", `conf/node.yaml:2: unknown key "slot"; did you mean "slots"?`},
		{"slots: 0", "", `conf/node.yaml:1: slots: "0" is not a whole number from 1`},
		{"", "DUNLIN_TIMEOUT=30", "DUNLIN_TIMEOUT: 30 has no unit"},
		{"", "--log-format=jsno", `--log-format: unknown value "jsno"; did you mean "json"?`},
		{"", "--config=gone.yaml", "--config: open gone.yaml"},
		{"p2pfaas: true", "--p2pfaas-learner-port=8080", "--p2pfaas-learner-port: port 8080 is also the port of listen"},
		{"", "--policy-option=x", "is not key=value"},
		{"policy: best\npolicy_options: {a: 1}", "", ":1: policy: unknown policy"},
		{"policy_options:\n  a: 1\n  bad: 2\n  c: 3", "", ":3: policy_options.bad: unknown option"},
		{"", "--policy-option=bad=1", `--policy-option "bad=1": unknown option`},
		{"shadow: best", "", ":1: shadow: unknown policy"},
		{"learner: 'unix:'", "", "path is missing"},
		{"join:\n- a\n- http://b:1", "", `:3: join[1]: give host:port without "http://"`},
		{"join: 10.0.0.256:1", "", "neither an IP address nor a host name"},
		{"listen: a:70000", "", "not a number from 0 to 65535"},
		{"listen: :7946", "", ":1: listen: port 7946 is also the port of gossip"},
		{"advertise: a:1", "", "without a port"},
		{"advertise: 0.0.0.0", "", "peers cannot dial"},
		{"bind: no-such-device", "", "nor a network interface"},
		{`name: "a\nb"`, "", "not a usable name"},
		{"max_header: 64", "", "out of range"},
		{"memory: 512", "", "out of range"},
		{"docker: 'unix://'", "", "not auto, off or an Engine's address"},
		{"labels:\n  a b: c", "", ":2: labels.a b: \"a b\" is not a usable label name"},
		{"", "--label=gpu", `--label: "gpu" is not key=value`},
		{"tls_cert_file: a", "", "also set tls_key_file"},
		{"admin_token: a\nadmin_token_file: token", "", ":2: admin_token_file: admin_token is set too"},
		{"admin_token_file: gone", "", ":1: admin_token_file: open "},
		{"task_types: [{name: 2}]", "", "would read as a type's number"},
		{"task_types: [{name: a, weight: NaN}]", "", "not a number above 0"},
		{"task_types:\n- name: a\n- name: a", "", `:3: task_types[1].name: "a" is already`},
		{"task_types:\n" + strings.Repeat("- name: a\n", 65), "", ":66: task_types[64]: more than 64"},
		{"functions:\n  name: f", "", "expected a list"},
		{"functions: [{name: f}]", "", `needs a "url"`},
		{"functions: [{name: a/b}]", "", "not a usable name"},
		{"functions: [{name: f, url: 'localhost:1'}]", "", "not an http or https URL"},
		{"functions: [{name: f, url: 'http://a/?q'}]", "", "no user, query or fragment"},
		{"functions: [{name: f, command: python app.py}]", "", "give a list"},
		{"functions: [{name: f, command: []}]", "", "name the program"},
		{"functions: [{name: f, command: [a], env: {PORT: 1}}]", "", "the node sets PORT"},
		{web + "  command: [a]", "", ":4: functions[0].command: \"f\" has both"},
		{web + "  env: {A: b}", "", ":4: functions[0].env: applies only"},
		{web + "  timout: 1s", "", `:4: functions[0]: unknown key "timout"; did you mean "timeout"?`},
		{web + "- {name: f, command: [a]}", "", `:4: functions[1]: "f" is already`},
	} {
		if _, err := load(t, c.text, c.word); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q %s:\n got %v\nwant %s", c.text, c.word, err, c.want)
		}
	}
}
