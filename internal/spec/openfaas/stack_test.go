package openfaas

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

func lookup(name string) (string, bool) {
	value, ok := map[string]string{"TAG": "v2", "EMPTY": ""}[name]
	return value, ok
}

func TestAStackBecomesAppsAndNamesWhatItCannotHonour(t *testing.T) {
	text, err := os.ReadFile("testdata/stack.yml")
	if err != nil {
		t.Fatal(err)
	}
	stack, err := ParseStack("stack.yml", string(text)+"    environments: {a: b}\n", lookup)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "apps", []string{stack.Apps[0].Name, stack.Apps[1].Name}, []string{"resize", "digest__staging"})
	f := stack.Apps[0].Functions[0]
	same(t, "resize", []any{f.Image, f.Env["quality"], f.Secrets, f.Constraints, f.Replicas, f.Memory, f.Cores.Max, f.ReadOnly}, []any{
		"ghcr.io/example/resize:0.3.1", "080", []string{"api-key"}, map[string]string{"zone": "edge"},
		manifest.Replicas{Min: 2, Max: 3}, int64(128 << 20), 0.5, true,
	})
	same(t, "digest", stack.Apps[1].Functions[0].Env, map[string]string{"fprocess": "sha512sum"})
	var named []string
	for _, line := range stack.Unhonoured {
		named = append(named, strings.Join(strings.Fields(line)[:2], " "))
	}
	same(t, "unhonoured", named, []string{
		"stack.yml:4: provider.gateway:", "stack.yml:7: functions.resize.lang:", "stack.yml:8: functions.resize.handler:",
		"stack.yml:26: functions.resize.requests.cpu:", "stack.yml:21: functions.resize.annotations.topic:",
		"stack.yml:33: functions.digest.environments:",
	})
}

func TestEnvironmentFileIsFoundAsFaasCLIFindsIt(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", fstest.MapFS{
		"env.yml":     {Data: []byte("environment: {a: working}")},
		"sub/env.yml": {Data: []byte("environment: {a: beside}")},
		"sub/own.yml": {Data: []byte("environment: {b: beside}")},
	}); err != nil {
		t.Fatal(err)
	}
	stack, err := ParseStack("sub/stack.yml", "functions: {f: {image: f, environment_file: [env.yml, own.yml]}}", lookup)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "variables", stack.Apps[0].Functions[0].Env, map[string]string{"a": "working", "b": "beside"})
}

func TestVariablesComeFromFilesAndTheEnvironment(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "env.yml"), []byte("environment:\n  a: file\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	stack, err := ParseStack(filepath.Join(dir, "stack.yml"), `# ${NOT/expanded}
functions:
  f:
    image: f
    environment_file: [env.yml]
    environment: {a: own, b: "${TAG}", c: "${EMPTY:-x}", d: "${EMPTY-x}", e: "$${TAG} $TAG", f: "${UNSET}",
      g: "${EMPTY=x}", h: 'a\\b\/c\d'}
`, lookup)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "variables", stack.Apps[0].Functions[0].Env, map[string]string{"a": "file", "b": "v2", "c": "x", "d": "", "e": "${TAG} $TAG", "f": "", "g": "x", "h": `a\b/c\d`})
	if len(stack.Unhonoured) != 1 || !strings.Contains(stack.Unhonoured[0], ":6: ${UNSET}") {
		t.Errorf("the unset variable is not named: %q", stack.Unhonoured)
	}
}

func TestAMistakeInAStackHasItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"provider:\n  name: aws\n":                                       "s.yml:2: provider.name",
		"provider:\n  name: openfaas\n":                                  "at least one function",
		"provider:\n\tname: openfaas\n":                                  "s.yml:2: the line is indented with a tab",
		"functions:\n  f:\n    lang: go\n":                               "s.yml:2: functions.f: a function needs an image",
		"functions:\n  f:\n    image: f:${TAG/a/b}\n":                    `s.yml:3: "${TAG/a/b}"`,
		"functions:\n  f:\n    image: f\n    limits:\n      cpu: half\n": "s.yml:5: functions.f.limits.cpu",
		"functions:\n  f:\n    environment_file: [none.yml]\n":           "s.yml:3: functions.f.environment_file[0]",
		"functions:\n  f__a: {image: f}\n  f: {image: f, namespace: a}":  "s.yml:3: functions.f: another function",
	} {
		if _, err := ParseStack("s.yml", text, lookup); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAManifestIsNoStack(t *testing.T) {
	for _, text := range []string{"", "app: a\nfunctions: {f: {}}", "functions:\n- command: [sh, -c, 'echo ${1%.*}']", "app: [\n"} {
		if _, err := ParseStack("app.yaml", text, lookup); !errors.Is(err, ErrNotStack) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
