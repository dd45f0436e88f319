package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// against runs a command line against a stand-in for a node, and returns all that
// a terminal would show.
func against(t *testing.T, node http.HandlerFunc, stdin string, args ...string) string {
	t.Setenv("DUNLIN_ADMIN_TOKEN", "token")
	server := httptest.NewServer(node)
	defer server.Close()
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(append(args, "--node", server.URL))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&out)
	if err := root.ExecuteContext(t.Context()); err != nil {
		out.WriteString(err.Error())
	}
	return out.String()
}

func TestTextFromElsewhereCannotSteerTheTerminal(t *testing.T) {
	const text = "a\x1b[2J\rb"
	app := adminapi.App{Name: text, Status: "running", Functions: []adminapi.Function{{
		Name: text, Pending: []adminapi.Pending{{Reason: text}},
		Instances: []adminapi.Instance{{Node: text, Current: true, State: "failed", Failure: text, Stderr: []string{text}}},
	}}}
	for line, answer := range map[string]any{
		"apps":        []adminapi.App{app},
		"apps a":      app,
		"resume a":    app,
		"nodes":       []adminapi.Node{{Name: text, Gaps: []string{text}}, {Error: text}},
		"logs a":      adminapi.LogLine{Text: text},
		"events":      []adminapi.Event{{Message: text}},
		"secret list": []adminapi.Secret{{Name: text}},
		"migrate f":   adminapi.Migration{To: text},
	} {
		out := against(t, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(answer) }, "", strings.Fields(line)...)
		if !strings.Contains(out, "a?[2J?b") || strings.ContainsAny(out, "\x1b\r") {
			t.Errorf("%s printed %q", line, out)
		}
	}
}

func TestASecretIsSentByteForByteAndNeverAsAnArgument(t *testing.T) {
	const value = " \xff\x00\r\n"
	var got []string
	node := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got = append(got, string(body))
		_, _ = io.WriteString(w, "{}")
	}
	out := against(t, node, value, "secret", "set", "key") + against(t, node, "", "secret", "set", "key", "hunter2")
	if len(got) != 1 || got[0] != value || strings.Contains(out, "hunter2") || !strings.Contains(out, "--from-file") {
		t.Errorf("sent %q, printed %q", got, out)
	}
}

func TestReplicasAreANumberOrARange(t *testing.T) {
	for text, want := range map[string][2]int{
		"0": {0, 1}, "3": {3, 3}, "0..4": {0, 4}, "2..2": {2, 2},
		"": {}, "-1": {}, "0..0": {}, "3..1": {}, "1..": {}, "..2": {}, "1-4": {}, "1025": {},
	} {
		if low, high, err := parseReplicas(text); [2]int{low, high} != want || (err != nil) != (want[1] == 0) {
			t.Errorf("%q: got %d..%d, %v", text, low, high, err)
		}
	}
}
