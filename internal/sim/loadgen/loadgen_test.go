package loadgen

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func gateway(t *testing.T, function http.HandlerFunc) string {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/function/f", function)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// steady returns a brief load on one target, and its number of calls under seed 0.
func steady(t *testing.T, deadline time.Duration) (*workload.Workload, int64) {
	t.Helper()
	w, err := Settings{Rates: []float64{400}, Duration: 50 * time.Millisecond, Deadline: deadline}.Workload(1)
	if err != nil {
		t.Fatal(err)
	}
	var n int64
	for s := w.Arrivals(0); ; n++ {
		if _, ok := s.Next(); !ok {
			return w, n
		}
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestScenarioCallsReachTheirTargetsAsDrawn(t *testing.T) {
	dir, bodies := t.TempDir(), t.TempDir()
	write(t, filepath.Join(bodies, "any.png"), "any")
	write(t, filepath.Join(bodies, ".hidden"), "hidden")
	payloads, err := LoadPayloads([]string{bodies, "b=" + write(t, filepath.Join(dir, "b.json"), "{}")})
	if err != nil {
		t.Fatal(err)
	}
	w, err := Settings{Duration: 100 * time.Millisecond, Scenario: write(t, filepath.Join(dir, "s.json"), `{"duration_s": 600,
		"task_types": [{"name": "a", "share": 1, "service_ms": 7.5, "deadline_ms": 60000}, {"name": "b", "share": 1, "service_ms": 2}],
		"nodes": [{"slots": 1, "rates": [200]}, {"slots": 1, "rates": [200]}, {"slots": 1, "rates": [200]}],
		"events": [{"at_s": 300, "node": 1, "speed": 0.5}]}`)}.Workload(2)
	if err != nil {
		t.Fatal(err)
	}
	want, got := map[string]int{}, map[string]int{}
	for s := w.Arrivals(3); ; {
		a, ok := s.Next()
		if !ok {
			break
		}
		want[fmt.Sprint(a.Node%2, []string{" PUT x=1&ms=7.5 a 60000ms k image/png any", " PUT x=1&ms=2 b  k application/json {}"}[a.Type])]++
	}
	var mu sync.Mutex
	var events []workload.Event
	c := Config{
		Function: "f?x=1", Method: "put", Header: http.Header{"Key": {"k"}}, Payloads: payloads, SendWork: true, Seed: 3,
		OnEvent: func(e workload.Event) { events = append(events, e) },
	}
	for i := range 2 {
		c.Targets = append(c.Targets, gateway(t, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			h := r.Header.Get
			mu.Lock()
			defer mu.Unlock()
			got[strings.Join([]string{fmt.Sprint(i), r.Method, r.URL.RawQuery, h("X-Dunlin-Task-Type"), h("X-Dunlin-Deadline"), h("Key"), h("Content-Type"), string(body)}, " ")]++
		}))
	}
	result, err := Run(t.Context(), w, c)
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(got, want) || len(want) != 4 || result.Run.OnTime != 1 || len(events) != 1 {
		t.Errorf("got %v\nwant %v\nevents %v, notes %q", got, want, events, result.Notes)
	}
}

func TestOutcomesAndCauses(t *testing.T) {
	const onTime, late, rejected, failed = 0, 1, 2, 3
	reply := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}
	}
	for name, c := range map[string]struct {
		handler           http.HandlerFunc
		deadline, timeout time.Duration
		want              int
		note              string
	}{
		"no deadline":   {handler: reply(202, ""), want: onTime, note: "send lag"},
		"late":          {handler: reply(200, "ok"), deadline: 1, want: late},
		"rejected":      {handler: reply(503, ""), want: rejected, note: "HTTP 503"},
		"gateway error": {handler: reply(404, `{"message": "no such function"}`), want: failed, note: "HTTP 404 Not Found: no such function"},
		"cut body": {want: failed, note: "unexpected EOF", handler: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
		}},
		"stalled body": {timeout: 20 * time.Millisecond, want: failed, note: "no complete answer within 20ms", handler: func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, calls := steady(t, c.deadline)
			result, err := Run(t.Context(), w, Config{Targets: []string{gateway(t, c.handler) + "/function/f"}, Timeout: c.timeout})
			if err != nil {
				t.Fatal(err)
			}
			r := result.Run
			if shares := []any{r.OnTime, r.Late, r.Rejected, r.Failed}; fmt.Sprint(shares[c.want]) != "1" || r.Offered != calls {
				t.Errorf("%d of %d calls, shares %v", r.Offered, calls, shares)
			}
			if !strings.Contains(strings.Join(result.Notes, "\n"), c.note) {
				t.Errorf("notes %q lack %q", result.Notes, c.note)
			}
		})
	}
}

