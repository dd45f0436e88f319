// Package loadgen owns open-loop load against live gateways. Calls are sent at
// their planned times whatever became of earlier ones, and latency counts from
// the planned time to the last byte, so neither a slow gateway nor a slow
// generator can hide a delay.
package loadgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// Defaults for the zero values of a Config.
const (
	DefaultTimeout     = 30 * time.Second
	DefaultMaxInFlight = 4096
)

// progressEvery is the longest that the sender sleeps without reporting progress.
const progressEvery = 100 * time.Millisecond

// Config says where and how a workload's calls are sent.
type Config struct {
	// Targets are gateway URLs. Node i's calls enter at target i modulo their number.
	Targets []string
	// Function is NAME[/PATH][?QUERY], called under /function/. If it is empty,
	// the targets are the complete URLs to call.
	Function string
	// Target, if set, gives each call's NAME[?QUERY] in place of Function. Such calls are
	// a plain client's: they name no task type or deadline, and are on time if the reply
	// began in time and ended whole.
	Target func(workload.Arrival) string
	// Method is POST by default.
	Method   string
	Header   http.Header
	Payloads []Payload
	// SendWork adds each call's run time at speed 1 to its query, as ms=187.5.
	SendWork bool
	Seed     uint64
	// Timeout cuts a call off, and it counts as failed.
	Timeout time.Duration
	// MaxInFlight bounds the unanswered calls. One beyond it is not sent, and
	// counts as failed.
	MaxInFlight int
	// OnEvent, if set, is given each of the workload's events when it is due. It
	// runs beside the sender, so a slow one delays only later events.
	OnEvent func(workload.Event)
	// Progress, if set, is told the fraction of the run's time that has passed.
	Progress func(fraction float64)
}

// Run plays w and waits for the last answer. It fails only before the first
// call: on a bad Config, or if no target answers. If ctx ends during the run,
// the result covers the calls finished by then.
func Run(ctx context.Context, w *workload.Workload, c Config) (*Result, error) {
	if c.Timeout < 0 || c.MaxInFlight < 0 {
		return nil, errors.New("the timeout and the bound on calls in flight cannot be negative")
	}
	c.Timeout, c.MaxInFlight = cmp.Or(c.Timeout, DefaultTimeout), cmp.Or(c.MaxInFlight, DefaultMaxInFlight)
	client, err := newClient(w, c)
	if err != nil {
		return nil, err
	}
	defer client.transport.CloseIdleConnections()
	unreachable, err := client.warm(ctx, connectionsNeeded(w, c))
	if err != nil {
		return nil, err
	}

	r := &run{Config: c, workload: w, client: client, tally: newTally(w), start: time.Now()}
	var events sync.WaitGroup
	if c.OnEvent != nil {
		events.Go(func() { r.playEvents(ctx) })
	}
	r.playCalls(ctx)
	events.Wait()

	result := r.tally.result(ctx.Err() != nil)
	result.Notes = append(result.Notes, unreachable...)
	if note := unappliedNote(w, c); note != "" {
		result.Notes = append(result.Notes, note)
	}
	return result, nil
}

func unappliedNote(w *workload.Workload, c Config) string {
	changes := len(w.Events)
	for _, n := range w.Nodes {
		if n.Speed != 1 {
			changes++
		}
	}
	if c.OnEvent != nil || changes == 0 {
		return ""
	}
	return fmt.Sprintf("the scenario's %d node speeds and events were not applied to the cluster; only its calls were sent", changes)
}

type run struct {
	Config
	workload *workload.Workload
	client   *client
	tally    *tally
	start    time.Time
}

// call is an arrival with the payload drawn for it.
type call struct {
	workload.Arrival
	payload *Payload
}

// playCalls hands each call to an idle worker, or starts one. Workers are kept
// because growing a new goroutine's stack costs more than handing over a call.
func (r *run) playCalls(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	idle := make(chan call)
	defer close(idle)
	draw := rand.New(rand.NewPCG(r.Seed, 0))

	started := 0
	for arrivals := r.workload.Arrivals(r.Seed); ; {
		a, ok := arrivals.Next()
		if !ok || !r.sleepUntil(ctx, a.At, r.Progress) {
			return
		}
		c := call{Arrival: a}
		if choices := r.client.payloads[a.Type]; len(choices) > 0 {
			c.payload = choices[draw.IntN(len(choices))]
		}
		select {
		case idle <- c:
		default:
			if started == r.MaxInFlight {
				r.tally.drop(a)
				continue
			}
			started++
			workers.Go(func() {
				r.send(ctx, c)
				for next := range idle {
					r.send(ctx, next)
				}
			})
		}
	}
}

func (r *run) send(ctx context.Context, c call) {
	planned := r.start.Add(c.At)
	lag := time.Since(planned)
	answer := r.client.do(ctx, c)
	if answer.status == 0 && ctx.Err() != nil {
		return // interrupted, which says nothing about the gateway
	}
	latency := time.Since(planned)
	if r.Target != nil && answer.status != 0 {
		latency = answer.began.Sub(planned)
	}
	r.tally.add(c.Arrival, answer, lag, latency)
}

func (r *run) playEvents(ctx context.Context) {
	for _, e := range r.workload.Events {
		if !r.sleepUntil(ctx, e.At, nil) {
			return
		}
		r.OnEvent(e)
	}
}

// sleepUntil returns false if ctx ended first.
func (r *run) sleepUntil(ctx context.Context, at time.Duration, progress func(float64)) bool {
	for ctx.Err() == nil {
		now := time.Since(r.start)
		if progress != nil {
			progress(min(float64(now)/float64(r.workload.Duration), 1))
		}
		if now >= at {
			return true
		}
		backoff.Sleep(ctx, min(at-now, progressEvery))
	}
	return false
}
