package workload

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// isPlayable checks what the simulator relies on, for the first calls.
func isPlayable(t *testing.T, w *Workload) {
	for _, n := range w.Nodes {
		if n.Slots < 0 || !(n.Speed > 0) {
			t.Fatalf("the node %+v cannot run anything", n)
		}
	}
	// The stream that Arrivals filters, since it may skip a dead node's calls for long.
	stream, last := w.arrivals(1), time.Duration(0)
	for range 200 {
		a, ok := stream.Next()
		if !ok {
			return
		}
		if a.At < last || a.At >= w.Duration || a.Work <= 0 || a.Deadline < 0 ||
			a.Node >= len(w.Nodes) || a.Type >= len(w.Types) || a.Function >= len(w.Functions) {
			t.Fatalf("the call %+v follows one at %v, in a workload of %v", a, last, w.Duration)
		}
		last = a.At
	}
}

func save(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func FuzzLoadScenario(f *testing.F) {
	for _, seed := range []string{
		sample, "", "null", "\ufeff{\r\n}", `{"version": 2}`, strings.Repeat("[", 20_000), strings.Replace(sample, "0.5,", "1e999,", 1),
		`{"duration_s":2592000,"task_types":[{"service_ms":0.001,"cv":100}],"nodes":[{"slots":1,"rates":[1e-300,1e6]}]}`,
	} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "s.json")
	f.Fuzz(func(t *testing.T, text string) {
		save(t, path, text)
		if s, err := LoadScenario(path); err == nil {
			isPlayable(t, s.Workload())
		} else if !strings.HasPrefix(err.Error(), path) {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}

func FuzzLoadAzure(f *testing.F) {
	var example [2]string
	for i, name := range []string{"invocations.csv", "durations.csv"} {
		text, err := os.ReadFile(filepath.Join("testdata/azure", name))
		if err != nil {
			f.Fatal(err)
		}
		example[i] = string(text)
	}
	for _, edit := range []*strings.Replacer{
		strings.NewReplacer(), strings.NewReplacer(",", ";"), strings.NewReplacer("\n", "\r"),
		strings.NewReplacer("200", "NaN"), strings.NewReplacer("200", "1e300"), strings.NewReplacer("00", "\""),
	} {
		f.Add(edit.Replace(example[0]), edit.Replace(example[1]))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, invocations, durations string) {
		save(t, filepath.Join(dir, "invocations.csv"), invocations)
		save(t, filepath.Join(dir, "durations.csv"), durations)
		if w, err := LoadAzure(dir, DefaultAzureOptions()); err == nil {
			isPlayable(t, w)
		} else if !strings.Contains(err.Error(), dir) {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}
