package proxy

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), size) }

func digest(r io.Reader) string {
	hash := sha256.New()
	n, err := io.Copy(hash, r)
	return fmt.Sprintf("%d %x %v", n, hash.Sum(nil), err)
}

func TestLargeBodyIsEchoedWhileItArrives(t *testing.T) {
	const size = 20 << 20
	want := digest(noise(size))
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, echoBody), gateway{maxBody: size})
		f.client.Timeout = 0
		req := f.request("POST", "", noise(size))
		if rt.peer == rt.http2 {
			req.ContentLength = size
		}
		resp, err := f.client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if got := digest(resp.Body); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		f.wantOutcome(t, 0)
	})
}

func TestBodiesAroundTheHoldingLimit(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.ContentLength, digest(r.Body))
		}), gateway{})
		for _, size := range []int{0, 1, smallBuffer, maxHeld, maxHeld + 1, 2} {
			body := strings.Repeat("x", size)
			f.post(strings.NewReader(body)).want(t, 200, fmt.Sprint(size, digest(strings.NewReader(body))))
		}
	})
}

func TestBodyOverTheLimitIsRefused(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if n, err := io.Copy(io.Discard, r.Body); err == nil {
				t.Errorf("the function took %d bytes for a whole body", n)
			}
		}), gateway{maxBody: 100 << 10})
		for _, length := range []int64{-1, 8 << 20} {
			req := f.request("POST", "", noise(8<<20))
			req.ContentLength = length
			if got := f.do(req); got.status != 413 {
				t.Errorf("length %d: got %+v", length, got)
			}
			f.wantOutcome(t, TooLarge)
		}
	})
}

func TestBadClientBodies(t *testing.T) {
	everyHTTP1Route(t, func(t *testing.T, rt route) {
		function := serve(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		const short = 100 * time.Millisecond
		for _, c := range []struct {
			text    string
			timeout time.Duration
			status  int
		}{
			{"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\nzz\r\n", patience, 400},
			{"Content-Length: 5\r\n\r\nab", short, 504},
			{"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n", short, 504},
		} {
			_, in := rt.to(t, function, gateway{timeout: c.timeout}).dial(t, "POST /f HTTP/1.1\r\nHost: x\r\n"+c.text)
			if got := readReply(in); got.status != c.status {
				t.Errorf("%q gave %+v", c.text, got)
			}
			if _, err := in.ReadByte(); err != io.EOF {
				t.Errorf("%q left the connection with %v", c.text, err)
			}
		}
	})
}

func TestUploadContinuesAfterAnEarlyReply(t *testing.T) {
	everyHTTP1Route(t, func(t *testing.T, rt route) {
		read := make(chan string, 1)
		f := rt.to(t, serveRaw(t, func(c net.Conn, in *bufio.Reader) {
			r := must.Get(http.ReadRequest(in))
			fmt.Fprint(c, "HTTP/1.1 202 Accepted\r\nContent-Length: 2\r\n\r\nok")
			read <- digest(r.Body)
		}), gateway{})
		c, in := f.dial(t, "POST /f HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n")
		readReply(in).want(t, 202, "ok")
		must.Get(io.Copy(c, noise(1_000_000)))
		if got := receive(t, read); got != digest(noise(1_000_000)) {
			t.Errorf("the function read %s", got)
		}
	})
}

func TestFunctionMayRefuseAnUploadUnread(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "no")
		}), gateway{})
		f.post(noise(1<<30)).want(t, 403, "no")
		f.wantOutcome(t, 0)
		f.get("").want(t, 403, "no")
	})
}

func TestAnUnreadBodyNeverStartsTheNextCall(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		// It reads no bodies, and keeps its connections.
		f := rt.to(t, serveRaw(t, func(c net.Conn, in *bufio.Reader) {
			for r, err := http.ReadRequest(in); err == nil; r, err = http.ReadRequest(in) {
				fmt.Fprintf(c, "HTTP/1.1 %s Whatever\r\nServer: %s\r\nContent-Length: %d\r\n\r\n%s",
					r.URL.RawQuery, map[string]string{"PATCH": "BaseHTTP/0.6 Python/3.11.2"}[r.Method], len(r.Method), r.Method)
			}
		}), gateway{})
		for method, status := range map[string]int{"GET": 200, "DELETE": 200, "POST": 403, "PUT": 308, "PATCH": 200} {
			f.do(f.request(method, fmt.Sprint("?", status), strings.NewReader("LEFTOVER"))).want(t, status, method)
			f.get("?200").want(t, 200, "GET")
		}
	})
}

func TestClientsOwnExpect(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, echoBody), gateway{})
		for _, body := range []io.Reader{strings.NewReader("text"), unsized("text")} {
			req := f.request("POST", "", body)
			req.Header.Set("Expect", "100-continue")
			f.do(req).want(t, 200, "text")
		}
	})
}

// gatedBody is not read until its gate is closed.
type gatedBody struct {
	io.ReadCloser
	gate <-chan struct{}
}

func (b gatedBody) Read(p []byte) (int, error) {
	<-b.gate
	return b.ReadCloser.Read(p)
}

func TestClientsOwnExpectWhenTheReplyOvertakesTheUpload(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		replied := make(chan struct{})
		f := rt.to(t, serve(t, echoBody), gateway{admit: func(q *Request) { q.in.Body = gatedBody{q.in.Body, replied} }})
		req := f.request("POST", "", unsized("text"))
		req.Header.Set("Expect", "100-continue")
		resp, err := f.client.Do(req)
		close(replied)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "text" {
			t.Errorf("got %q, %v", body, err)
		}
	})
}

func TestRefusalLeavesTheBodyForAnotherTry(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		var refusals atomic.Int32
		refuser := poolFor(t, servePeer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			req := must.Get(NewRequest(w, r, Options{FromPeer: true}))
			defer req.Close()
			refusals.Add(1)
			w.Header().Set("X-Dunlin-Peer-Refused", "full")
			http.Error(w, "full", http.StatusServiceUnavailable)
		})))
		last := rt.to(t, serve(t, echoBody), gateway{}).pool
		f := rt.open(t, gateway{pools: []*Pool{refuser, unreachable(t), last}})
		f.post(strings.NewReader("held")).want(t, 200, "held")
		if refuser.idleCount() != 1 {
			t.Error("the refusal cost its connection")
		}
		large := strings.Repeat("x", 1<<20)
		f.post(strings.NewReader(large)).want(t, 200, large)
		f.post(unsized("streamed")).want(t, 200, "streamed")
		if refusals.Load() != 3 {
			t.Errorf("%d refusals", refusals.Load())
		}
	})
}

func TestClientLeavingAQueueIsNoticedWithItsBodyUnread(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux sees a close behind unread data")
	}
	queued := make(chan struct{})
	f := route{}.to(t, serve(t, echoBody), gateway{admit: func(q *Request) {
		close(queued)
		select {
		case <-q.Context().Done():
		case <-t.Context().Done():
		}
	}})
	c, _ := f.dial(t, "POST /f HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n"+strings.Repeat("x", 10_000))
	receive(t, queued)
	c.Close()
	f.wantOutcome(t, ClientGone)
}
