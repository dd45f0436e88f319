package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// maxJSON bounds the body of the routes that take a few fields.
const maxJSON = 64 << 10

func badRequest(cause error) error {
	if fault, ok := errors.AsType[*httperr.Error](cause); ok && (fault.Slug == httperr.SlowClient || fault == errNoToken) {
		return fault
	}
	return httperr.New(httperr.BadRequest, "%s", cause.Error())
}

func readBody(r *http.Request, limit int64) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err != nil {
		return nil, badRequest(fmt.Errorf("cannot read the body: %w", err))
	}
	if int64(len(body)) > limit {
		return nil, httperr.New(httperr.BodyTooLarge, "this route takes up to %d bytes", limit)
	}
	return body, nil
}

// withBody decodes a route's JSON strictly. An empty body is the zero value.
func withBody[T any](serve func(*http.Request, T) (any, error)) route {
	return func(r *http.Request) (any, error) {
		text, err := readBody(r, maxJSON)
		if err != nil {
			return nil, err
		}
		var body T
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.DisallowUnknownFields(); len(text) > 0 {
			if err := decoder.Decode(&body); err != nil {
				return nil, badRequest(fmt.Errorf("the body is not the JSON that this route takes: %w", err))
			}
		}
		return serve(r, body)
	}
}

// WithLooseBody is for the routes of another product's API, whose clients may send
// keys that are unknown here.
func WithLooseBody[T any](limit int64, serve func(*http.Request, T) (any, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		text, err := readBody(r, limit)
		if err != nil {
			return nil, err
		}
		var body T
		if err := json.Unmarshal(text, &body); err != nil {
			return nil, badRequest(fmt.Errorf("the body is not the JSON that this route takes: %.200s", err.Error()))
		}
		return serve(r, body)
	}
}

// number reads a whole number from the query.
func number(r *http.Request, name string, fallback, least int) (int, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least {
		return 0, badRequest(fmt.Errorf("%s is %.40q; it must be a whole number from %d up", name, text, least))
	}
	return n, nil
}

func isSet(r *http.Request, name string) bool {
	set, _ := strconv.ParseBool(r.URL.Query().Get(name)) // Anything else is false.
	return set
}
