package httpserver

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func newGroup(timeout time.Duration) *Group {
	return New(Limits{MaxConnections: 8, MaxHeader: 4 << 10, ClientTimeout: timeout, HeaderTimeout: time.Minute, IdleTimeout: time.Minute}, new(atomic.Int64), nil)
}

type quietWriter struct{ http.ResponseWriter }

func (quietWriter) SetReadDeadline(time.Time) error { return nil }

func passOneCall(tb testing.TB) func() {
	server := newGroup(time.Minute).Server(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	conn, _ := net.Pipe()
	r := httptest.NewRequestWithContext(server.ConnContext(tb.Context(), conn), http.MethodPost, "/function/f", strings.NewReader("body"))
	var w http.ResponseWriter = quietWriter{}
	return func() { server.Handler.ServeHTTP(w, r) }
}

func TestACallAllocatesNothingAtTheDoor(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, passOneCall(t)); allocations != 0 {
		t.Errorf("it allocates %v times", allocations)
	}
}

func BenchmarkCall(b *testing.B) {
	for pass := passOneCall(b); b.Loop(); {
		pass()
	}
}

func serveHTTP2(t *testing.T, timeout time.Duration, handler http.HandlerFunc) *httptest.Server {
	s := httptest.NewUnstartedServer(nil)
	s.Config, s.EnableHTTP2 = newGroup(timeout).Server(handler), true
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

// The connection is still read, so only the stream's own deadline can end it.
func TestAStreamThatIsNotReadIsReset(t *testing.T) {
	ended := make(chan error, 1)
	s := serveHTTP2(t, 500*time.Millisecond, func(w http.ResponseWriter, _ *http.Request) {
		_, err := w.Write(make([]byte, 16<<20))
		ended <- err
	})
	response, err := s.Client().Get(s.URL + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the write ended with %v", err)
	}
}

// A followed log is silent for long, and a slow disk holds up an upload.
func TestTheHandlersOwnPausesDoNotCount(t *testing.T) {
	const timeout = 500 * time.Millisecond
	s := serveHTTP2(t, timeout, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(w, r.Body, 10) // The client checks what arrives.
		w.(http.Flusher).Flush()
		time.Sleep(timeout + unwantedBody + 100*time.Millisecond)
		_, _ = io.Copy(w, r.Body)
	})
	sent := bytes.Repeat([]byte("data"), 1<<19)
	response, err := s.Client().Post(s.URL+"/system/files", "", bytes.NewReader(sent))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes came back: %v", len(got), len(sent), err)
	}
}
