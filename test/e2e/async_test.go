package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func submit(n *node, function string, options ...option) reply {
	return fetch(client, n.URL+"/async-function/"+function, options...)
}

func (r reply) accepted(t *testing.T) reply {
	t.Helper()
	if r.err != nil || r.status != http.StatusAccepted || r.body != "" || r.id() == "" {
		t.Fatalf("the call was not accepted: %v", r)
	}
	return r
}

func (r reply) id() string        { return r.header.Get("X-Call-Id") }
func (r reply) callState() string { return r.header.Get(adminapi.AsyncStateHeader) }

// reaches waits until an accepted call is in that state, and returns what n then
// says of it.
func (r reply) reaches(t *testing.T, n *node, state string) (result reply) {
	t.Helper()
	must.Eventually(t, "the async call is "+state, func() bool {
		result = get(n, r.header.Get("Location"))
		return result.callState() == state
	})
	return result
}

func asyncCalls(t *testing.T, n *node, query string) []adminapi.AsyncCall {
	t.Helper()
	var list adminapi.AsyncList
	must.Succeed(t, n.Admin.Do(t.Context(), http.MethodGet, adminapi.AsyncPath+"?limit=10000&"+query, nil, &list))
	return list.Calls
}

// callsBack lets anyone's callbacks go to the tests' own servers.
var callsBack = settings{"async_callbacks": "127.0.0.1"}

// receiveCallbacks returns the option that asks for a callback, and what arrives.
func receiveCallbacks(t *testing.T) (option, <-chan reply) {
	arrived := make(chan reply, 64)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		text, err := io.ReadAll(r.Body)
		arrived <- reply{header: r.Header, body: string(text), err: err}
	}))
	t.Cleanup(server.Close)
	return header("X-Callback-Url", server.URL+"/done"), arrived
}

