package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// halfClosed is how long one direction of a tunnel may outlive the other.
const halfClosed = 10 * time.Second

// Tunnel writes a 101 reply and then carries bytes both ways, free of the
// cut-off, until a side closes, ctx ends or the pool is aborted. It returns an
// error only if the tunnel never opened; w must not be used afterwards.
func (r *Response) Tunnel(ctx context.Context, w http.ResponseWriter) error {
	defer r.finish(false)
	q, c := r.req, r.conn
	if !r.Upgraded() || c == nil {
		return &failure{Broken, errors.New("there is no upgraded connection to tunnel")}
	}
	r.unwatch()
	rc := http.NewResponseController(w)
	client, early, err := rc.Hijack()
	if err != nil {
		q.breakReply(rc)
		return q.blame(Broken, fmt.Errorf("taking over the client's connection: %w", err))
	}
	defer client.Close()
	closeBoth := func() {
		c.interrupt()
		_ = client.SetDeadline(longAgo)
	}
	c.setDeadline(time.Time{})
	_ = client.SetWriteDeadline(q.opts.Cutoff)
	if err := r.writeUpgrade(early.Writer, w.Header()); err != nil {
		return q.blame(ClientGone, err)
	}
	_ = client.SetDeadline(time.Time{})
	defer context.AfterFunc(ctx, closeBoth)()

	ended := make(chan bool, 2)
	fromClient, _ := early.Peek(early.Reader.Buffered()) // Buffered bytes cannot fail.
	go func() { ended <- carry(c.stream, client, fromClient) }()
	fromUpstream := c.stream
	if r.release != nil {
		fromUpstream = released{c.stream, r.release}
	}
	go func() { ended <- carry(client, fromUpstream, c.buffered()) }()
	if orderly := <-ended; orderly {
		defer time.AfterFunc(halfClosed, closeBoth).Stop()
	} else {
		closeBoth()
	}
	<-ended
	return nil
}

func (r *Response) writeUpgrade(out *bufio.Writer, h http.Header) error {
	r.copyFields(h)
	h.Set("Connection", "Upgrade")
	h.Set("Upgrade", r.protocol)
	// The writer keeps its first error for Flush.
	_, _ = out.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = h.Write(out)
	_, _ = out.WriteString("\r\n")
	return out.Flush()
}

// carry copies early and then src to dst. It reports whether src ended in good
// order and dst was told so.
func carry(dst, src net.Conn, early []byte) bool {
	if len(early) > 0 && !writeAll(dst, early) {
		return false
	}
	if _, err := io.Copy(dst, src); err != nil {
		return false
	}
	half, ok := dst.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}
