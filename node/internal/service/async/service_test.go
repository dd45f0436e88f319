package async

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestWhatCountsAsAnAttempt(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	gateway := func(code int, slug, ranOn string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(nodeHeader, ranOn)
			httperr.Write(w, code, slug, "because")
		}
	}
	// The function misbehaves three times, and a call has two attempts.
	for name, c := range map[string]struct {
		bad  http.HandlerFunc
		want string
	}{
		"404":              {status(404), "done 404 after 1"},
		"own 503":          {status(503), "dead 503 after 2"},
		"408":              {status(408), "dead 408 after 2"},
		"429":              {status(429), "done 200 after 1"},
		"full cluster":     {gateway(503, httperr.Rejected, ""), "done 200 after 1"},
		"paused":           {gateway(503, httperr.Paused, ""), "done 200 after 1"},
		"host away":        {gateway(404, httperr.UnknownFunction, ""), "done 200 after 1"},
		"timeout in queue": {gateway(504, httperr.Timeout, ""), "done 200 after 1"},
		"timeout in run":   {gateway(504, httperr.Timeout, "n0"), "dead 504 after 2"},
		"bad header":       {gateway(400, httperr.BadHeader, ""), "dead 400 after 1"},
		"large reply":      {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "eleven more") }, "dead 502 after 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var runs atomic.Int64
			o := options(t, func(w http.ResponseWriter, r *http.Request) {
				if runs.Add(1) <= 3 {
					c.bad(w, r)
				} else {
					echo(w, r)
				}
			})
			o.Settings.AsyncAttempts, o.Settings.AsyncMaxBody = 2, 10
			f := open(t, o)
			f.Start()
			location := f.call("f", "")
			code := f.await(location, c.want[:4]).Code
			equal(t, "outcome", fmt.Sprintf("%s %d after %d", c.want[:4], code, f.describe(location).Attempts), c.want)
		})
	}
}

func TestNothingIsKeptForEver(t *testing.T) {
	o := options(t, func(w http.ResponseWriter, _ *http.Request) { httperr.Write(w, 503, httperr.Paused, "it is paused") })
	o.Settings.AsyncMaxAge = 50 * time.Millisecond
	f := open(t, o)
	f.Start()
	old := f.call("f", "")
	equal(t, "slug", f.await(old, "dead").Header().Get(httperr.Header), httperr.Expired)
	contains(t, f.describe(old).Error, "async_max_age")
	f.stop()

	o.Dispatcher, o.Settings.AsyncMaxAge = functions(echo), time.Hour
	o.Settings.AsyncDeadTTL, o.Settings.AsyncResultTTL = time.Millisecond, time.Millisecond
	f = open(t, o)
	f.Start()
	for _, location := range []string{old, f.call("f", "")} {
		must.Eventually(t, "the call has expired", func() bool { return f.get(location).Code == http.StatusNotFound })
	}
	f.stop()
	equal(t, "calls left on disk", len(open(t, o).queue().entries), 0)
}

func TestOnlyTheSameRequestIsADuplicate(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	var group sync.WaitGroup
	for i := range 8 {
		tracing := []string{"Traceparent", "X-B3-Spanid", "X-Datadog-Parent-Id", "Uber-Trace-Id"}[i%4]
		group.Go(func() { f.try("f", "body", callIDHeader, "1", tracing, fmt.Sprint(i)) })
	}
	group.Wait()
	equal(t, "calls stored", len(f.queue().entries), 1)
	first := f.call("f", "body", callIDHeader, "1")
	f.stop()

	f = open(t, o)
	equal(t, "the same call after a restart", f.call("f", "body", callIDHeader, "1"), first)
	f.call("f", "other", callIDHeader, "1")
	f.call("f?x", "body", callIDHeader, "1")
	f.call("g", "body", callIDHeader, "1")
	f.call("f", "body", callIDHeader, "1", "X-Dunlin-Tenant", "b/b")
	f.call("f", "body", callIDHeader, "1", "X-Own-Secret", "s")
	f.call("f", "body")
	f.call("f", "body")
	equal(t, "calls stored", len(f.queue().entries), 8)
	equal(t, "status of a fetch by ID", f.get(prefix+"@result/1").Code, http.StatusNotFound)
}

