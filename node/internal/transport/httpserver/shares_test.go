package httpserver

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// caller makes requests from one loopback address, as that of a proxy if it has a client.
type caller struct{ from, client string }

func (c caller) get(ctx context.Context, url string) (status int) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.from)}}
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	r.Header.Set("X-Forwarded-For", c.client)
	reply, err := (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return 0
	}
	reply.Body.Close()
	return reply.StatusCode
}

func TestOneAddressHasAllUntilAnotherComes(t *testing.T) {
	if probe, err := net.Listen("tcp", "127.0.0.2:0"); err != nil {
		t.Skip("loopback has only one address:", err)
	} else {
		probe.Close()
	}
	for name, c := range map[string]struct{ greedy, disguised, other caller }{
		"direct":         {caller{"127.0.0.2", ""}, caller{"127.0.0.2", "192.0.2.9"}, caller{"127.0.0.3", ""}},
		"behind a proxy": {caller{"127.0.0.1", "2001:db8::1"}, caller{"127.0.0.1", "192.0.2.9, 2001:db8:0:1::2"}, caller{"127.0.0.1", "192.0.2.2"}},
	} {
		t.Run(name, func(t *testing.T) {
			const limit = 32
			var active, held atomic.Int64
			limits := newGroup(time.Minute).limits
			limits.MaxConnections, limits.TrustedProxies = limit, []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
			s := httptest.NewUnstartedServer(nil)
			s.Config = New(limits, &active, nil).Server(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/function/hold" {
					held.Add(1)
					<-r.Context().Done()
				}
			}))
			s.Start()
			defer s.Close()
			var holders sync.WaitGroup
			defer holders.Wait()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			for range limit {
				holders.Go(func() { c.greedy.get(ctx, s.URL+"/function/hold") })
			}
			must.Eventually(t, "a client that is alone has every place", func() bool { return held.Load() == limit })
			expect := func(who caller, path string, status int, left int64) {
				t.Helper()
				if got := who.get(ctx, s.URL+path); got != status {
					t.Fatalf("%v got status %d for %s, want %d", who, got, path, status)
				}
				must.Eventually(t, "the right number of requests is left", func() bool { return active.Load() == left })
			}
			expect(c.other, "/healthz", http.StatusOK, limit)
			expect(c.disguised, "/function/f", http.StatusServiceUnavailable, limit)
			expect(c.other, "/function/f", http.StatusOK, limit-1)
			expect(c.disguised, "/function/f", http.StatusServiceUnavailable, limit-1)
			expect(c.other, "/function/f", http.StatusOK, limit-1)
		})
	}
}