func TestAsyncCalls(t *testing.T) {
	t.Parallel()
	quick := noFunctions()
	quick["async_backoff"], quick["async_attempts"] = "5ms", 3
	c, nodes := form(t, merged(quick, callsBack), settings{"slots": 1, "queue": 4, "async_backoff": "5ms"})
	entry, worker := nodes[0], nodes[1]

	t.Run("same as sync", func(t *testing.T) {
		bothWays(t, entry, worker, func(t *testing.T, n *node) {
			for target, size := range map[string]int{"": 1, "?a=%20b": 10, "/": 70_000, "//a/../%2Fb%ff?x=1&x=%zz": 1 << 20} {
				options := func() []option {
					return []option{body(noise(size)), header("Authorization", "Bearer mine"), header("X-Odd", "caf\xe9"), header("X-Call-Id", fmt.Sprint("same", n.Name, size))}
				}
				want := call(n, "work"+target, options()...).echo(t)
				want.Headers.Del("X-Start-Time")
				want.Headers.Del(contextHeader)
				accepted := submit(n, "work"+target, options()...).accepted(t)
				for _, asked := range nodes {
					got := accepted.reaches(t, asked, adminapi.AsyncDone).echo(t)
					equal(t, "attempt", got.Headers.Get("X-Dunlin-Attempt"), "1")
					got.Headers.Del("X-Dunlin-Attempt")
					got.Headers.Del("X-Start-Time")
					got.Headers.Del(contextHeader)
					equal(t, "what the function saw", fmt.Sprint(got), fmt.Sprint(want))
				}
			}
		})
	})

	t.Run("refusals", func(t *testing.T) {
		must.Eventually(t, "the node knows all functions", func() bool { return submit(entry, "nothing").status == http.StatusNotFound })
		submit(entry, "work", method(http.MethodGet)).fails(t, http.StatusMethodNotAllowed, httperr.MethodNotAllowed)
		submit(entry, "work", header("X-Dunlin-Task-Type", "odd")).fails(t, http.StatusBadRequest, httperr.BadHeader, "odd")
		submit(entry, "work", header("X-Callback-Url", "::")).fails(t, http.StatusBadRequest, httperr.BadHeader, "X-Callback-Url")
		submit(entry, "work", header("X-Callback-Url", entry.URL)).fails(t, http.StatusBadRequest, httperr.BadHeader, "own ports")
	})

	// The timeout is 1s. The fourth call would reach it while it runs, and the fifth
	// while it waits for the slot.
	t.Run("waiting does not cut a call short", func(t *testing.T) {
		bothWays(t, entry, worker, func(t *testing.T, n *node) {
			var runs atomic.Int64
			slow := servedBy(func(http.ResponseWriter, *http.Request) {
				runs.Add(1)
				time.Sleep(300 * time.Millisecond)
			})
			var all []reply
			for range 5 {
				all = append(all, submit(n, "brief", slow).accepted(t))
			}
			for _, r := range all {
				r.reaches(t, n, adminapi.AsyncDone).ok(t)
			}
			equal(t, "runs", runs.Load(), 5)
		})
	})

	t.Run("full cluster", func(t *testing.T) {
		g := newGate(t)
		g.hold(t, worker, "work")
		var all []reply
		for range 20 {
			all = append(all, submit(entry, "work").accepted(t))
		}
		before := metric(t, entry, "async_deliveries_total", `result="turned_away"`)
		must.Eventually(t, "deliveries are turned away", func() bool {
			return metric(t, entry, "async_deliveries_total", `result="turned_away"`) > before+3
		})
		g.open()
		for _, r := range all {
			equal(t, "attempt", r.reaches(t, entry, adminapi.AsyncDone).echo(t).Headers.Get("X-Dunlin-Attempt"), "1")
		}
	})

	t.Run("a reply that breaks off is no result", func(t *testing.T) {
		r := submit(entry, "work", servedBy(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "part ", r.Header.Get("X-Dunlin-Attempt"))
			if w.(http.Flusher).Flush(); r.Header.Get("X-Dunlin-Attempt") == "1" {
				panic(http.ErrAbortHandler)
			}
		}))
		equal(t, "result", r.accepted(t).reaches(t, entry, adminapi.AsyncDone).body, "part 2")
	})

	t.Run("dead letters and commands", func(t *testing.T) {
		var mended atomic.Bool
		flaky := register(func(w http.ResponseWriter, _ *http.Request) {
			if !mended.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(w, "mended=", mended.Load())
		})
		callback, posted := receiveCallbacks(t)
		r := submit(entry, "again", header(handlerHeader, flaky), callback).accepted(t)
		got := receive(t, "the callback", posted)
		equal(t, "callback", got.id()+" "+got.header.Get("X-Function-Name")+" "+got.header.Get("X-Function-Status")+" "+got.body, r.id()+" again 500 mended=false")
		must.Eventually(t, "the callback is noted", func() bool { return len(asyncCalls(t, entry, "callback=sent&id="+r.id())) == 1 })

		u := c.as(t, worker)
		contains(t, u.succeeds("async", "dead"), r.id(), "n0", "status 500")
		contains(t, u.fails("async", "result", r.id()), "dead letter")
		contains(t, u.fails("async", "retry", "nonesuch"), "nonesuch")
		contains(t, u.fails("async", "discard", ""), "empty")
		mended.Store(true)
		equal(t, "retry", u.succeeds("async", "retry", "--all", "--function", "again"), "1 queued again\n")
		equal(t, "result", u.with("DUNLIN_ADMIN_TOKEN=wrong").succeeds("async", "result", "--wait", r.header.Get("Location")), "mended=true")
		equal(t, "second callback", receive(t, "the callback", posted).header.Get("X-Function-Status"), "200")

		id := strings.TrimSpace(u.succeeds("invoke", "again", "--async", "-H", handlerHeader+": "+flaky))
		var result struct{ State, Body string }
		must.Succeed(t, json.Unmarshal([]byte(u.succeeds("async", "result", id, "--wait", "--json")), &result))
		equal(t, "result", result.State+" "+result.Body, "done mended=true")
		equal(t, "counts", strings.Join(strings.Fields(lines(u.succeeds("async", "--function", "again"))[1])[2:], " "), "0 0 2 0")
		equal(t, "discard", u.succeeds("async", "discard", id), "1 discarded\n")
		contains(t, u.fails("async", "result", id), "no live node has")
	})
}

