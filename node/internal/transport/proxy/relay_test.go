package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestOneCutoffGovernsEveryHop(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		function := serve(t, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(must.Get(time.ParseDuration(r.URL.RawQuery))):
				fmt.Fprint(w, "done")
			case <-r.Context().Done():
			}
		})
		rt.to(t, function, gateway{timeout: patience}).get("?150ms").want(t, 200, "done")
		f := rt.to(t, function, gateway{timeout: 50 * time.Millisecond})
		for range 2 { // The client's connection must survive the first.
			if got := f.get("?1h"); got.status != 504 {
				t.Fatalf("got %+v", got)
			}
			f.wantOutcome(t, Timeout)
		}
	})
}

func TestEventsArriveAsTheyAreWritten(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		events := make(chan string)
		defer close(events)
		f := rt.to(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			for event := range events {
				fmt.Fprint(w, event)
				w.(http.Flusher).Flush()
			}
		}), gateway{})
		resp, err := f.client.Get(f.url)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		in := bufio.NewReader(resp.Body)
		for _, event := range []string{"data: 1\n", "data: 2\n"} {
			events <- event
			if got, err := in.ReadString('\n'); got != event {
				t.Fatalf("got %q, %v", got, err)
			}
		}
	})
}

func TestWebSocketOutlivesTheCutoffUntilCancelled(t *testing.T) {
	everyHTTP1Route(t, func(t *testing.T, rt route) {
		const timeout = time.Second
		ended := make(chan struct{})
		drain, endDrain := context.WithCancel(t.Context())
		defer endDrain()
		f := rt.to(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			defer close(ended)
			c := websocket.NetConn(context.Background(), must.Get(websocket.Accept(w, r, nil)), websocket.MessageText)
			defer c.Close()
			_, _ = io.Copy(c, c)
		}), gateway{timeout: timeout, drain: drain})
		ws, _, err := websocket.Dial(t.Context(), f.url, nil) //nolint:bodyclose // The library owns the body.
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = ws.CloseNow() }()
		time.Sleep(timeout)
		if err := ws.Write(t.Context(), websocket.MessageText, []byte("late")); err != nil {
			t.Fatal(err)
		}
		if _, got, err := ws.Read(t.Context()); string(got) != "late" {
			t.Fatalf("got %q, %v", got, err)
		}
		endDrain()
		f.wantOutcome(t, 0)
		receive(t, ended)
	})
}

func TestTunnelKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	everyHTTP1Route(t, func(t *testing.T, rt route) {
		f := rt.to(t, serveRaw(t, func(c net.Conn, in *bufio.Reader) {
			must.Get(http.ReadRequest(in))
			fmt.Fprint(c, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\nhello ")
			fmt.Fprintf(c, "%s", must.Get(io.ReadAll(in)))
		}), gateway{})
		c, in := f.dial(t, "GET /f HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: raw\r\n\r\nearly")
		if got := readReply(in); got.status != 101 || got.header.Get("Upgrade") != "raw" {
			t.Fatalf("got %+v", got)
		}
		_ = c.(*net.TCPConn).CloseWrite()
		if got, err := io.ReadAll(in); string(got) != "hello early" {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestRequestHeadersAreFiltered(t *testing.T) {
	everyHTTP1Route(t, func(t *testing.T, rt route) {
		seen := make(chan *http.Request, 1)
		function := serve(t, func(_ http.ResponseWriter, r *http.Request) { seen <- r })
		f := rt.to(t, function, gateway{admit: func(q *Request) {
			q.SetHeader("x-call-id", "ours\r\nInjected: 1")
			q.SetHeader("X-Removed", "")
			q.SetHeader("X-Dunlin-Peer-Hops", "1")
		}})
		_, in := f.dial(t, "GET /f HTTP/1.1\r\n"+strings.Join([]string{
			"Host: front", "Connection: X-Hop, upgrade, X-Call-Id", "X-Hop: 1", "Keep-Alive: 1", "TE: gzip", "Upgrade: h2c",
			"Proxy-Authorization: x", "X-Dunlin-Key: k", "X-Dunlin-Peer-Tenant: t", "X_Dunlin_Peer_Tenant: t", "X-Removed: 1",
			"X-Call-Id: theirs", "X-Many: 1", "X-Many: 2", "Authorization: mine", "X-Forwarded-For: earlier", "X-Forwarded-Proto: ftp",
		}, "\r\n")+"\r\n\r\n")
		readReply(in).want(t, 200, "")
		want := http.Header{
			"X-Call-Id": {"ours  Injected: 1"}, "X-Many": {"1", "2"}, "Authorization": {"mine"},
			"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"front"}, "X-Forwarded-Proto": {"http"},
		}
		if got := <-seen; fmt.Sprint(got.Header) != fmt.Sprint(want) || got.Host != "front" {
			t.Errorf("got %v at %s\nwant %v", got.Header, got.Host, want)
		}
	})
}

func TestReplyHeadersAreFiltered(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		got := rt.to(t, serveText(t, "HTTP/1.1 200 OK\r\nConnection: x-hop, close\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n"+
			"set-cookie: a=1\r\nSet-Cookie: b=2\r\nx-dunlin-error: fake\r\nDate: then\r\nContent-Length: 6\r\nContent-Length: 6\r\n\r\n<html>"),
			gateway{}).get("")
		got.want(t, 200, "<html>")
		want := http.Header{"Set-Cookie": {"a=1", "b=2"}, "Date": {"then"}, "Content-Length": {"6"}}
		if fmt.Sprint(got.header) != fmt.Sprint(want) {
			t.Errorf("got %v", got.header)
		}
	})
}

func TestTrustedHeadersPassButTheCallersWin(t *testing.T) {
	pool := poolFor(t, Config{Trusted: true, URL: serveText(t, "HTTP/1.1 200 OK\r\nX-Dunlin-Node: n1\r\nX-Dunlin-Peer-Load: 3\r\n"+
		"X-Call-Id: theirs\r\nServer-Timing: db\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")})
	f := route{}.open(t, gateway{pools: []*Pool{pool}})
	f.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		req := must.Get(NewRequest(w, r, Options{}))
		defer req.Close()
		resp := must.Get(pool.Send(req))
		if !resp.Complete() || resp.whole != "ok" || resp.DialTime <= 0 || resp.Header("x-dunlin-peer-load") != "3" || pool.idleCount() != 1 {
			t.Errorf("response is %+v", resp)
		}
		w.Header().Set("X-Call-Id", "ours")
		w.Header().Set("Server-Timing", "queue")
		w.Header().Set("Date", "now")
		_ = resp.Relay(w)
	})
	want := http.Header{
		"X-Dunlin-Node": {"n1"}, "X-Call-Id": {"ours"}, "Server-Timing": {"queue", "db"}, "Date": {"now"}, "Content-Length": {"2"},
	}
	if got := f.get(""); fmt.Sprint(got.header) != fmt.Sprint(want) {
		t.Errorf("got %v", got.header)
	}
}

