// Package httperr owns the form of the errors that a node itself answers with:
// a JSON body and a header that tells them from a function's own errors.
package httperr

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode"
)

// Header carries the slug. A function cannot set it.
const Header = "X-Dunlin-Error"

// The slugs. Clients branch on them, so they never change.
const (
	BadHeader        = "bad_header"
	BadRequest       = "bad_request"
	Unauthorized     = "unauthorized"
	Forbidden        = "forbidden"
	NotFound         = "not_found"
	UnknownFunction  = "unknown_function"
	MethodNotAllowed = "method_not_allowed"
	SlowClient       = "slow_client"
	Conflict         = "conflict"
	BodyTooLarge     = "body_too_large"
	Internal         = "internal"
	FunctionFailed   = "function_failed"
	Rejected         = "rejected"
	Paused           = "paused"
	StoreFull        = "store_full"
	Unreachable      = "unreachable"
	Expired          = "expired"
	Timeout          = "timeout"
	LoopDetected     = "loop_detected"
)

var statuses = map[string]int{
	BadHeader: 400, BadRequest: 400, Unauthorized: 401, Forbidden: 403, NotFound: 404, UnknownFunction: 404, MethodNotAllowed: 405,
	SlowClient: 408, Conflict: 409, BodyTooLarge: 413, Internal: 500, FunctionFailed: 502, Rejected: 503, Paused: 503,
	StoreFull: 503, Unreachable: 503, Expired: 503, Timeout: 504, LoopDetected: 508,
}

// maxBody bounds what Read takes from a server it knows nothing about.
const maxBody = 64 << 10

// Error is an error that a node answered with.
type Error struct {
	Status  int    `json:"-"`
	Slug    string `json:"error"`
	Message string `json:"message"`
}

// New returns an error with the status that its slug is sent under.
func New(slug, format string, args ...any) *Error {
	return &Error{statuses[slug], slug, fmt.Sprintf(format, args...)}
}

// Error returns one line that is safe to print on a terminal.
func (e *Error) Error() string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%s (%d %s)", e.Message, e.Status, e.Slug))
}

// Write answers with an error. A 503 gets a Retry-After of one second unless
// the caller has set its own.
func Write(w http.ResponseWriter, status int, slug, message string) {
	body, _ := json.Marshal(Error{Slug: slug, Message: message}) // Strings always encode.
	body = append(body, '\n')
	h := w.Header()
	h.Set(Header, slug)
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Content-Type-Options", "nosniff")
	if status == http.StatusServiceUnavailable && h.Get("Retry-After") == "" {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // Nobody is left to tell if the client has gone.
}

// Read returns the node's error in resp, consuming the body but not closing it.
// For any other reply, a function's own error included, it returns nil and
// leaves the body alone.
func Read(resp *http.Response) *Error {
	slug := resp.Header.Get(Header)
	if slug == "" {
		return nil
	}
	var e Error
	// A reply to HEAD has the header but no body.
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxBody)).Decode(&e); err != nil || e.Message == "" {
		e.Message = strings.ToLower(http.StatusText(resp.StatusCode))
	}
	e.Status, e.Slug = resp.StatusCode, slug
	return &e
}

// WriteError answers with err if it is an [Error], and otherwise with a 500.
func WriteError(w http.ResponseWriter, err error) {
	fault, ok := errors.AsType[*Error](err)
	if !ok {
		fault = &Error{Status: http.StatusInternalServerError, Slug: Internal, Message: err.Error()}
	}
	Write(w, fault.Status, fault.Slug, fault.Message)
}