func TestAsyncDrainAndRedelivery(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, merged(settings{"slots": 1}, callsBack), noFunctions())
	n, other := nodes[0], nodes[1]
	ids, finish := make(chan string, 16), make(chan struct{})
	defer close(finish)
	held := servedBy(func(_ http.ResponseWriter, r *http.Request) {
		ids <- r.Header.Get("X-Call-Id")
		select {
		case <-finish:
		case <-r.Context().Done():
		}
	})
	callback, posted := receiveCallbacks(t)
	first := submit(n, "work", held, callback).accepted(t)
	equal(t, "first delivery", receive(t, "the call", ids), first.id())
	n.Kill()
	get(other, first.header.Get("Location")).fails(t, http.StatusServiceUnavailable, httperr.Unreachable)
	c.start(n)
	equal(t, "delivery after the crash", receive(t, "the call", ids), first.id())

	second := submit(n, "work", held).accepted(t)
	awaitMetric(t, n, "queued_calls", 1)
	n.Signal(syscall.SIGTERM)
	awaitMetric(t, n, "queued_calls", 0)
	late := submit(n, "work", header("X-Call-Id", "late")).accepted(t)
	equal(t, "node of a call that came during the drain", asyncCalls(t, other, "id=late")[0].Node, other.Name)
	finish <- struct{}{}
	equal(t, "callback", receive(t, "the callback", posted).id(), first.id())
	equal(t, "exit status", n.ExitCode(), 0)
	equal(t, "deliveries begun during the drain", len(ids), 0)

	c.start(n)
	equal(t, "delivery after the drain", receive(t, "the call", ids), second.id())
	finish <- struct{}{}
	for _, r := range []reply{first, second, late} {
		r.reaches(t, other, adminapi.AsyncDone).ok(t)
	}
	equal(t, "repeats", len(ids), 0)
}

func TestAsyncCallsSurviveKills(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	c, nodes := form(t, settings{"slots": 4, "queue": 2, "async_backoff": "5ms", "async_attempts": 2})
	n := nodes[0]
	// One call in ten always fails.
	doomed := func(text string) bool { return strings.HasSuffix(text, "0") }
	work := servedBy(func(w http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body)
		if time.Sleep(2 * time.Millisecond); doomed(string(text)) {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprintf(w, "%s %s", r.Header.Get("X-Call-Id"), text)
	})
	var acknowledged sync.Map
	var sent, count atomic.Int64
	flow := startCalls(t, 8, nodes, func(n *node) reply {
		text := fmt.Sprint(sent.Add(1))
		if r := submit(n, "work", work, body([]byte(text))); r.err == nil && r.status == http.StatusAccepted {
			acknowledged.Store(text, r)
			count.Add(1)
		}
		time.Sleep(10 * time.Millisecond)
		return reply{status: http.StatusOK}
	})
	for range 6 {
		// Some kills come while the node starts, and the rest under load.
		if enough := count.Load() + 20; random.IntN(4) > 0 {
			must.Eventually(t, "more calls are accepted", func() bool { return count.Load() >= enough })
		}
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond))))
		n.Kill()
		must.Succeed(t, n.Start())
	}
	c.await()
	flow.pass(20)
	flow.stop()
	for text, r := range acknowledged.Range {
		accepted, want := r.(reply), adminapi.AsyncDone
		if doomed(text.(string)) {
			want = adminapi.AsyncDead
		}
		result := accepted.reaches(t, n, want)
		equal(t, "result", result.callState()+" "+result.body, fmt.Sprintf("%s %s %s", want, accepted.id(), text))
	}
	t.Log(count.Load(), "calls were acknowledged")
}