func TestTargetArrivesUnchanged(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		function := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
		plain, based := rt.to(t, function, gateway{}), rt.to(t, function+"/base", gateway{})
		for _, target := range []string{"/a%2Fb", "/a//b", "//a", "/a/", "/", "/../%2e", "/?a=1;b=2", "/x?", "", "?a=%zz"} {
			based.get(target).want(t, 200, "/base"+target)
			plain.get(target).want(t, 200, "/"+strings.TrimPrefix(target, "/"))
		}
	})
}

func TestOddTargets(t *testing.T) {
	if got := string(appendTarget(nil, "/base/", "/a b\r\n")); got != "/base/a%20b%0D%0A" {
		t.Errorf("got %q", got)
	}
	r := must.Get(http.ReadRequest(bufio.NewReader(strings.NewReader("GET http://host/a%2fb|c?d HTTP/1.1\r\n\r\n"))))
	if got := RawTarget(r); got != "/a%2fb|c?d" {
		t.Errorf("got %q", got)
	}
}

func TestFunctionsOwnReplyComesBack(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			var status int
			must.Get(fmt.Sscan(r.URL.RawQuery, &status))
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Content-Length", "4")
			w.WriteHeader(status)
			fmt.Fprint(w, "mine")
		}), gateway{})
		for status, body := range map[int]string{201: "mine", 204: "", 302: "mine", 304: "", 404: "mine", 503: "mine", 799: "mine"} {
			got := f.get(fmt.Sprint("?", status))
			if got.want(t, status, body); got.header.Get("Location") != "/elsewhere" {
				t.Errorf("%d: %v", status, got.header)
			}
		}
		head := f.do(f.request("HEAD", "?200", nil))
		if head.want(t, 200, ""); head.header.Get("Content-Length") != "4" {
			t.Errorf("HEAD: %v", head.header)
		}
	})
}

func TestFramings(t *testing.T) {
	for name, text := range map[string]string{
		"until close":        "HTTP/1.0 200 OK\r\n\r\nhello",
		"bare line feeds":    "HTTP/1.1 200\nContent-Length: 5\n\nhello",
		"chunk extensions":   "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n003\r\nllo\r\n0\r\n\r\n",
		"chunks over length": "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\nA: b\r\n\r\n",
		"space before colon": "HTTP/1.1 200 OK\r\nContent-Length \t: 5\r\n\r\nhello and more",
		"unasked 100":        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello and more",
		"long head":          "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 20<<10) + "\r\nContent-Length: 5\r\n\r\nhello",
	} {
		t.Run(name, func(t *testing.T) {
			url := serveText(t, text)
			route{}.to(t, url, gateway{}).get("").want(t, 200, "hello")
			trickle := poolFor(t, Config{URL: url, Dial: func(context.Context) (net.Conn, error) {
				c, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
				return byteAtATime{c}, err
			}})
			route{}.open(t, gateway{pools: []*Pool{trickle}}).get("").want(t, 200, "hello")
		})
	}
}

