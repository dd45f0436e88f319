package async

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/routing/callcontext"
)

const callbackTimeout = 30 * time.Second

// post sends a taken entry's result to its callback.
func (q *queue) post(e *entry) signal {
	again, err := q.send(e.call)
	if err != nil && q.life.Err() != nil {
		return nothing // It is still pending on disk.
	}
	next, label := proto.CloneOf(e.call), "sent"
	next.CallbackAttempts++
	switch {
	case err == nil:
		next.Callback = callbackSent
	case again && int(next.CallbackAttempts) < q.Settings.AsyncCallbackAttempts:
		next.DueNs, label = time.Now().Add(backoff.Jitter(q.retryDelay(int(next.CallbackAttempts)))).UnixNano(), "retried"
	default:
		next.Callback, label = callbackFailed, "failed"
		q.rateLog().Warn("cannot post the result of an async call", zap.String("call", next.Id), zap.String("host", next.CallbackHost), zap.Error(err))
	}
	// A dead letter keeps the cause of its death.
	if next.State == done {
		if next.Error = ""; err != nil {
			next.Error = excerpt("callback: " + err.Error())
		}
	}
	q.record(e, change{call: next})
	q.metrics.callbacks.WithLabelValues(label).Inc()
	if err != nil {
		return nothing
	}
	return passed
}

// postBeforeLeaving gives the callback of a call that ended during a drain one try.
// The entry has been handed back.
func (q *queue) postBeforeLeaving(e *entry) {
	q.mu.Lock()
	wanted := q.draining.Load() && e.lane != nil && e.call.Callback == callbackPending
	if wanted {
		e.take()
	}
	q.mu.Unlock()
	if wanted {
		q.post(e)
	}
}

// send makes one try, and after a failure says whether another is worth while.
func (q *queue) send(c *asyncv1.Call) (again bool, err error) {
	result := new(asyncv1.Result)
	if err := q.read(resultKey, c.Sequence, result); err != nil {
		return errors.Is(err, atrest.ErrNoKey), err
	}
	ctx, cancel := context.WithTimeout(q.life, callbackTimeout)
	defer cancel()
	asked := headersFromWire(result.RequestHeaders)
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, asked.Get(callbackHeader), bytes.NewReader(result.Body))
	if err != nil {
		return false, err
	}
	r.Header = headersFromWire(result.Headers)
	r.Header.Set(callIDHeader, c.Id)
	r.Header.Set("X-Function-Name", c.Function)
	r.Header.Set("X-Function-Status", strconv.Itoa(int(result.Status)))
	r.Header.Set("X-Duration-Seconds", fmt.Sprintf("%f", time.Duration(result.DurationNs).Seconds()))
	r.Header.Set(adminapi.AsyncStateHeader, stateNames[c.State])
	if c.Chained {
		if context := q.Vouch(c.CallbackHost, c.Tenant, callbackTimeout); context != "" {
			r.Header.Set(callcontext.Header, context)
		}
	}
	if start := asked.Get(startTimeHeader); start != "" {
		r.Header.Set(startTimeHeader, start)
	}
	if user := r.URL.User; user != nil {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	// A transport follows no redirect, and its errors leave out the URL and any
	// secret in it.
	reply, err := q.guard.posters[c.KnownCaller].RoundTrip(r)
	if err != nil {
		return !errors.Is(err, allowlist.ErrDenied), err
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 4<<10) // This only saves the connection.
	status := reply.StatusCode
	if status/100 == 2 {
		return false, nil
	}
	again = status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	return again, fmt.Errorf("%s answered with status %d", c.CallbackHost, status)
}
