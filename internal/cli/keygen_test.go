package cli

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeygenAndTokenPrintJSON(t *testing.T) {
	t.Setenv("DUNLIN_ADMIN_TOKEN", "")
	run := func(args ...string) string {
		t.Helper()
		var out bytes.Buffer
		root := newRootCommand()
		root.SetArgs(args)
		root.SetOut(&out)
		if err := root.ExecuteContext(t.Context()); err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(out.String())
	}
	object := func(args ...string) (fields map[string]string) {
		t.Helper()
		if err := json.Unmarshal([]byte(run(append(args, "--json")...)), &fields); err != nil {
			t.Fatal(err)
		}
		return fields
	}
	if printed := object("keygen"); printed["key"] == "" || printed["fingerprint"] == "" {
		t.Errorf("keygen printed %v", printed)
	}
	path := filepath.Join(t.TempDir(), "cluster.key")
	if printed := object("keygen", path); printed["key"] != "" || printed["fingerprint"] == "" {
		t.Errorf("keygen to a file printed %v", printed)
	}
	if got, want := object("token", "--cluster-key-file", path)["token"], run("token", "--cluster-key-file", path); got != want || got == "" {
		t.Errorf("the token is %q as JSON and %q as text", got, want)
	}
}
