package workload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// editedTrace copies the test trace under the given names, with replacements.
func editedTrace(t *testing.T, invocations, durations string, replacements ...string) string {
	t.Helper()
	dir := t.TempDir()
	for from, to := range map[string]string{"invocations.csv": invocations, "durations.csv": durations} {
		text, err := os.ReadFile(filepath.Join("testdata/azure", from))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, to), []byte(strings.NewReplacer(replacements...).Replace(string(text))), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustLoadAzure(t *testing.T, path string, o AzureOptions) *Workload {
	t.Helper()
	w, err := LoadAzure(path, o)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestReplayKeepsCountsAndPercentiles(t *testing.T) {
	o := DefaultAzureOptions()
	o.Nodes = 5
	w := mustLoadAzure(t, "testdata/azure", o)
	var calls [3][4]int
	var search []float64
	var work, firstHalves, slots float64
	entries := make([]float64, o.Nodes)
	deadlines := []time.Duration{50 * time.Millisecond, 600 * time.Millisecond, 12 * time.Second}
	for _, a := range collect(t, w, 1) {
		calls[a.Function][a.At/time.Minute]++
		work += a.Work.Seconds()
		if a.Type != a.Function || a.Deadline != deadlines[a.Function] {
			t.Fatalf("wrong class or deadline: %+v", a)
		}
		if a.Function == 1 {
			search = append(search, a.Work.Seconds())
			entries[a.Node]++
			firstHalves += float64(1 - a.At%time.Minute/(30*time.Second))
		}
	}
	if calls != [3][4]int{{3000, 0, 6000, 3000}, {2400, 1200, 0, 2400}, {60, 90, 30, 60}} {
		t.Fatalf("calls by function and minute: %v", calls)
	}
	slices.Sort(search)
	for p, want := range map[int]float64{1: 0.08, 25: 0.15, 50: 0.2, 75: 0.26} {
		near(t, "percentile", search[p*len(search)/100], want, 0.08)
	}
	slices.Sort(entries)
	for i, want := range []float64{0, 0, 600, 1800, 3600} {
		near(t, "calls at a node", entries[i], want, 0.12)
	}
	for _, n := range w.Nodes {
		slots += float64(n.Slots)
	}
	near(t, "utilisation", work/w.Duration.Seconds()/slots, 0.8, 0.06)
	near(t, "calls in the first half of a minute", firstHalves, 3000, 0.05)
	if want := "left out for lack of durations: 1 of 4 functions, with 7 of 18247 calls"; !slices.Contains(w.Notes, want) {
		t.Errorf("notes: %q", w.Notes)
	}
}

func TestReplayTakesAWindowAndFixedSlots(t *testing.T) {
	o := DefaultAzureOptions()
	o.FirstMinute, o.Minutes, o.Nodes, o.Slots = 2, 1, 1, 7
	w := mustLoadAzure(t, "testdata/azure", o)
	if n := len(collect(t, w, 1)); n != 1290 || w.Duration != time.Minute || len(w.Functions) != 2 || w.Nodes[0].Slots != 7 {
		t.Errorf("%d calls in %+v", n, w)
	}
}

func TestTraceIsReadUnderOriginalNamesAndFromSpreadsheets(t *testing.T) {
	o := DefaultAzureOptions()
	want := collect(t, mustLoadAzure(t, "testdata/azure", o), 1)
	original := editedTrace(t, "invocations_per_function_md.anon.d03.csv", "function_durations_percentiles.anon.d03.csv")
	for _, path := range []string{
		original,
		filepath.Join(original, "invocations_per_function_md.anon.d03.csv"),
		editedTrace(t, "invocations.csv", "durations.csv", ",", ";", ".", ",", "\n", ";\r\n;;\r\n", "HashOwner", "\ufeffA \"title\r\n\r\nHashOwner", "HashApp", " hash app"),
	} {
		if !slices.Equal(collect(t, mustLoadAzure(t, path, o), 1), want) {
			t.Errorf("%s is read differently", path)
		}
	}
}

func TestTraceMistakesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"http,2400", "http,many", `invocations.csv: line 3: column "1" must be a plain number`},
		{"http,2400", `http,"2,400"`, "thousands"},
		{"http,2400", "http,2,400", "9 cells"},
		{"http,2400", "http,-1", "whole number"},
		{"http,2400", "http,1e12", "over 20000000 calls"},
		{"http,2400", `http,"1`, "line 3"},
		{"event,5,0,2,0", "event,5", "empty or missing"},
		{"1,2,3,4", "1,2,5,4", "no minute 3"},
		{"1,2,3,4", "a,b,c,d", "no columns named by minute"},
		{"HashFunction", "Name", "no header with a HashFunction column"},
		{"percentile_Average_75", "p75", "no percentile_Average_75 column"},
		{"260,700", "260,70", "durations.csv: line 4: percentile 99"},
	} {
		_, err := LoadAzure(editedTrace(t, "invocations.csv", "durations.csv", c[0], c[1]), DefaultAzureOptions())
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
	for want, change := range map[string]func(*AzureOptions){
		"minutes 1 to 4":    func(o *AzureOptions) { o.FirstMinute = 9 },
		"at most 4 minutes": func(o *AzureOptions) { o.Minutes = 5 },
		"0.8 is 80%":        func(o *AzureOptions) { o.Utilisation = 80 },
		"number of nodes":   func(o *AzureOptions) { o.Nodes = 0 },
	} {
		o := DefaultAzureOptions()
		change(&o)
		if _, err := LoadAzure("testdata/azure", o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMistypedMinuteIsReported(t *testing.T) {
	w := mustLoadAzure(t, editedTrace(t, "invocations.csv", "durations.csv", "1,2,3,4", "l,2.0,3,4"), DefaultAzureOptions())
	if w.Duration != 3*time.Minute || !strings.Contains(strings.Join(w.Notes, "\n"), `such as ["l"]`) {
		t.Errorf("%v with notes %q", w.Duration, w.Notes)
	}
}
