//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

const (
	callTimeout = 4 * time.Second
	// largeBody is too large for a node to keep for another try.
	largeBody = 100 << 10
)

// mix has the calls of the steady load, each as often as it is to be drawn.
var mix = []history.Call{
	{Function: "once"}, {Function: "once"}, {Function: "once"}, {Function: "once"},
	{Function: "again", Idempotent: true}, {Function: "again", Idempotent: true}, {Function: "again", Idempotent: true},
	{Function: "once", Async: true}, {Function: "once", Async: true, Callback: true}, {Function: "script", Async: true, Callback: true},
	{Function: "script"}, {Function: "elastic"},
	{Function: "boxed", Idempotent: true, Unrecorded: true},
}

// startStream starts work at a steady pace, whether or not earlier work has ended. It
// calls next at each tick, in order, and runs what that returns.
func startStream(interval time.Duration, next func() func()) *periodic.Group {
	s := periodic.NewGroup()
	s.Every(interval, func() { s.Go(next()) })
	return s
}

// entry picks a host whose node has not been stopped, as a balancer in front would.
func (r *run) entry(random *rand.Rand) *host {
	for _, i := range random.Perm(len(r.hosts)) {
		if r.hosts[i].up.Load() {
			return r.hosts[i]
		}
	}
	return nil
}

func (r *run) startCalls(ctx context.Context, random *rand.Rand) *periodic.Group {
	return startStream(time.Second/time.Duration(r.rate), func() func() {
		c, h := mix[random.IntN(len(mix))], r.entry(random)
		if h == nil || c.Unrecorded && !r.docker {
			return func() {}
		}
		padding, path := 0, fmt.Sprintf("/?work=%dms", random.IntN(120))
		if c.Async && random.IntN(2) == 0 {
			path = "/flaky"
		}
		if random.IntN(16) == 0 {
			padding = largeBody
		}
		return func() { r.call(ctx, h, c, path, padding) }
	})
}

// call makes one call, and records it.
func (r *run) call(ctx context.Context, h *host, c history.Call, path string, padding int) {
	c.ID, c.Entry, c.Timeout, c.Start = r.unique("c"), h.Name, callTimeout, r.now()
	route := "/function/"
	if c.Async {
		route = "/async-function/"
	}
	var header []string
	if c.Callback {
		header = []string{"X-Callback-Url", "http://" + callbackAddress + "/" + c.ID}
	}
	got, err := fetch(ctx, http.MethodPost, h.URL+route+c.Function+path, c.ID+"\n"+strings.Repeat("x", padding), header...)
	c.Count, _ = strconv.ParseInt(got.header.Get("X-Count"), 10, 64) // Only the counter has one.
	c.End, c.Status, c.Reply = r.now(), got.status, got.body
	if c.Slug, c.Location = got.header.Get(httperr.Header), got.header.Get("Location"); err != nil {
		c.Reply = err.Error()
	}
	r.record(func(h *history.History) { h.Calls = append(h.Calls, c) })
}

type answer struct {
	status int
	header http.Header
	body   string
}

// fetch waits far longer than any call should take. Its answer is zero unless it is whole.
// The header is names and values in turn.
func fetch(ctx context.Context, method, url, body string, header ...string) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, maxHold+patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	reply, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, 4096))
	if err != nil {
		return answer{}, fmt.Errorf("the reply broke off: %w", err)
	}
	return answer{reply.StatusCode, reply.Header, strings.TrimSpace(string(text))}, nil
}

// collectResults asks for the result of every async call, through each host in turn.
func (r *run) collectResults(ctx context.Context) {
	for i := range r.history.Calls {
		c := &r.history.Calls[i]
		if c.Location == "" {
			continue
		}
		got, err := fetch(ctx, http.MethodGet, r.hosts[i%len(r.hosts)].URL+c.Location, "")
		if c.State, c.Result = got.header.Get(adminapi.AsyncStateHeader), got.body; err != nil {
			c.Result = err.Error()
		}
	}
}
