package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

// testRun has 100 calls of 1 to 100 ms, of alternating type; the first onTime
// are on time and the rest rejected.
func testRun(onTime int, types ...string) Run {
	r := NewRecorder(types, 100*time.Second)
	for i := range 100 {
		c := Call{At: time.Duration(i) * time.Second, Type: i % 2, Latency: time.Duration(i+1) * time.Millisecond, Action: "local", Tries: 1}
		if i >= onTime {
			c.Status, c.Action, c.Tries = Rejected, "reject", 3
		}
		r.Record(c)
	}
	run := r.Run()
	run.Cost = &Cost{Messages: 250}
	return run
}

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var b bytes.Buffer
	if err := write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestMeansAndIntervalsOverSeeds(t *testing.T) {
	var r Report
	for seed, onTime := range []int{70, 80, 90} {
		r.Add("s", "p", uint64(seed), testRun(onTime, "a", "b", "unused"))
	}
	res := r.Results()[0]
	for name, c := range map[string][2]Figure{
		"on time": {res.OnTime, 0.8}, "interval": {res.CI95.OnTime, 0.2484}, "rejected": {res.Rejected, 0.2},
		"p50 of answered calls": {res.P50, 40}, "tries": {res.Tries, 1.4}, "messages": {res.Messages, 2.5},
		"type": {res.Types[1].OnTime, 0.8}, "start": {res.Timeline[0], 1}, "three quarters": {res.Timeline[45], 2.0 / 3},
		"within 10 ms": {res.within[4*curvePerDecade], 0.1}, "t(11)": {Figure(student975(11)), 2.201}, "t(60)": {Figure(student975(60)), 2},
	} {
		if !(math.Abs(float64(c[0]/c[1]-1)) < 0.001) {
			t.Errorf("%s = %v, want %v", name, c[0], c[1])
		}
	}
	if res.Offered != 300 || res.Actions["reject"] != 60 || res.Types[2].OnTime.known() || res.CPU.known() {
		t.Errorf("got %+v", res)
	}
}

func TestValuesOutOfRangeStillCount(t *testing.T) {
	r := NewRecorder([]string{"a"}, 0)
	r.Record(Call{At: -1, Type: -1, Latency: -1, Action: "odd"})
	r.Record(Call{At: math.MaxInt64, Type: 9, Status: Late, Latency: math.MaxInt64})
	r.Record(Call{Status: 77})
	if run := r.Run(); run.Offered != 3 || run.Types[0].Failed != 1 || run.P99 < 86e6 {
		t.Errorf("got %+v", run.Sample)
	}
}

func TestJSONHasTopLevelFiguresForOneResultOnly(t *testing.T) {
	var r Report
	for i, want := range [][2]any{{100.0, 0.75}, {nil, nil}} {
		r.Add("s", strings.Repeat("p", i+1), 1, testRun(75, "a"))
		var doc map[string]any
		if err := json.Unmarshal([]byte(render(t, r.WriteJSON)), &doc); err != nil {
			t.Fatal(err)
		}
		if doc["offered"] != want[0] || doc["on_time"] != want[1] || len(doc["results"].([]any)) != i+1 {
			t.Errorf("with %d results: %v", i+1, doc)
		}
	}
}

func TestTableLeavesOutWhatWasNotMeasured(t *testing.T) {
	var r Report
	r.Add("s", "learn", 1, testRun(80, "a", "b"))
	r.Note("once", "once")
	want := `s (100 s, 1 seed)
policy  offered  on time %  late %  rejected %  failed %  p50 ms  p99 ms  tries  msgs/call
learn       100      80.00    0.00       20.00      0.00    40.0    79.0   1.40       2.50
  a          50      80.00    0.00       20.00      0.00    39.0    79.0   1.40          -
  b          50      80.00    0.00       20.00      0.00    40.0    80.1   1.40          -

note: once
`
	if got := render(t, r.WriteTable); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestNamesStayTextAndEmptyRunsDraw(t *testing.T) {
	const name = "=<b>\"&\x1b[2J"
	r := Report{Title: "<b>"}
	r.Note("<b>")
	r.Add(name, name, 1, testRun(50, name, "b"))
	r.Add(name, name, 2, testRun(60, name, "b"))
	r.Add(name, "idle", 1, NewRecorder(nil, time.Second).Run())
	r.Add("empty", "idle", 1, NewRecorder(nil, time.Second).Run())
	page, picture := render(t, r.WriteHTML), render(t, r.WriteSVG)
	for _, out := range []string{page, picture} {
		if strings.Contains(out, "<b>") || strings.Contains(out, "NaN") || strings.Contains(out, "%!") {
			t.Errorf("bad markup in\n%s", out)
		}
	}
	if n := strings.Count(page, "<svg"); n != 6 || page != render(t, r.WriteHTML) {
		t.Errorf("the page has %d plots, want 6, the same each time", n)
	}
	if err := xml.Unmarshal([]byte(picture), new(struct{})); err != nil {
		t.Error(err)
	}
	if strings.Contains(render(t, r.WriteTable), "\x1b") || !json.Valid([]byte(render(t, r.WriteJSON))) {
		t.Error("the table has an escape or the JSON is broken")
	}
	rows, err := csv.NewReader(strings.NewReader(render(t, r.WriteCSV))).ReadAll()
	if err != nil || len(rows) != 6 || rows[1][5] != "0.55" {
		t.Fatal(rows, err)
	}
	for _, cell := range rows[2][:3] {
		if !strings.HasPrefix(cell, "'=") {
			t.Errorf("%q can be taken for a formula", cell)
		}
	}
}

func TestOutputIsCheckedFirstAndWrittenLast(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("in", []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	output := func(args string) *Output[*Report] {
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		o := AddFlags(flags)
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		return o
	}
	for args, want := range map[string]string{
		"--csv no/a": "no such file", "--html .": "directory", "--csv a --svg ./a": "both name",
		"--csv ./in": "overwrite the input", "--csv --json": "needs a file name",
	} {
		if err := output(args).Check("in"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
	o := output("--json --csv in --html h --svg s")
	if err := o.Check(); err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob("*")
	if kept, _ := os.ReadFile("in"); len(files) != 1 || string(kept) != "kept" {
		t.Errorf("checking left %v and %q", files, kept)
	}
	if out := render(t, func(w io.Writer) error { return new(Report).Write(w, o) }); !json.Valid([]byte(out)) {
		t.Errorf("printed %q", out)
	}
	for path, start := range map[string]string{"in": "scenario,", "h": "<!doctype", "s": "<svg"} {
		if b, err := os.ReadFile(path); !strings.HasPrefix(string(b), start) {
			t.Errorf("%s holds %q (%v)", path, b, err)
		}
	}
}