func TestRefusals(t *testing.T) {
	o, learning := options(t, echo), false
	o.Settings.AsyncMaxBody, o.Learning = 4, func() bool { return learning }
	f := open(t, o)
	equal(t, "large body", f.try("f", "12345").Code, http.StatusRequestEntityTooLarge)
	equal(t, "unknown function", f.try("unknown", "").Code, http.StatusNotFound)
	learning = true
	f.call("unknown", "1234")
	f.uploading.Add(f.inMemory)
	equal(t, "no memory for the body", f.try("f", "1").Code, http.StatusServiceUnavailable)
	equal(t, "memory left over", f.uploading.Load(), f.inMemory)
}

func TestAFullStoreLeavesRoomForOthersAndLosesNothing(t *testing.T) {
	for name, bound := range map[string]func(*setup){
		"calls": func(o *setup) { o.Settings.AsyncMaxCalls = 50 },
		"bytes": func(o *setup) { o.Settings.AsyncMaxStore = 50 << 10 },
	} {
		t.Run(name, func(t *testing.T) {
			o, body := options(t, echo), strings.Repeat("x", 980)
			bound(&o)
			f := open(t, o)
			all := f.fill("f", body)
			if len(all) < 39 || len(all) > 41 {
				t.Errorf("one function took %d of 50 places; want four fifths", len(all))
			}
			all = append(all, f.call("g", body))
			for _, function := range []string{"g", "h", "i", "j"} {
				all = append(all, f.fill(function, body)...)
			}
			all = append(all, f.call("f", body, "X-Dunlin-Tenant", "b/b"))
			f.stop()
			f = open(t, o)
			equal(t, "calls that fit after a restart", len(f.fill("f", body)), 0)
			f.Start()
			for _, location := range all {
				equal(t, "result", f.await(location, "done").Body.String(), body)
			}
			f.call("f", body)
		})
	}
}

func TestABacklogHoldsUpNoOther(t *testing.T) {
	var stuck atomic.Int64
	o := options(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/function/stuck":
			stuck.Add(1)
			<-r.Context().Done()
		case "/function/paused":
			httperr.Write(w, 503, httperr.Paused, "it is paused")
		default:
			echo(w, r)
		}
	})
	o.Settings.AsyncConcurrency = 8
	f := open(t, o)
	for range 20 {
		f.call("stuck", "")
		f.call("paused", "", "X-Dunlin-Tenant", "c/c")
	}
	f.Start()
	must.Eventually(t, "the stuck function has its share", func() bool { return stuck.Load() >= 4 })
	f.await(f.call("quick", ""), "done")
	f.await(f.call("quick", "", "X-Dunlin-Tenant", "b/b"), "done")
	equal(t, "stuck deliveries", stuck.Load(), 4)
}

func TestAResultIsKeptForItsTimeAndNewCallsAreRefusedFirst(t *testing.T) {
	o, body := options(t, echo), strings.Repeat("x", 1000)
	o.Settings.AsyncMaxResults = 5500
	f := open(t, o)
	all := []string{f.call("modest", "small")}
	for range 20 { // Those that run at once overshoot the limit.
		all = append(all, f.call("f", body))
	}
	f.Start()
	f.await(all[0], "done")
	must.Eventually(t, "the function's calls are refused", func() bool {
		q := f.queue()
		q.mu.Lock()
		defer q.mu.Unlock()
		return !q.kept.hasSpace(owner{"a/a", "f"}) && q.deliveries.active.total.calls == 0
	})
	contains(t, f.try("f", "").Body.String(), "async_max_results")
	f.await(f.call("modest", "small"), "done")
	f.queue().tidy()
	for _, location := range all {
		equal(t, "a call is gone", f.get(location).Code == http.StatusNotFound, false)
	}
	must.Eventually(t, "the calls that waited run as there is room", func() bool {
		must.Get(f.Discard(t.Context(), adminapi.AsyncFilter{State: "done"}))
		return len(must.Get(f.List(t.Context(), adminapi.AsyncFilter{}, 1)).Calls) == 0
	})
}

