package p2pfaas

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// The error codes of the dialect, which are not HTTP statuses.
const (
	codeGeneral    = 1
	codeMalformed  = 4
	codeDeploy     = 200
	codeGateway    = 300
	codeNoCapacity = 400
	codeRejected   = 401
	codeForward    = 403
)

// fault is an error as the dialect writes it.
type fault struct {
	status  int
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (f *fault) Error() string { return f.Message }

// coded gives an error, if there is one, a code and the status that goes with it.
func coded(code int, err error) error {
	if err == nil {
		return nil
	}
	return newFault(code, err.Error())
}

func newFault(code int, message string) *fault {
	f := &fault{http.StatusInternalServerError, code, message}
	switch code {
	case codeMalformed:
		f.status = http.StatusBadRequest
	case codeRejected:
		f.status = http.StatusServiceUnavailable
	}
	return f
}

func (f *fault) write(w http.ResponseWriter) {
	w.Header().Del("Content-Length")
	_ = writeJSON(w, f.status, f) // A number and a string always encode.
}

// route answers a request, unless it returns an error: code 1 if it has none.
type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := serve(w, r); err != nil {
		f, ok := errors.AsType[*fault](err)
		if !ok {
			f = newFault(codeGeneral, err.Error())
		}
		f.write(w)
	}
}

// maxCaught bounds the body of an error of the core's.
const maxCaught = 64 << 10

// catcher passes a reply on, unless it is an error of the core's, on this node or
// a peer. That it keeps, to be written again in the dialect.
type catcher struct {
	http.ResponseWriter
	status int // of the error that it has caught, if any
	body   bytes.Buffer
}

func (c *catcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *catcher) WriteHeader(status int) {
	if status >= http.StatusBadRequest && c.Header().Get(httperr.Header) != "" {
		c.status = status
		return
	}
	c.ResponseWriter.WriteHeader(status)
}

func (c *catcher) Write(data []byte) (int, error) {
	if c.status == 0 {
		return c.ResponseWriter.Write(data)
	}
	c.body.Write(data[:min(len(data), maxCaught-c.body.Len())])
	return len(data), nil
}

// FlushError is what [http.ResponseController] calls.
func (c *catcher) FlushError() error {
	if c.status != 0 {
		return nil
	}
	return http.NewResponseController(c.ResponseWriter).Flush()
}

// caught translates the error, or returns nil if there was none. The client's own
// faults keep their status, and the rest are code 1.
func (c *catcher) caught() *fault {
	if c.status == 0 {
		return nil
	}
	core := httperr.Error{Message: http.StatusText(c.status)}
	_ = json.Unmarshal(c.body.Bytes(), &core) // The status stands in for a body that was cut short.
	f := newFault(codeGeneral, core.Message)
	switch c.status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		f.status, f.Code = c.status, codeMalformed
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests, http.StatusLoopDetected:
		f.status = c.status
	}
	return f
}