type byteAtATime struct{ net.Conn }

func (c byteAtATime) Read(p []byte) (int, error) { return c.Conn.Read(p[:1]) }

func TestMalformedReplyIsABadGateway(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	for _, text := range []string{
		"", "SSH-2.0\r\n", ok + "Half", "HTTP/1.1 20 OK\r\n\r\n", "HTTP/1.1 -20 OK\r\n\r\n", "HTTP/2 200\r\n\r\n",
		ok + "No colon\r\n\r\n", ok + "A: b\x00\r\n\r\n", ok + "A: b\r\n folded\r\n\r\n", ok + "A: b\r\n C: d\r\n\r\n", ok + " : d\r\n\r\n",
		ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx", ok + "Content-Length: -1\r\n\r\n",
		ok + "Transfer-Encoding: gzip\r\n\r\n", ok + "Transfer-Encoding: chunked\r\n\r\nzz\r\n",
		ok + "Transfer-Encoding: chunked\r\n\r\n1\r\nlong\r\n", ok + strings.Repeat("A: b\r\n", 20_000) + "\r\n",
		"HTTP/1.1 101 Unasked\r\n\r\n", strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 300) + ok + "\r\n",
	} {
		if got := (route{}).to(t, serveText(t, text), gateway{}).get(""); got.status != 502 {
			t.Errorf("%.60q gave %+v", text, got)
		}
	}
}

func TestBrokenReplyNeverLooksComplete(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		for _, framing := range []string{"Content-Length: 9\r\n\r\npart", "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"} {
			f := rt.to(t, serveText(t, "HTTP/1.1 200 OK\r\n"+framing), gateway{})
			if got := f.get(""); got.err == nil {
				t.Errorf("%q gave %+v", framing, got)
			}
			f.wantOutcome(t, Broken)
			if !rt.http2 {
				_, in := f.dial(t, "GET /f HTTP/1.0\r\n\r\n")
				if got := readReply(in); got.err == nil {
					t.Errorf("%q over HTTP/1.0 gave %+v", framing, got)
				}
			}
		}
	})
}

func TestInterimRepliesAndTrailersPass(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			h.Set("Link", "</early>")
			w.WriteHeader(http.StatusEarlyHints)
			h.Del("Link")
			h.Set("Trailer", "X-Sum, X-Dunlin-Node")
			_, _ = w.Write(must.Get(io.ReadAll(r.Body)))
			h.Set("X-Sum", r.Trailer.Get("X-Sum")+r.Trailer.Get("X-Dunlin-Key"))
			h.Set("X-Dunlin-Node", "fake")
			h.Set(http.TrailerPrefix+"X-Surprise", "1")
		}), gateway{})
		var hints []string
		req := f.request("POST", "", unsized("body"))
		req.Trailer = http.Header{"X-Sum": {"7"}, "X-Dunlin-Key": {"secret"}}
		got := f.do(req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
				hints = append(hints, fmt.Sprint(code, h.Get("Link")))
				return nil
			},
		})))
		got.want(t, 200, "body")
		if fmt.Sprint(got.trailer) != "map[X-Sum:[7] X-Surprise:[1]]" || got.header.Get("Link") != "" ||
			!slices.Equal(hints, []string{"103</early>"}) {
			t.Errorf("got %+v after %q", got, hints)
		}
	})
}

func TestSlowReaderCannotHoldACall(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		f := rt.to(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			for block := make([]byte, 1<<20); writeAll(w, block); {
				continue
			}
		}), gateway{timeout: 500 * time.Millisecond})
		if resp, err := f.client.Get(f.url); err == nil {
			defer resp.Body.Close()
		}
		f.wantOutcome(t, Timeout)
	})
}

func TestLeavingClientCancelsTheFunction(t *testing.T) {
	everyRoute(t, func(t *testing.T, rt route) {
		for _, stage := range []string{"waiting", "replying", "uploading"} {
			started, cancelled := make(chan struct{}), make(chan struct{})
			f := rt.to(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
				if stage == "replying" {
					w.(http.Flusher).Flush()
				}
				close(started)
				_, _ = io.Copy(io.Discard, r.Body)
				<-r.Context().Done()
				close(cancelled)
			}), gateway{})
			ctx, leave := context.WithCancel(t.Context())
			req := f.request("GET", "", nil)
			body, upload := io.Pipe()
			if stage == "uploading" {
				req = f.request("POST", "", body)
				go fmt.Fprint(upload, "start")
			}
			go f.do(req.WithContext(ctx))
			receive(t, started)
			leave()
			f.wantOutcome(t, ClientGone)
			receive(t, cancelled)
			upload.Close()
		}
	})
}
