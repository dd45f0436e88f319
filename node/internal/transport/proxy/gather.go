package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

const (
	// A reply that takes this long over smallPart bytes counts as a stream. One that has
	// given its length gets longer.
	smallPart                   = 64 << 10
	gatherWait, gatherSizedWait = 100 * time.Millisecond, time.Second
	// The rest of a stream is held back in parts of partSize, or what comes within partWait.
	partSize, partWait = 1 << 20, 2 * time.Millisecond
)

// Gather reads the body ahead, so that the upstream is done with the call although its
// reply has not left. Afterwards the reply may be complete. If it is not, or is an upgrade,
// no further byte of it goes to the client until release, called after the byte was read,
// has returned nil. room is asked before each read whether to go on from that size.
func (r *Response) Gather(room func(size int) bool, release func() error) error {
	if r.release = release; r.complete || r.Upgraded() {
		return nil
	}
	wait := gatherWait
	if r.body.framing == sized {
		wait = gatherSizedWait
	}
	if err := r.readAhead(wait, room); err != nil {
		return err
	}
	if r.body.ended && len(r.body.trailers) == 0 && (r.upload == nil || r.upload.delivered()) {
		r.complete, r.whole, r.ahead, r.announced = true, string(r.ahead), nil, nil
		if r.body.framing != sized {
			r.fields = append(r.fields, field{"Content-Length", strconv.Itoa(len(r.whole))})
		}
		r.finish(true)
	}
	return nil
}

// readAhead adds to r.ahead for as long as each smallPart comes within the wait.
func (r *Response) readAhead(wait time.Duration, room func(size int) bool) error {
	q, c := r.req, r.conn
	if !r.unwatch() {
		return r.fail(ClientGone, net.ErrClosed)
	}
	c.timed = true
	for parts := -1; !r.body.ended && q.ended(time.Now()) == nil; {
		if parts < len(r.ahead)/smallPart {
			parts = len(r.ahead) / smallPart
			_ = c.stream.SetReadDeadline(time.Now().Add(wait)) // If c is closed, the next read says so.
		}
		data, err := r.body.next(c)
		r.ahead = append(r.ahead, data...)
		if errors.Is(err, errNeedMore) {
			if !room(len(r.ahead)) {
				break
			}
			if err = r.more(); errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
		}
		if err != nil {
			return r.fail(Broken, err)
		}
	}
	r.watched = true
	c.watch(q.ctx, q.opts.Cutoff, time.Now())
	return nil
}

// more waits for more of the body, or for the close that ends it.
func (r *Response) more() error {
	err := r.conn.fill()
	if errors.Is(err, io.EOF) && r.body.framing == untilClose {
		r.body.ended = true
		return nil
	}
	return err
}

// streamParts relays the body of a reply that Gather has left incomplete.
func (r *Response) streamParts(w http.ResponseWriter, rc *http.ResponseController) error {
	for {
		_, err := w.Write(r.ahead)
		if err == nil && !r.body.ended {
			err = flush(rc)
		}
		if err != nil {
			return r.req.blame(ClientGone, err)
		}
		if r.ahead = r.ahead[:0]; r.body.ended {
			return nil
		}
		for len(r.ahead) == 0 && !r.body.ended {
			data, err := r.body.next(r.conn)
			if r.ahead = append(r.ahead, data...); errors.Is(err, errNeedMore) {
				err = r.more()
			}
			if err != nil {
				return r.fail(Broken, err)
			}
		}
		if err := r.readAhead(partWait, func(size int) bool { return size < partSize }); err != nil {
			return err
		}
		if err := r.release(); err != nil {
			return r.req.blame(Broken, err)
		}
	}
}

// released is an upgraded connection whose bytes are held back.
type released struct {
	net.Conn
	release func() error
}

func (c released) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		if err := c.release(); err != nil {
			return 0, err
		}
	}
	return n, err
}
