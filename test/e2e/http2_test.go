package e2e_test

import (
	"bytes"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// http2Verdict opens a POST with these headers and lets send go on with it. It returns
// the first thing that the node says of the stream or the connection.
func http2Verdict(t *testing.T, n *node, headers []string, send func(*http2.Framer)) string {
	t.Helper()
	conn := dialRaw(t, gatewayOf(n), http2.ClientPreface)
	framer := http2.NewFramer(conn, conn.in)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	headers = append([]string{":method", "POST", ":scheme", "http", ":authority", "localhost", ":path", "/function/work"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		must.Succeed(t, encoder.WriteField(hpack.HeaderField{Name: headers[i], Value: headers[i+1]}))
	}
	must.Succeed(t, framer.WriteSettings())
	must.Succeed(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
	for send(framer); ; {
		frame, err := framer.ReadFrame()
		must.Succeed(t, err)
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			return frame.PseudoValue("status")
		case *http2.RSTStreamFrame:
			return fmt.Sprint("reset ", frame.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprint("go away ", frame.ErrCode)
		}
	}
}

func TestMalformedHTTP2NeverReachesAFunction(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, noFunctions(), nil)
	var runs atomic.Int64
	counted := []string{"x-test-handler", register(func(http.ResponseWriter, *http.Request) { runs.Add(1) })}
	data := func(pieces ...string) func(*http2.Framer) {
		return func(f *http2.Framer) {
			for i, piece := range pieces {
				// A whole call meanwhile gives a node that does not wait the time to start this one.
				call(nodes[0], "work").ok(t)
				_ = f.WriteData(1, i == len(pieces)-1, []byte(piece)) // The node may hang up half way, and says why.
			}
		}
	}
	sized := append([]string{"content-length", "4"}, counted...)
	bothWays(t, nodes[0], nodes[1], func(t *testing.T, n *node) {
		runs.Store(0)
		equal(t, "more than its length", http2Verdict(t, n, sized, data("test", "test")), "reset PROTOCOL_ERROR")
		equal(t, "less than its length", http2Verdict(t, n, sized, data("te")), "400")
		equal(t, "a frame over the limit", http2Verdict(t, n, counted, data(string(noise(16<<10+1)))), "go away FRAME_SIZE_ERROR")
		equal(t, "runs", runs.Load(), 0)
		equal(t, "a good one", http2Verdict(t, n, sized, data("te", "st", "")), "200")
		equal(t, "runs", runs.Load(), 1)
	})
}
