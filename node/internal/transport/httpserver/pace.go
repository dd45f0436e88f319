package httpserver

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// stride is how much a client must send or take within the timeout. If any byte
// would do, a trickle could last for ever.
const stride = 32 << 10

// pace gives each read of the body and each write of the reply a deadline. Time
// that the handler spends between them does not count.
func pace(w http.ResponseWriter, r *http.Request, timeout time.Duration) (http.ResponseWriter, *http.Request) {
	paced := &pacedWriter{ResponseWriter: w, rc: http.NewResponseController(w), timeout: timeout}
	if r.ContentLength != 0 {
		// The server goes by the type of its own request's body.
		r = r.WithContext(r.Context())
		r.Body = &pacedBody{ReadCloser: r.Body, w: paced, http2: r.ProtoMajor == 2}
	}
	return paced, r
}

// pacedWriter ignores the errors of setting deadlines: the read or write that
// follows has the same.
type pacedWriter struct {
	http.ResponseWriter
	rc      *http.ResponseController
	timeout time.Duration
	// readBy and writeBy are the handler's own deadlines, or zero.
	readBy, writeBy time.Time
}

func sooner(own time.Time, wait time.Duration) time.Time {
	if paced := time.Now().Add(wait); own.IsZero() || paced.Before(own) {
		return paced
	}
	return own
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pacedWriter) SetReadDeadline(t time.Time) error {
	w.readBy = t
	return nil
}

func (w *pacedWriter) SetWriteDeadline(t time.Time) error {
	w.writeBy = t
	return w.rc.SetWriteDeadline(t)
}

// send allows for the server's wait for an unread body, which comes first.
func (w *pacedWriter) send(write func() error) error {
	_ = w.rc.SetWriteDeadline(sooner(w.writeBy, w.timeout+unwantedBody))
	err := write()
	if err == nil {
		_ = w.rc.SetWriteDeadline(w.writeBy)
	}
	return err
}

func (w *pacedWriter) Write(p []byte) (sent int, err error) {
	for first := true; err == nil && (first || sent < len(p)); first = false {
		err = w.send(func() error {
			n, err := w.ResponseWriter.Write(p[sent:min(sent+stride, len(p))])
			sent += n
			return err
		})
	}
	return sent, err
}

func (w *pacedWriter) FlushError() error { return w.send(w.rc.Flush) }

func (w *pacedWriter) Flush() { _ = w.FlushError() } // The next write fails too.

type pacedBody struct {
	io.ReadCloser
	w     *pacedWriter
	http2 bool
	// got and waited count from the start of the current stride.
	got    int
	waited time.Duration
	// err is kept, since after the body's end a deadline would cancel the request.
	err error
}

func (b *pacedBody) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	began := time.Now()
	_ = b.w.rc.SetReadDeadline(sooner(b.w.readBy, b.w.timeout-b.waited))
	if n, b.err = b.ReadCloser.Read(p); b.http2 {
		_ = b.w.rc.SetReadDeadline(time.Time{}) // There it would strike between reads too.
	}
	if b.got, b.waited = b.got+n, b.waited+time.Since(began); b.got >= stride {
		b.got, b.waited = 0, 0
	}
	if errors.Is(b.err, os.ErrDeadlineExceeded) {
		b.err = &httperr.Error{
			Status: http.StatusRequestTimeout, Slug: httperr.SlowClient,
			Message: fmt.Sprintf("the body arrives too slowly; send at least %d KiB in each client_timeout of %s", stride>>10, b.w.timeout),
		}
	}
	return n, b.err
}
