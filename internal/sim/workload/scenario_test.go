package workload

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const sample = `{
  "name": "sample", "duration_s": 100, "rtt_ms": 2,
  "task_types": [
    {"name": "a", "share": 0.25, "service_ms": 100, "cv": 0.5, "deadline_ms": 200, "weight": 2, "late": "reject"},
    {"name": "b", "share": 0.75, "service_ms": 10}
  ],
  "nodes": [
    {"slots": 4, "rates": [400, 0, 100, 0]},
    {"slots": 2, "speed": 2, "site": 1, "rates": [200]}
  ],
  "events": [
    {"at_s": 80, "node": 1, "add": true},
    {"at_s": 20, "node": 1, "add": true},
    {"at_s": 60, "node": 1, "kill": true},
    {"at_s": 50, "node": 0, "speed": 0.5}
  ]
}`

func loadText(t *testing.T, text string) (*Scenario, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadScenario(path)
}

func mustLoad(t *testing.T, text string) *Scenario {
	t.Helper()
	s, err := loadText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// collect draws all arrivals and checks what every stream promises.
func collect(t *testing.T, w *Workload, seed uint64) []Arrival {
	t.Helper()
	var all []Arrival
	var last time.Duration
	for s := w.Arrivals(seed); ; {
		a, ok := s.Next()
		if !ok {
			return all
		}
		if a.At < last || a.At >= w.Duration || a.Work <= 0 {
			t.Fatalf("seed %d: arrival %+v after %v", seed, a, last)
		}
		all, last = append(all, a), a.At
	}
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*want) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestScenarioIsReadWithDefaults(t *testing.T) {
	got := mustLoad(t, sample).Workload()
	got.arrivals = nil
	want := &Workload{
		Name: "sample", Duration: 100 * time.Second, RTT: 2 * time.Millisecond, CrossSiteRTT: 2 * time.Millisecond,
		Types:     []Type{{"a", 200 * time.Millisecond, 2, true}, {"b", 0, 1, false}},
		Functions: []string{"work"},
		Nodes:     []Node{{Slots: 4, Speed: 1}, {Slots: 2, Speed: 2, Site: 1, Absent: true}},
		Events: []Event{
			{20 * time.Second, 1, Add, 0}, {50 * time.Second, 0, SetSpeed, 0.5},
			{60 * time.Second, 1, Kill, 0}, {80 * time.Second, 1, Add, 0},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestShippedScenariosLoad(t *testing.T) {
	paths, _ := filepath.Glob("../../../test/scenarios/*.json")
	if len(paths) < 7 {
		t.Fatalf("found only %v", paths)
	}
	for _, path := range paths {
		if _, err := LoadScenario(path); err != nil {
			t.Error(err)
		}
	}
}

func TestEncodingsAndLineEndsDoNotMatter(t *testing.T) {
	texts := []string{"\ufeff" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), strings.ReplaceAll(sample, "\n", "\r")}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(sample)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, text)
	}
	for i, text := range texts {
		if !reflect.DeepEqual(mustLoad(t, text), mustLoad(t, sample)) {
			t.Errorf("form %d is read differently", i)
		}
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{sample, "", "empty"},
		{sample, "{\x00}\x00", "save the file as UTF-8"},
		{`"name": "b"`, "\"name\": \"\xe9\"", "s.json:5: the text is neither UTF-8"},
		{sample, "null", "must be an object"},
		{sample, "[1]", "must be an object, not a list"},
		{`"slots": 2`, `"slot": 2`, `line 9: unknown key "slot" in nodes[1]`},
		{`"slots": 2`, `"slot": 2`, `"slots"`},
		{`"slots": 2`, `"slots": 2.5`, "line 9: nodes[1].slots must be a whole number"},
		{`"slots": 2`, `"slots": 2, "slots": 3`, "twice"},
		{`"slots": 2,`, `"workers": 0,`, "line 9: nodes[1].workers"},
		{`"speed": 2`, `"speed": "2"`, `not the text "2"`},
		{`[200]`, `200`, "must be a list"},
		{`[200]`, `[-1]`, "nodes[1].rates[0] must be a number from 0"},
		{`[200]`, `[1e999]`, "not 1e999"},
		{`[200]`, `[200,]`, "remove the comma"},
		{`"name": "b"`, `"name": "a"`, "line 5: two task types"},
		{`"name": "b"`, `"name": "b\u001b"`, "control characters"},
		{`"service_ms": 10}`, `"service_ms": null}`, "line 5: task_types[1].service_ms is missing"},
		{`, "service_ms": 10}`, `}`, "line 5: task_types[1].service_ms is missing"},
		{sample, "\n\n" + `{"version": "1"}`, "line 3: version must be a whole number"},
		{`[200]`, "[" + strings.Repeat("1,", maxRateSteps) + "1]", "line 9: nodes[1].rates may have at most"},
		{`"reject"`, `"drop"`, `"run" or "reject"`},
		{`"node": 0`, `"node": 2`, "line 15: events[3].node must be a whole number from 0 to 1"},
		{`"kill": true`, `"add": true`, "line 14: events[2] adds node 1, which is already running"},
		{`"kill": true`, `"kill": false`, "exactly one"},
		{`"rtt_ms": 2`, `"new": 1, "version": 2`, "upgrade dunlin"},
	} {
		_, err := loadText(t, strings.Replace(sample, c.from, c.to, 1))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.to, err, c.want)
		}
	}
}

