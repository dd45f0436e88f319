package async

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
)

func listen(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func (f fixture) awaitCallback(location, state string) (call adminapi.AsyncCall) {
	f.t.Helper()
	must.Eventually(f.t, "the callback is "+state, func() bool {
		call = f.describe(location)
		return call.Callback == state
	})
	return call
}

func TestCallbackIsRetriedWithoutRunningTheCallAgain(t *testing.T) {
	var runs, tries atomic.Int64
	target := listen(t, func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) <= 4 {
			w.WriteHeader(http.StatusBadGateway)
		}
		body, _ := io.ReadAll(r.Body)
		user, password, _ := r.BasicAuth()
		equal(t, "request", strings.Join([]string{r.Method, r.RequestURI, string(body), user, password}, " "), "POST /done?x=1 hello u p")
		for name, want := range map[string]string{
			callIDHeader: "7", "X-Function-Name": "f", "X-Function-Status": "200", startTimeHeader: "123", "X-Own": "yes", callbackHeader: "", "Cookie": "",
		} {
			equal(t, name, r.Header.Get(name), want)
		}
		contains(t, r.Header.Get("X-Duration-Seconds"), ".")
	})
	o := options(t, func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		w.Header().Set("X-Own", "yes")
		w.Header().Set("X-Function-Status", "forged")
		w.Header().Set(callbackHeader, r.Header.Get(callbackHeader))
		echo(w, r)
	})
	o.Settings.AsyncCallbackAttempts = 3
	f := open(t, o)
	f.Start()
	url := strings.Replace(target.URL, "//", "//u:p@", 1) + "/done?x=1"
	location := f.call("f", "hello", callbackHeader, url, callIDHeader, "7", startTimeHeader, "123", "Cookie", "c")
	contains(t, f.awaitCallback(location, "failed").Error, "status 502")
	equal(t, "tries", tries.Load(), 3)
	f.stop()

	f = open(t, o)
	_, err := server{s: f.Service}.Retry(t.Context(), &asyncv1.RetryRequest{})
	must.Succeed(t, err)
	f.stop()
	f = open(t, o)
	f.Start()
	equal(t, "error", f.awaitCallback(location, "sent").Error, "")
	equal(t, "runs", runs.Load(), 1)
}

func TestCallbackReachesNoOwnPortByNameOrRedirect(t *testing.T) {
	own := listen(t, func(http.ResponseWriter, *http.Request) { t.Error("the node's own port was reached") })
	redirect := listen(t, http.RedirectHandler(own.URL, http.StatusTemporaryRedirect).ServeHTTP)
	o := options(t, echo)
	o.Site = func() (allowlist.Site, error) {
		return allowlist.Site{Closed: []netip.AddrPort{netip.MustParseAddrPort(own.Listener.Addr().String())}}, nil
	}
	f := open(t, o)
	f.Start()
	equal(t, "by address", f.try("f", "", callbackHeader, own.URL).Code, http.StatusBadRequest)
	byName := strings.Replace(own.URL, "127.0.0.1", "localhost", 1)
	contains(t, f.awaitCallback(f.call("f", "", callbackHeader, byName), "failed").Error, "own ports")
	contains(t, f.awaitCallback(f.call("f", "", callbackHeader, redirect.URL), "failed").Error, "status 307")
}

func noSite() (allowlist.Site, error) { return allowlist.Site{}, nil }

// strangers takes a caller for anonymous unless it has any key.
type strangers struct{ functions }

func (s strangers) Identify(h http.Header) (identity.Caller, error) {
	if h.Get("X-Dunlin-Key") != "" {
		return s.functions.Identify(h)
	}
	return identity.NewVerifier(nil, false).Identify(h)
}

func TestOnlyAKnownCallerReachesAPrivateServer(t *testing.T) {
	var posts atomic.Int64
	private := listen(t, func(http.ResponseWriter, *http.Request) { posts.Add(1) })
	byName := strings.Replace(private.URL, "127.0.0.1", "localhost", 1)
	o := options(t, echo)
	o.Dispatcher, o.Settings.AsyncCallbacks = strangers{functions(echo)}, must.Get(allowlist.Parse("public"))
	f := open(t, o)
	contains(t, f.try("f", "", callbackHeader, private.URL).Body.String(), "private address")
	known := f.call("f", "", callbackHeader, byName, "X-Dunlin-Key", "valid")
	f.stop()

	f = open(t, o)
	f.Start()
	f.awaitCallback(known, "sent") // This leaves a connection open.
	contains(t, f.awaitCallback(f.call("f", "", callbackHeader, byName), "failed").Error, "private address")
	equal(t, "posts", posts.Load(), 1)
}

// This calls the guard's hooks alone, and opens no socket.
func TestGuardJudgesTheResolvedAddress(t *testing.T) {
	list, err := allowlist.Parse("*.example.com")
	must.Succeed(t, err)
	g := newGuard(list, noSite)
	control := g.dialer("hooks.example.com", false).Control
	must.Succeed(t, control("tcp4", "192.0.2.1:80", nil))
	if err := control("tcp4", "169.254.1.1:80", nil); !errors.Is(err, allowlist.ErrDenied) {
		t.Errorf("a listed name that leads to a link-local address: got %v", err)
	}
	host, err := g.vet("https://Hooks.example.com/x", false)
	must.Succeed(t, err)
	equal(t, "host", host, "hooks.example.com:443")
	for _, url := range []string{"http://example.org", "http://192.0.2.1", "ftp://a.example.com:21", "a.example.com", "http://a.example.com:70000", "http:///x", "http://a.example.com/x/..//%5FDunlin/snapshot"} {
		if _, err := g.vet(url, true); err == nil {
			t.Errorf("%s was accepted", url)
		}
	}
}

func TestResultsDoNotPileUpBehindACallback(t *testing.T) {
	up := make(chan struct{})
	target := listen(t, func(http.ResponseWriter, *http.Request) { <-up })
	o, body := options(t, echo), strings.Repeat("x", 1000)
	o.Settings.AsyncMaxResults = 4 << 10
	f := open(t, o)
	f.Start()
	for range 4 {
		f.awaitCallback(f.call("f", body, callbackHeader, target.URL), "pending")
	}
	held := f.call("f", body)
	f.await(f.call("other", ""), "done")
	time.Sleep(2 * growEvery)
	equal(t, "state", f.describe(held).State, "queued")
	close(up)
	f.await(held, "done")
}

func TestACallbackToAFunctionKeepsTheTenantAndTellsFailure(t *testing.T) {
	posted := make(chan string, 1)
	target := listen(t, func(_ http.ResponseWriter, r *http.Request) {
		posted <- r.Header.Get(adminapi.AsyncStateHeader) + " " + r.Header.Get("X-Dunlin-Context")
	})
	f := open(t, options(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	f.Start()
	for path, want := range map[string]string{
		"/function/next": "dead for b/b", "/async-function/next/x?y": "dead for b/b", "/function/unknown": "dead ", "/hook": "dead ",
	} {
		f.call("f", "", callbackHeader, target.URL+path, "X-Dunlin-Tenant", "b/b")
		equal(t, path, <-posted, want)
	}
}
