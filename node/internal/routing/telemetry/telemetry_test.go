package telemetry

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

type rig struct {
	*Service
	t        *testing.T
	registry *prometheus.Registry
	logs     *observer.ObservedLogs
	stop     func()
}

func newRig(t *testing.T, settings config.TelemetrySettings) *rig {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	r := &rig{t: t, registry: prometheus.NewRegistry(), logs: logs}
	settings.TelemetryQueue = 16
	var err error
	if r.Service, err = Open(Options{Settings: settings, NodeName: "n0", Metrics: r.registry, Log: zap.New(core)}); err != nil {
		t.Fatal(err)
	}
	r.stop = sync.OnceFunc(r.Close)
	t.Cleanup(r.stop)
	return r
}

func (r *rig) calls(count int, path string) {
	for range count {
		r.Track(httptest.NewRequest(http.MethodGet, path, nil), false).End(dispatch.Record{Status: http.StatusOK})
	}
}

// counted returns the one counter's value for the result.
func (r *rig) counted(result string) int {
	families, err := r.registry.Gather()
	if err != nil {
		r.t.Fatal(err)
	}
	for _, series := range families[0].GetMetric() {
		if series.GetLabel()[0].GetValue() == result {
			return int(series.GetCounter().GetValue())
		}
	}
	return -1
}

func (r *rig) await(result string, want int) {
	r.t.Helper()
	must.Eventually(r.t, fmt.Sprintf("%d are %s", want, result), func() bool { return r.counted(result) == want })
}

func paths(t *testing.T, file string) (all string) {
	t.Helper()
	text, err := os.ReadFile(file)
	must.Succeed(t, err)
	for text := range strings.Lines(string(text)) {
		var l line
		must.Succeed(t, json.Unmarshal([]byte(text), &l))
		all += l.Path
	}
	return all
}

func TestEachWayOfRotating(t *testing.T) {
	for name, test := range map[string]struct {
		rotate         func(path string) error
		old, remaining string
	}{
		"rename": {func(path string) error { return os.Rename(path, path+".1") }, "/a", "/b"},
		"rename and create": {func(path string) error {
			must.Succeed(t, os.Rename(path, path+".1"))
			return os.WriteFile(path, nil, 0o600)
		}, "/a", "/b"},
		"truncate": {func(path string) error { return os.Truncate(path, 0) }, "", "/b"},
		"remove":   {os.Remove, "", "/b"},
		"nothing":  {func(string) error { return nil }, "", "/a/b"},
	} {
		path := filepath.Join(t.TempDir(), "access")
		r := newRig(t, config.TelemetrySettings{AccessLog: path})
		r.calls(1, "/a")
		r.await("written", 1)
		must.Succeed(t, test.rotate(path))
		r.calls(1, "/b")
		r.stop()
		if got := paths(t, path); got != test.remaining || test.old != "" && paths(t, path+".1") != test.old {
			t.Errorf("%s: the log has %s", name, got)
		}
	}
}

func TestAClientsTextIsShortAndPlain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access")
	r := newRig(t, config.TelemetrySettings{AccessLog: path})
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.Method, request.URL.Path = "A\x7f\u009b\u202e\xff", "/\n\x1b[2J\u202e"+strings.Repeat("x", 1<<16)
	r.Track(request, true).End(dispatch.Record{ID: "\r\n" + strings.Repeat("y", 1<<16)})
	r.stop()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	if len(text) > 2000 || strings.ContainsFunc(string(text[:len(text)-1]), func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("the line is %q", text)
	}
	if got := paths(t, path); !strings.HasPrefix(got, "/%0A%1B%5B2J%E2%80%AExxx") {
		t.Errorf("the path is %.40q", got)
	}
}

func TestAStuckLogHoldsUpNoCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must.Succeed(t, syscall.Mkfifo(path, 0o600))
	if _, err := Open(Options{Settings: config.TelemetrySettings{AccessLog: path}, Log: zap.NewNop()}); err == nil || !strings.Contains(err.Error(), "access_log: open "+path) {
		t.Errorf("a pipe with no reader gives %v", err)
	}
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must.Succeed(t, err)
	defer reader.Close()
	r := newRig(t, config.TelemetrySettings{AccessLog: path})
	// These are far more than the pipe and the queue hold.
	const calls = 2000
	r.calls(calls, "/"+strings.Repeat("x", maxPath))
	kept := calls - r.counted("dropped")
	if kept > calls/2 {
		t.Errorf("%d lines are kept", kept)
	}
	read := make(chan int)
	go func() {
		text, _ := io.ReadAll(reader)
		read <- strings.Count(string(text), "\n")
	}()
	r.await("written", kept)
	if r.stop(); <-read != kept {
		t.Error("the lines that were kept did not all arrive")
	}
}

func TestAFullDiskIsCountedAndSaidOnce(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip(err)
	}
	r := newRig(t, config.TelemetrySettings{AccessLog: "/dev/full"})
	for i := range 3 {
		r.calls(1, "/")
		r.await("failed", i+1)
	}
	if logs := r.logs.All(); len(logs) != 1 || logs[0].Message != "cannot write the access log" {
		t.Errorf("the node's log has %v", logs)
	}
}

func TestAStuckCollectorHoldsUpNoCall(t *testing.T) {
	release := make(chan struct{})
	collector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		<-release
		w.WriteHeader(http.StatusBadRequest)
	}))
	defer collector.Close()
	r := newRig(t, config.TelemetrySettings{OTLPEndpoint: collector.URL + "/v1/traces", TraceSample: 1})
	r.calls(100, "/")
	close(release)
	r.await("dropped", 100-16)
	r.await("failed", 16)
	if logs := r.logs.All(); len(logs) != 1 || !strings.Contains(logs[0].Message, "otlp_endpoint") {
		t.Errorf("the node's log has %v", logs)
	}
	// The room has been given back.
	r.calls(16, "/")
	r.stop()
	r.await("failed", 32)
}

func TestOnlyAShareIsSampled(t *testing.T) {
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer collector.Close()
	r := newRig(t, config.TelemetrySettings{OTLPEndpoint: collector.URL + "/v1/traces", TraceSample: 0.25})
	r.calls(2000, "/")
	r.stop()
	// That is over seven standard deviations either way.
	if sampled := r.counted("written") + r.counted("dropped"); sampled < 350 || sampled > 650 {
		t.Errorf("%d of 2000 calls were sampled", sampled)
	}
}
