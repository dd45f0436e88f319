package async

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
)

// verdict is what a delivery means for its call.
type verdict int

const (
	// answered: the reply is the result.
	answered verdict = iota
	// turnedAway: it did not run, and is tried again without counting.
	turnedAway
	// failed: it is tried again while it has attempts left.
	failed
	// hopeless: another attempt would end the same way.
	hopeless
	// unsent: it is given up without a delivery.
	unsent
)

type outcome struct {
	verdict verdict
	result  *asyncv1.Result
	// problem is empty for a call that was answered.
	problem    string
	retryAfter time.Duration
}

// failure is an outcome whose result is an error of the node's own.
func failure(v verdict, status int, slug, message string) outcome {
	w := newRecorder(0)
	httperr.Write(w, status, slug, message)
	return outcome{verdict: v, result: w.result(), problem: excerpt(message)}
}

// excerpt makes text from anywhere fit to be kept with a call.
func excerpt(text string) string {
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), 300)]), "?")
}

// recorder takes a delivery's reply in place of a client.
type recorder struct {
	header           http.Header
	status           int
	body             []byte
	limit            int64
	tooLarge, broken bool
}

func newRecorder(limit int64) *recorder { return &recorder{header: http.Header{}, limit: limit} }

func (w *recorder) Header() http.Header { return w.header }

func (w *recorder) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
	}
}

// Write drops what is over the limit, and lets the function finish.
func (w *recorder) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.header.Get(httperr.Header) == "" && int64(len(w.body)+len(data)) > w.limit {
		w.tooLarge, w.body = true, nil
	}
	if !w.tooLarge {
		w.body = append(w.body, data...)
	}
	return len(data), nil
}

// SetWriteDeadline with the first second of 1970 is how the proxy breaks off a reply.
func (w *recorder) SetWriteDeadline(t time.Time) error {
	// That is not measured from now, since a clock without a battery starts in 1970.
	w.broken = w.broken || !t.IsZero() && t.Unix() <= 1
	return nil
}

func (w *recorder) result() *asyncv1.Result {
	return &asyncv1.Result{Status: int32(w.status), Body: w.body, Headers: headersToWire(w.header, func(name string) bool {
		switch name {
		// A function that echoes X-Callback-Url must not start a chain without end.
		case "Connection", "Content-Length", "Trailer", callbackHeader:
			return false
		}
		return !strings.HasPrefix(name, http.TrailerPrefix)
	})}
}

func (w *recorder) outcome() outcome {
	slug := w.header.Get(httperr.Header)
	switch {
	case w.broken || w.status == 0:
		return failure(failed, http.StatusBadGateway, httperr.FunctionFailed, "the function's reply broke off")
	case w.tooLarge:
		return failure(hopeless, http.StatusBadGateway, httperr.BodyTooLarge,
			fmt.Sprintf("the function's reply, with status %d, is over the async_max_body of %d bytes", w.status, w.limit))
	case slug != "":
		return w.gatewayError(slug)
	}
	out := outcome{result: w.result()}
	switch {
	case w.status == http.StatusTooManyRequests:
		seconds, _ := strconv.ParseUint(w.header.Get("Retry-After"), 10, 16) // A date counts as none.
		out.verdict, out.retryAfter = turnedAway, min(time.Duration(seconds)*time.Second, maxBackoff)
	// OpenFaaS's classic watchdog reports its timeout as 408.
	case w.status >= http.StatusInternalServerError || w.status == http.StatusRequestTimeout:
		out.verdict = failed
	default:
		return out
	}
	out.problem = fmt.Sprintf("the function answered with status %d", w.status)
	return out
}

func (w *recorder) gatewayError(slug string) outcome {
	fault := httperr.Error{Message: slug}
	_ = json.Unmarshal(w.body, &fault) // The slug will do.
	out := outcome{verdict: failed, result: w.result(), problem: excerpt(fault.Message)}
	switch {
	case slug == httperr.Timeout && w.header.Get(nodeHeader) == "":
		out.verdict, out.problem = turnedAway, "no node took the call within the function's timeout"
	// A function is unknown for as long as the only node that has it is away.
	case w.status == http.StatusServiceUnavailable, w.status == http.StatusTooManyRequests, slug == httperr.UnknownFunction:
		out.verdict = turnedAway
	case w.status < http.StatusInternalServerError:
		out.verdict = hopeless
	}
	return out
}
