package httperr

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWrittenErrorReadsBack(t *testing.T) {
	const message = "\"<b>\" is\nfull\x1b[2J"
	rec := httptest.NewRecorder()
	Write(rec, http.StatusServiceUnavailable, Rejected, message)
	resp := rec.Result()
	defer resp.Body.Close()
	got := Read(resp)
	if got == nil || *got != (Error{Status: 503, Slug: Rejected, Message: message}) {
		t.Fatalf("read %+v", got)
	}
	if resp.Header.Get("Retry-After") != "1" || resp.Header.Get("Content-Type") != "application/json" {
		t.Errorf("headers: %v", resp.Header)
	}
	if strings.ContainsAny(got.Error(), "\n\x1b") {
		t.Errorf("control characters in %q", got.Error())
	}
}

func TestFunctionsOwnErrorIsLeftAlone(t *testing.T) {
	const body = `{"error":"mine"}`
	resp := &http.Response{StatusCode: 502, Body: io.NopCloser(strings.NewReader(body))}
	if got := Read(resp); got != nil {
		t.Fatalf("read %+v", got)
	}
	if rest, _ := io.ReadAll(resp.Body); string(rest) != body {
		t.Errorf("body left: %q", rest)
	}
}

func TestErrorWithoutBodyKeepsItsSlug(t *testing.T) {
	got := Read(&http.Response{StatusCode: 504, Header: http.Header{Header: {Timeout}}, Body: http.NoBody})
	if got == nil || got.Slug != Timeout || got.Message != "gateway timeout" {
		t.Fatalf("read %+v", got)
	}
}