func TestArrivalsFollowTheModel(t *testing.T) {
	all := collect(t, mustLoad(t, sample).Workload(), 1)
	var quarters [4]float64
	var second, n, sum, squares float64
	for _, a := range all {
		if at := a.At.Seconds(); a.Node == 0 {
			quarters[int(at/25)]++
		} else if second++; at < 20 || at >= 60 && at < 80 {
			t.Fatalf("%+v enters at a node that is down", a)
		}
		if a.Type == 0 {
			ms := a.Work.Seconds() * 1000
			n, sum, squares = n+1, sum+ms, squares+ms*ms
		} else if a.Work != 10*time.Millisecond || a.Deadline != 0 {
			t.Fatalf("type b drew %+v", a)
		}
	}
	for i, want := range []float64{10000, 0, 2500, 0} {
		near(t, "calls in a step", quarters[i], want, 0.06)
	}
	near(t, "calls at node 1", second, 12000, 0.04)
	near(t, "share", n/float64(len(all)), 0.25, 0.04)
	near(t, "mean", sum/n, 100, 0.03)
	near(t, "cv", math.Sqrt(squares*n/(sum*sum)-1), 0.5, 0.06)
}

func TestSeedDecidesTheCalls(t *testing.T) {
	w := mustLoad(t, sample).Workload()
	if first := collect(t, w, 1); !slices.Equal(first, collect(t, w, 1)) || slices.Equal(first, collect(t, w, 2)) {
		t.Error("the same seed must give the same calls, and another seed others")
	}
}

func TestCompressKeepsRatesAndMovesEvents(t *testing.T) {
	s := mustLoad(t, sample)
	before := s.Workload()
	if err := s.Compress(10 * time.Second); err != nil {
		t.Fatal(err)
	}
	w := s.Workload()
	if w.Events[0].At != 2*time.Second || before.Events[0].At != 20*time.Second {
		t.Errorf("first event at %v, and at %v in the earlier workload", w.Events[0].At, before.Events[0].At)
	}
	near(t, "calls", float64(len(collect(t, w, 1))), 2450, 0.08)
	if s.Compress(0) == nil {
		t.Error("a zero duration was accepted")
	}
}

func TestScaleRepeatsNodesWithTheirEvents(t *testing.T) {
	s := mustLoad(t, sample)
	if err := s.Scale(5); err != nil {
		t.Fatal(err)
	}
	w := s.Workload()
	if len(w.Nodes) != 5 || w.Nodes[3] != w.Nodes[1] || len(w.Events) != 9 || w.Events[1] != (Event{20 * time.Second, 3, Add, 0}) {
		t.Errorf("got %+v", w)
	}
	near(t, "calls", float64(len(collect(t, w, 1))), 3*12500+2*12000, 0.02)
	if s.Scale(0) == nil {
		t.Error("zero nodes were accepted")
	}
}
