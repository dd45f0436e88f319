package dispatch

import (
	"bufio"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// discard is a client that keeps nothing.
type discard http.Header

func (w discard) Header() http.Header       { return http.Header(w) }
func (discard) WriteHeader(int)             {}
func (discard) Write(b []byte) (int, error) { return len(b), nil }

// BenchmarkLocalCall has default settings, and an instance that allocates nothing.
func BenchmarkLocalCall(b *testing.B) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		for lines, reply := bufio.NewScanner(conn), []byte("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"); err == nil && lines.Scan(); {
			if len(lines.Bytes()) == 0 {
				_, err = conn.Write(reply)
			}
		}
	}()
	d, pool := newLoneDispatcher(b, zap.NewNop()), must.Get(proxy.NewPool(proxy.Config{URL: "http://" + listener.Addr().String()}))
	defer pool.Close()
	d.Host("f", Hosting{Terms: peerlink.Function{Name: "f", Timeout: time.Minute}, Endpoints: []*Endpoint{d.NewInstance("f", "", 0).NewEndpoint(pool, nil)}})
	request, w := httptest.NewRequest(http.MethodGet, Prefix+"f", nil), discard{}
	b.ReportAllocs()
	for b.Loop() {
		clear(w)
		d.ServeHTTP(w, request)
	}
	if last := d.History.Calls(1, false)[0]; last.Status != http.StatusOK {
		b.Errorf("the last call ended as %+v", last)
	}
}
