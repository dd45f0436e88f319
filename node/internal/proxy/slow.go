package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// ErrSlowClient is in the [BadBody] error of a call whose body stopped arriving.
var ErrSlowClient = errors.New("the client stopped sending")

type clientTimeoutKey struct{}

// WithClientTimeout bounds, for the calls under ctx, the wait for a small body and
// each pause in a streamed one. Without it only their cut-off does.
func WithClientTimeout(ctx context.Context, timeout time.Duration) context.Context {
	return context.WithValue(ctx, clientTimeoutKey{}, timeout)
}

func (q *Request) clientTimeout() time.Duration {
	timeout, _ := q.in.Context().Value(clientTimeoutKey{}).(time.Duration)
	return timeout
}

// holdBy returns when a small body must have arrived.
func (q *Request) holdBy() time.Time {
	if timeout := q.clientTimeout(); timeout > 0 && (q.opts.Cutoff.IsZero() || timeout < time.Until(q.opts.Cutoff)) {
		return time.Now().Add(timeout)
	}
	return q.opts.Cutoff
}

// read takes the next piece of a streamed body.
func (u *upload) read(q *Request, p []byte) (int, error) {
	timeout := q.clientTimeout()
	if timeout <= 0 {
		return q.in.Body.Read(p)
	}
	rc := http.NewResponseController(q.w)
	_ = rc.SetReadDeadline(time.Now().Add(timeout)) // A writer without deadlines has no client to wait for.
	if u.stopping.Load() {
		_ = rc.SetReadDeadline(longAgo) // The line above may have undone that of stop.
	}
	n, err := q.in.Body.Read(p)
	if q.in.ProtoMajor == 2 {
		_ = rc.SetReadDeadline(time.Time{}) // There it would strike while a slow function is waited for.
	}
	return n, err
}
