package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

type scriptedConn struct {
	net.Conn
	from io.Reader
}

func (c scriptedConn) Read(p []byte) (int, error) { return c.from.Read(p) }

// decodeReply reads one reply as Send and Relay do.
func decodeReply(from io.Reader) (r *Response, body []byte, err error) {
	c := newConn(new(Pool), scriptedConn{from: from})
	r = &Response{req: &Request{in: &http.Request{Method: http.MethodGet}}, conn: c}
	for err = r.readHead(); err == nil && !r.body.ended; {
		var data []byte
		if data, err = r.body.next(c); errors.Is(err, errNeedMore) {
			if err = c.fill(); errors.Is(err, io.EOF) && r.body.framing == untilClose {
				return r, body, nil
			}
		}
		body = append(body, data...)
	}
	return r, body, err
}

func FuzzReply(f *testing.F) {
	for _, rest := range []string{
		"Content-Length: 2\r\nX-Dunlin-Node: n\r\nConnection: a\r\nA: b\r\n\r\nokmore", "\r\nuntil the end", "Content-Length: 1\nContent-Length: 2\n\nab",
		"Transfer-Encoding: chunked\r\nTrailer: T\r\n\r\n2;x=y\r\nok\r\n0\r\nT: v\r\n\r\n", "Keep-Alive: timeout=5\r\nContent-Length: 9\r\n\r\nshort",
		"Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\nffffffffffffffff\r\n",
	} {
		f.Add([]byte("HTTP/1.1 200 OK\r\n" + rest))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, body, err := decodeReply(bytes.NewReader(data))
		_, pieced, piecedErr := decodeReply(iotest.OneByteReader(bytes.NewReader(data)))
		if (err == nil) != (piecedErr == nil) || err == nil && !bytes.Equal(body, pieced) {
			t.Fatalf("whole it is %q, %v; byte by byte %q, %v", body, err, pieced, piecedErr)
		}
		if err != nil {
			return
		}
		for _, f := range r.fields {
			if strings.HasPrefix(f.name, nodePrefix) || hopByHop(f.name, nil) || strings.ContainsAny(f.name+f.value, "\r\n\x00") {
				t.Fatalf("the header %q would reach the client", f)
			}
		}
		// net/http ignores chunks in HTTP/1.0. Where it takes the reply, the two must agree.
		if theirs, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(data)), nil); err == nil && theirs.ProtoMinor == 1 {
			defer theirs.Body.Close()
			if text, err := io.ReadAll(theirs.Body); err == nil && (theirs.StatusCode != r.Status || !bytes.Equal(text, body)) {
				t.Fatalf("it is %d %q here, and %d %q to net/http", r.Status, body, theirs.StatusCode, text)
			}
		}
	})
}

func FuzzRequestHead(f *testing.F) {
	for _, header := range []string{
		"X-Dunlin-Peer-Offer: a", "x_dunlin.key: a", "Connection: X-Dunlin-Tenant\r\nX-Dunlin-Tenant: a", "X-Dunlin_Tenant: a",
		"Transfer_Encoding: chunked", "Upgrade: h2c\r\nConnection: upgrade",
	} {
		f.Add("/a%2Fb?c d", header)
	}
	f.Fuzz(func(t *testing.T, target, headers string) {
		in, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET / HTTP/1.1\r\nHost: a\r\n" + headers + "\r\n\r\n")))
		if err != nil {
			return
		}
		q := &Request{in: in, opts: Options{Target: target}}
		q.SetHeader("X-Dunlin-Tenant", "lab/ada")
		head := string(q.appendHead(nil, &Pool{host: "b"}))
		line, block, _ := strings.Cut(head, "\r\n")
		if strings.Count(line, " ") != 2 || strings.Index(head, "\r\n\r\n") != len(head)-4 || strings.Count(head, "\n") != strings.Count(head, "\r\n") {
			t.Fatalf("%q is not one request", head)
		}
		// This is how a CGI-style function would name them.
		for line := range strings.Lines(strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(block))) {
			for _, own := range []string{"X_DUNLIN_PEER_", "X_DUNLIN_KEY:", "X_DUNLIN_ATTEMPT:", "X_DUNLIN_TENANT:", "TRANSFER_ENCODING:"} {
				if strings.HasPrefix(line, own) && line != "X_DUNLIN_TENANT: LAB/ADA\r\n" {
					t.Fatalf("the client set %q", line)
				}
			}
		}
	})
}
