package config

import (
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode"
)

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		"", "name: n0\nbind: 127.0.0.2\njoin: [a, '[::1]:7']\nslots: 4\nmax_body: 1MiB", "slots: 0", "slot: 1", "timeout: 5",
		"task_types:\n  - {name: large, deadline: 235ms, weight: 1.5, late: reject}\n  - {name: small, weight: .nan}",
		"functions:\n  - {name: work, url: 'http://127.0.0.1:9000'}\n  - {name: up, command: [tr, a, b], mode: exec, env: {A: b}, sla: 1s}",
		"policy: local\npolicy_options: {a: 1}\nlabels: {zone: a}\nasync_callbacks: 10.0.0.0/8\nshare_decay: NaN",
	} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "node.yaml")
	read := func(t *testing.T, text string) (Node, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(nil, []string{"DUNLIN_CONFIG=" + path}, checkPolicy)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "_file") {
			return // It could name any file on this machine.
		}
		n, err := read(t, text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
				t.Fatalf("the error is not safe for a terminal: %q", err)
			}
			return
		}
		for _, address := range []string{n.Listen, n.Gossip, n.RPC} {
			if _, _, err := net.SplitHostPort(address); err != nil {
				t.Fatal(err)
			}
		}
		if n.Slots < 0 || n.Queue < -1 || n.Timeout <= 0 || n.MaxConnections < 1 || len(n.TaskTypes) < 1 || len(n.TaskTypes) > MaxTaskTypes {
			t.Fatalf("out of range: %+v", n)
		}
		names := map[string]bool{}
		for _, function := range n.Functions {
			if names[function.Name] || !ValidFunctionName(function.Name) || function.Timeout <= 0 {
				t.Fatalf("an unusable function: %+v", function)
			}
			names[function.Name] = true
		}
		// A NaN anywhere would differ from itself.
		if again, err := read(t, text); !reflect.DeepEqual(again, n) {
			t.Fatalf("read twice, it is %+v and then %+v, %v", n, again, err)
		}
	})
}

func FuzzReadToken(f *testing.F) {
	for _, seed := range []string{"", "token\n", "\ufeff token \r\n", "two\nlines", "\xff\xfet\x00"} {
		f.Add([]byte(seed))
	}
	path := filepath.Join(f.TempDir(), "token")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		token, err := ReadToken(path)
		if err == nil && (token == "" || token != strings.TrimSpace(token) || strings.ContainsFunc(token, unicode.IsControl)) {
			t.Fatalf("%q could not be sent in a header", token)
		}
	})
}
