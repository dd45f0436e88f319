package loadgen

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	maxWarm     = 32
	warmTimeout = 5 * time.Second
)

// connectionsNeeded gives each target twice the mean number of calls that it
// has in flight in the first second, and a few to spare.
func connectionsNeeded(w *workload.Workload, c Config) []int {
	const shortestCall = 10 * time.Millisecond
	busy := make([]time.Duration, len(c.Targets))
	for arrivals := w.Arrivals(c.Seed); ; {
		a, ok := arrivals.Next()
		if !ok || a.At >= time.Second {
			break
		}
		busy[a.Node%len(busy)] += min(max(a.Work, shortestCall), time.Second)
	}
	needed := make([]int, len(busy))
	for i, b := range busy {
		needed[i] = max(1, min(4+int(2*b.Seconds()), maxWarm, c.MaxInFlight/len(busy)))
	}
	return needed
}

// warm opens connections with requests for /healthz, whose status does not
// matter: calling the function would teach the policy before the clock starts.
// It returns a note for each target that does not answer, or an error if none does.
func (cl *client) warm(ctx context.Context, connections []int) (notes []string, err error) {
	errs := make([]error, len(cl.targets))
	var all sync.WaitGroup
	for i, t := range cl.targets {
		all.Go(func() { errs[i] = cl.warmTarget(ctx, t, connections[i]) })
	}
	all.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !slices.Contains(errs, nil) {
		return nil, fmt.Errorf("no gateway answers (%w); check the URL, and that a node is running", errs[0])
	}
	for _, err := range errs {
		if err != nil {
			notes = append(notes, "no answer before the start from "+err.Error())
		}
	}
	return notes, nil
}

func (cl *client) warmTarget(ctx context.Context, t target, connections int) error {
	ctx, cancel := context.WithTimeout(ctx, warmTimeout)
	defer cancel()
	// Each request holds its connection until all have one, or they would share.
	var connected, finished sync.WaitGroup
	connected.Add(connections)
	errs := make([]error, connections)
	for i := range connections {
		finished.Go(func() {
			arrive := sync.OnceFunc(connected.Done)
			defer arrive()
			trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { arrive(); connected.Wait() }}
			req := (&http.Request{URL: t.health, Host: cl.config.Header.Get("Host"), Header: http.Header{}}).WithContext(httptrace.WithClientTrace(ctx, trace))
			resp, err := cl.transport.RoundTrip(req)
			if err != nil {
				errs[i] = errors.New(describeError(req, err, warmTimeout))
				return
			}
			defer resp.Body.Close()
			// The target has answered; a broken body costs only this connection.
			_, _ = io.Copy(io.Discard, resp.Body)
		})
	}
	finished.Wait()
	if slices.Contains(errs, nil) {
		return nil
	}
	return errs[0]
}
