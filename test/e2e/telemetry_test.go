package e2e_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// collector takes spans over OTLP/HTTP.
type collector struct {
	url string

	mu    sync.Mutex
	spans []otlpSpan
}

type otlpSpan struct {
	node, name, trace, id, parent string
	failed                        bool
	attributes                    map[string]string
}

func newCollector(t *testing.T) *collector {
	c := new(collector)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var request collectorv1.ExportTraceServiceRequest
		data, err := io.ReadAll(r.Body)
		if err != nil {
			return // Its node was stopped.
		}
		if err := proto.Unmarshal(data, &request); err != nil || r.URL.Path != "/v1/traces" {
			t.Errorf("the collector got %s: %v", r.URL, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, from := range request.GetResourceSpans() {
			for _, s := range from.GetScopeSpans()[0].GetSpans() {
				e := otlpSpan{
					name: s.GetName(), trace: hex.EncodeToString(s.GetTraceId()), id: hex.EncodeToString(s.GetSpanId()),
					parent: hex.EncodeToString(s.GetParentSpanId()), failed: s.GetStatus().GetCode() == tracev1.Status_STATUS_CODE_ERROR,
					attributes: map[string]string{},
				}
				for _, a := range slices.Concat(from.GetResource().GetAttributes(), s.GetAttributes()) {
					e.attributes[a.GetKey()] = a.GetValue().GetStringValue()
				}
				e.node = e.attributes["dunlin.node"]
				c.spans = append(c.spans, e)
			}
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

func (c *collector) find(match func(otlpSpan) bool) (otlpSpan, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.spans, match); i >= 0 {
		return c.spans[i], true
	}
	return otlpSpan{}, false
}

// ancestry follows the traceparent that a function saw up to the span with the
// parent top, and returns the spans from there down.
func (c *collector) ancestry(t *testing.T, traceparent, top string) (spans []otlpSpan, told string) {
	t.Helper()
	parts := strings.Split(traceparent, "-")
	equal(t, "the parts of "+traceparent, len(parts), 4)
	for id := parts[2]; id != top; id = spans[0].parent {
		must.Eventually(t, "span "+id+" is exported, above"+told, func() bool {
			s, found := c.find(func(s otlpSpan) bool { return s.trace == parts[1] && s.id == id })
			if found {
				spans, told = slices.Insert(spans, 0, s), fmt.Sprintf(" > %s: %s%s", s.node, s.name, told)
			}
			return found
		})
	}
	return spans, strings.TrimPrefix(told, " > ")
}

const clientSpan = "00f067aa0ba902b7"

func traceparent(trace int, flags string) string {
	return fmt.Sprintf("00-%032x-%s-%s", trace, clientSpan, flags)
}

func TestTracesCrossAForward(t *testing.T) {
	t.Parallel()
	spans := newCollector(t)
	traced := settings{"otlp_endpoint": spans.url, "trace_sample": 1}
	_, nodes := form(t, merged(traced, noFunctions()), merged(traced, settings{"slots": 1}))
	entry, worker := nodes[0], nodes[1]

	unsampled := call(entry, "work", header("Traceparent", traceparent(1, "00"))).echo(t).Headers.Get("Traceparent")
	if !strings.HasPrefix(unsampled, traceparent(1, "")[:36]) || !strings.HasSuffix(unsampled, "-00") {
		t.Errorf("of a trace that is not sampled, the function saw %s", unsampled)
	}

	seen := call(entry, "work?token=hush", header("Traceparent", traceparent(2, "01")), header("Tracestate", "a=b")).echo(t).Headers
	equal(t, "tracestate", seen.Get("Tracestate"), "a=b")
	contains(t, seen.Get("Traceparent"), traceparent(2, "")[:36])
	chain, told := spans.ancestry(t, seen.Get("Traceparent"), clientSpan)
	equal(t, "the spans", told, "n0: call work > n0: forward > n1: forwarded work > n1: run")
	contains(t, fmt.Sprint(chain[0].attributes), "service.name:dunlin", "dunlin.outcome:on_time", "dunlin.ran_on:n1", "url.path:/function/work]")
	equal(t, "the forward's peer", chain[1].attributes["dunlin.peer"], "n1")
	equal(t, "where it came from", chain[2].attributes["dunlin.from"], "n0")

	// A broken traceparent starts a new trace, without the old one's state.
	seen = call(worker, "work", header("Traceparent", "00-nonsense"), header("Tracestate", "a=b")).echo(t).Headers
	equal(t, "tracestate", seen.Get("Tracestate"), "")
	_, told = spans.ancestry(t, seen.Get("Traceparent"), "")
	equal(t, "the spans", told, "n1: call work > n1: run")

	delivered := make(chan string, 1)
	accepted := get(worker, "/async-function/work", method(http.MethodPost), header("Traceparent", traceparent(3, "01")),
		servedBy(func(_ http.ResponseWriter, r *http.Request) { delivered <- r.Header.Get("Traceparent") }))
	equal(t, "status", accepted.status, http.StatusAccepted)
	_, told = spans.ancestry(t, receive(t, "the delivery", delivered), clientSpan)
	equal(t, "the spans", told, "n1: async work > n1: delivery work > n1: run")

	// A node that stops sends what it still has.
	g := newGate(t)
	held, _ := g.hold(t, worker, "work")
	queued := goCall(worker, "work", servedBy(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	awaitMetric(t, worker, "queued_calls", 1)
	g.open()
	receive(t, "the held call", held).ok(t)
	receive(t, "the queued call", queued)
	stop(t, worker.Process)
	wait, _ := spans.find(func(s otlpSpan) bool { return s.name == "queue" })
	failed, _ := spans.find(func(s otlpSpan) bool { return s.id == wait.parent })
	equal(t, "the call that waited, and then failed", fmt.Sprintf("%s %t", failed.name, failed.failed), "call work true")
	if s, found := spans.find(func(s otlpSpan) bool { return s.trace == unsampled[3:35] || strings.Contains(fmt.Sprint(s), "hush") }); found {
		t.Errorf("this should not have been exported: %v", s)
	}
}

type accessLine struct {
	Kind, Client, From, Path, Function, Tenant, Error, Outcome string
	CallID                                                     string `json:"call_id"`
	RanOn                                                      string `json:"ran_on"`
	Status                                                     int
}

func readAccessLog(t *testing.T, path string, count int) (all []accessLine, text string) {
	t.Helper()
	must.Eventually(t, fmt.Sprintf("%s has %d lines", path, count), func() bool {
		data, _ := os.ReadFile(path) // After a rotation it is missing for a moment.
		text = string(data)
		return strings.Count(text, "\n") >= count
	})
	for _, line := range lines(text) {
		var l accessLine
		must.Succeed(t, json.Unmarshal([]byte(line), &l))
		all = append(all, l)
	}
	equal(t, "lines in "+text, len(all), count)
	return all, text
}

func TestAccessLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	entryLog, workerLog := filepath.Join(dir, "entry"), filepath.Join(dir, "worker")
	_, nodes := form(t, merged(noFunctions(), settings{"access_log": entryLog}), settings{"access_log": workerLog})
	entry := nodes[0]

	const id = `"},{"status":1`
	seen := call(entry, "work/a%0A%1Bb?token=hush", header("X-Call-Id", id), header("X-Dunlin-Tenant", "lab/ada"),
		header("Authorization", "Bearer hush"), header("Cookie", "hush"), header("Traceparent", traceparent(1, "01")), body([]byte("hush"))).echo(t)
	equal(t, "traceparent, with tracing off", seen.Headers.Get("Traceparent"), traceparent(1, "01"))
	want := accessLine{Kind: "call", Client: "127.0.0.1", Path: "/function/work/a%0A%1Bb", Function: "work", Tenant: "lab/ada", Outcome: "on_time", CallID: id, RanOn: "n1", Status: 200}
	got, _ := readAccessLog(t, entryLog, 1)
	equal(t, "the entry node's line", got[0], want)
	want.Kind, want.Client, want.From, want.Outcome = "forwarded", "", "n0", "accepted"
	got, workerText := readAccessLog(t, workerLog, 1)
	equal(t, "the peer's line", got[0], want)

	call(entry, "work", header("X-Dunlin-Key", "hush")).fails(t, http.StatusUnauthorized, httperr.Unauthorized)
	got, before := readAccessLog(t, entryLog, 2)
	equal(t, "a bad key", got[1].Outcome+" "+got[1].Error, "invalid "+httperr.Unauthorized)

	must.Succeed(t, os.Rename(entryLog, entryLog+".1"))
	result := get(entry, "/async-function/work", method(http.MethodPost), header("X-Call-Id", "later")).header.Get("Location")
	must.Eventually(t, "the result is there", func() bool { return get(entry, result).good() })
	stop(t, entry.Process)
	got, after := readAccessLog(t, entryLog, 2)
	slices.SortFunc(got, func(a, b accessLine) int { return strings.Compare(a.Kind, b.Kind) })
	equal(t, "the async call", fmt.Sprintf("%s %d %s, %s %d %s", got[0].Kind, got[0].Status, got[0].CallID, got[1].Kind, got[1].Status, got[1].CallID),
		"async 202 later, delivery 200 later")
	if all := workerText + before + after; strings.Contains(all, "hush") || strings.Contains(all, filepath.Base(result)) {
		t.Errorf("a secret is in the log:\n%s", all)
	}
}

func TestProfilesNeedTheToken(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, noFunctions())
	n, token := nodes[0], header("Authorization", "Bearer "+c.Token)
	for _, name := range []string{"", "heap", "profile?seconds=1", "trace?seconds=1"} {
		get(n, "/system/debug/pprof/"+name).fails(t, http.StatusUnauthorized, httperr.Unauthorized)
	}
	get(n, "/debug/pprof/heap").fails(t, http.StatusNotFound, httperr.NotFound)
	equal(t, "status for the command line", get(n, "/system/debug/pprof/cmdline", token).status, http.StatusNotFound)
	contains(t, get(n, "/system/debug/pprof/goroutine?debug=1", token).ok(t).body, "dunlin/node.Run")
	equal(t, "a CPU profile is gzip", get(n, "/system/debug/pprof/profile?seconds=1", token).ok(t).body[:2], "\x1f\x8b")
}

func TestGRPCHealth(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, settings{})
	n := nodes[0]
	watch := func(address string, transport credentials.TransportCredentials, service string) (next func() string) {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport))
		must.Succeed(t, err)
		t.Cleanup(func() { conn.Close() })
		changes, err := healthv1.NewHealthClient(conn).Watch(patience(t), &healthv1.HealthCheckRequest{Service: service})
		must.Succeed(t, err)
		return func() string {
			answer, err := changes.Recv()
			must.Succeed(t, err)
			return answer.GetStatus().String()
		}
	}

	address := freeAddress(t)
	learner := c.learner(address)
	for _, service := range []string{"", "dunlin.learner.v1.PolicyService"} {
		equal(t, "the learner", watch(address, insecure.NewCredentials(), service)(), "SERVING")
	}
	stop(t, learner)

	key, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	view, err := n.Peers(t.Context())
	must.Succeed(t, err)
	id := view.Peers[0].ID
	tls, err := key.ClientTLS(id, id)
	must.Succeed(t, err)
	next := watch(n.RPC, credentials.NewTLS(tls), "")
	equal(t, "the node", next(), "SERVING")
	g := newGate(t)
	held, _ := g.hold(t, n, "work")
	n.Signal(syscall.SIGTERM)
	equal(t, "the node, as it drains", next(), "NOT_SERVING")
	g.open()
	receive(t, "the held call", held).ok(t)
}