func TestLoopIsOpenUpToTheBound(t *testing.T) {
	w, calls := steady(t, 0)
	release := make(chan struct{})
	var reached atomic.Int64
	url := gateway(t, func(http.ResponseWriter, *http.Request) { reached.Add(1); <-release })
	c := Config{Targets: []string{url}, Function: "f"}
	go func() {
		defer close(release)
		for reached.Load() < calls && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	if result, err := Run(t.Context(), w, c); err != nil || result.Run.OnTime != 1 {
		t.Fatalf("with no answer until all calls were sent: %+v, %v", result, err)
	}

	c.Targets = []string{gateway(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })}
	c.MaxInFlight, c.Timeout = 1, 300*time.Millisecond
	result, err := Run(t.Context(), w, c)
	if err != nil || result.Dropped == 0 || result.Run.Offered != calls || result.Run.Failed != 1 {
		t.Fatalf("with one call in flight: %+v, %v", result, err)
	}
}

func TestStalledGeneratorShowsInLatencyAndLag(t *testing.T) {
	w, _ := steady(t, 100*time.Millisecond)
	stall := sync.OnceFunc(func() { time.Sleep(200 * time.Millisecond) })
	url := gateway(t, func(http.ResponseWriter, *http.Request) {})
	result, err := Run(t.Context(), w, Config{Targets: []string{url}, Function: "f", Progress: func(float64) { stall() }})
	if err != nil || result.Run.Late != 1 || !strings.Contains(result.Notes[0], "fell behind") {
		t.Fatalf("%+v, %v", result, err)
	}
}

func TestCancellingGivesAPartialResult(t *testing.T) {
	w, err := Settings{Rates: []float64{200}, Duration: time.Hour}.Workload(1)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// A connection's second call shows that its first was answered in full.
	var seen sync.Map
	url := gateway(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, again := seen.LoadOrStore(r.RemoteAddr, true); again {
			cancel()
			<-r.Context().Done()
		}
	})
	result, err := Run(ctx, w, Config{Targets: []string{url}, Function: "f"})
	if err != nil || !result.Interrupted || result.Run.OnTime != 1 {
		t.Fatalf("%+v, %v", result, err)
	}
}

func TestConnectionsAreOpenBeforeTheClockStarts(t *testing.T) {
	var opened, atStart atomic.Int64
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = func(_ net.Conn, s http.ConnState) {
		if s == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	w, _ := steady(t, 0)
	start := sync.OnceFunc(func() { atStart.Store(opened.Load()) })
	if _, err := Run(t.Context(), w, Config{Targets: []string{server.URL}, Function: "f", Progress: func(float64) { start() }}); err != nil || atStart.Load() < 4 {
		t.Errorf("%d connections at the start, %v", atStart.Load(), err)
	}
}

func TestMistakesAreNamedBeforeAnyCall(t *testing.T) {
	url := gateway(t, func(http.ResponseWriter, *http.Request) { t.Error("a call was sent") })
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	w, _ := steady(t, 0)
	run := func(c Config) error { _, err := Run(t.Context(), w, c); return err }
	load := func(s Settings) error { _, err := s.Workload(3); return err }
	_, noColon := ParseHeaders([]string{"A: b", "secret"})
	_, noFiles := LoadPayloads([]string{t.TempDir()})
	for want, err := range map[string]error{
		"at least one URL":     run(Config{}),
		"--function":           run(Config{Targets: []string{url}}),
		"is a complete URL":    run(Config{Targets: []string{url + "/function/f"}, Function: "f"}),
		"not a gateway URL":    run(Config{Targets: []string{"x" + url}, Function: "f"}),
		"not an HTTP method":   run(Config{Targets: []string{url}, Function: "f", Method: "a b"}),
		"which no call has":    run(Config{Targets: []string{url}, Function: "f", Payloads: []Payload{{Type: "x"}}}),
		"no gateway answers":   run(Config{Targets: []string{hangsUp.URL}, Function: "f"}),
		"no load to send":      load(Settings{}),
		"one for each URL":     load(Settings{Rates: []float64{1, 2}}),
		"a rate must be from":  load(Settings{Rates: []float64{-1}}),
		"has its own rates":    load(Settings{Rates: []float64{1}, Scenario: "s"}),
		"header number 2 must": noColon,
		"has no files":         noFiles,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
