package manifest

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// survivesStoring checks that what was accepted is accepted by every other node,
// and means the same there.
func survivesStoring(t *testing.T, app App) {
	stored, err := json.Marshal(app)
	if err != nil {
		t.Fatal(err)
	}
	again, err := ParseJSON(stored)
	if err != nil {
		t.Fatalf("%s is then refused: %v", stored, err)
	}
	if restored, _ := json.Marshal(again); !bytes.Equal(restored, stored) {
		t.Fatalf("%s comes back as %s", stored, restored)
	}
	for i, f := range app.Functions {
		if f.InstanceHash() != again.Functions[i].InstanceHash() {
			t.Fatalf("storing %s would replace its instances", stored)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, function := range []string{
		"{name: f, command: [cat], mode: exec, env: {A: b}, secrets: [s], replicas: {min: 0, max: 4}, memory: 128MiB, sla: 200ms}",
		"{name: f, image: 'x:1', port: 80, stateful: true, labels: {a: b}, constraints: {zone: a}, arch: [arm64], cores: 0.5}",
		"{name: f, url: 'http://localhost:9/a', timeout: 1m, idempotent: yes}", "{name: f, command: [./run], files: .}",
		"{name: f, image: x, gpu: {memory: 1GiB}, cores: {min: 0.1, max: 2}}", "{name: f, command: [a], mode: exec, elastic: {floor: 2MiB}}",
		"&f {name: f, image: x}, *f", "{name: f, image: x, cores: .nan}",
	} {
		f.Add([]byte("app: a\nfunctions: [" + function + "]"))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		app, err := Parse("app.yaml", data, dir)
		if err != nil && !strings.HasPrefix(err.Error(), "app.yaml:") {
			t.Fatalf("the error has no position: %v", err)
		}
		// Files get their hashes only when they are packed.
		if err == nil && !slices.ContainsFunc(app.Functions, func(f Function) bool { return len(f.Sources) > 0 }) {
			survivesStoring(t, app)
		}
	})
}

func FuzzParseJSON(f *testing.F) {
	for _, function := range []string{
		`{"name":"f","command":["./run"],"files":{"any":"` + strings.Repeat("0", 64) + `"},"replicas":{"min":0},"sla":"200ms"}`,
		`{"name":"f","image":"x","memory":1e99}`, `{"name":"f","url":"http://localhost","annotations":{"a":"\u0000"}}`, `null`,
		`{"name":"f","image":"x","gpu":{"memory":1073741824},"cores":{"max":2},"env":{"A":""}}`,
	} {
		f.Add([]byte(`{"format":1,"app":"a","functions":[` + function + `]}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if app, err := ParseJSON(data); err == nil {
			survivesStoring(t, app)
		}
	})
}