func TestOnlyPostedOrCountlessResultsGoEarly(t *testing.T) {
	target := listen(t, func(http.ResponseWriter, *http.Request) {})
	o := options(t, echo)
	o.Settings.AsyncMaxResults, o.Settings.AsyncMaxCalls = 2500, 5
	f := open(t, o)
	f.Start()
	modest := f.call("f", "", "X-Dunlin-Tenant", "b/b")
	f.await(modest, "done")
	var posted, tiny []string
	for i := range 3 {
		posted = append(posted, f.call("g", strings.Repeat("x", 1000), callbackHeader, target.URL))
		f.awaitCallback(posted[i], "sent")
	}
	for i := range 5 {
		tiny = append(tiny, f.call("f", ""))
		f.await(tiny[i], "done")
	}
	for _, location := range []string{posted[0], tiny[0]} {
		must.Eventually(t, "the oldest is gone", func() bool { return f.get(location).Code == http.StatusNotFound })
	}
	for _, location := range slices.Concat(posted[1:], tiny[1:], []string{modest}) {
		equal(t, "status", f.get(location).Code, http.StatusOK)
	}
}

func TestAPoolLooksOnlyAtOwnersThatMayGo(t *testing.T) {
	p, now, looks := newPool(usage{8, 1 << 20}), time.Now(), 0
	may := func(owner) bool {
		looks++
		return true
	}
	add := func(tenant string, due time.Time) {
		p.add(owner{tenant, "f"}, &entry{call: &asyncv1.Call{State: queued}}, due)
	}
	for i := range 3000 {
		add(fmt.Sprint(i), now.Add(time.Hour))
	}
	p.next(now, may)
	equal(t, "owners that are still looked at", len(p.ready), 0)
	equal(t, "the pool rests", p.rest() > time.Minute, true)
	for range 3 {
		add("busy", now)
	}
	p.next(now, may)
	add("idle", now)
	_, o := p.next(now, may)
	equal(t, "the next tenant", o.tenant, "idle")
	equal(t, "looks", looks, 2)
	for started := 0; started < 3002; started++ {
		e, o := p.next(now.Add(time.Hour), may)
		if e == nil {
			t.Fatalf("only %d calls started", started)
		}
		p.ended(o, 0, passed, now)
	}
}

func TestPaceOpensAndHalves(t *testing.T) {
	now := time.Now()
	p := pace{window: firstWindow, grown: now}
	equal(t, "open at its window", p.open(now, 8), false)
	equal(t, "open for long calls, a moment later", p.open(now.Add(growEvery), 8), true)
	p.passed(3)
	equal(t, "window after a call that it did not hold back", p.window, 12)
	p.passed(12)
	equal(t, "window after one that it did", p.window, 13)
	p.refused(now, 13, 1)
	p.refused(now, 12, 1)
	equal(t, "window after a burst of refusals", p.window, 6)
	equal(t, "open during the pause", p.open(now, 0), false)
	equal(t, "open after it", p.open(now.Add(refusalBackoff.Min), 0), true)
	p.unsent = maxUnsent
	equal(t, "open while calls wait for a slot", p.open(now.Add(time.Hour), 0), false)
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	var s Service
	s.Settings.AsyncBackoff = time.Second
	for n, most := range map[int]time.Duration{1: time.Second, 3: 4 * time.Second, 1000: maxBackoff} {
		if wait := backoff.Jitter(s.retryDelay(n)); wait > most || wait < most*3/4 {
			t.Errorf("the wait after failure %d is %s; want a little under %s", n, wait, most)
		}
	}
}
