package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	killNodes, killSlots = 12, 4
	killWork             = 200 * time.Millisecond
	killDeadline         = 500 * time.Millisecond
	// A third of the nodes get more than they can run, so that calls are on their way
	// to the others, the victim among them. In all the cluster is 70% full.
	killHot, killCold = 1.6, 0.25
)

// sentCall is a call as its client saw it.
type sentCall struct {
	id     string
	entry  *localcluster.Node
	status int // 0 for no answer
}

// kill ends one node with SIGKILL halfway through a run, and then reads in the
// entry nodes' records of every call where it was sent.
func (r *scaleRun) kill(ctx context.Context, c *localcluster.Cluster) error {
	function := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(killWork) }))
	defer function.Close()
	rates := make([]float64, killNodes)
	for i := range rates {
		if rates[i] = killCold * killSlots / killWork.Seconds(); i%3 == 0 {
			rates[i] *= killHot / killCold
		}
	}
	if _, err := form(ctx, c, times(killNodes, worker(function.URL, localcluster.Settings{"slots": killSlots, "explain_calls": 1 << 16}))...); err != nil {
		return err
	}
	scenario, err := workload.Steady("kill", workload.Type{Deadline: killDeadline}, rates, r.length)
	if err != nil {
		return err
	}
	victim := c.Nodes[1]
	view, err := victim.Peers(ctx)
	if err != nil {
		return err
	}
	var killed time.Time
	var killer sync.WaitGroup
	killer.Go(func() {
		sleepUntil(ctx, time.Now().Add(r.length/2))
		killed = time.Now()
		victim.Kill()
	})
	calls := sendEach(ctx, c.Nodes, scenario.Workload().Arrivals(1))
	killer.Wait()

	var before, held, entered, rejectedBefore, rejectedAfter, others int
	var last time.Duration
	for _, call := range calls {
		if call.entry == victim {
			if call.status != http.StatusOK {
				entered++
			}
			continue
		}
		var record adminapi.Call
		if err := call.entry.Admin.Do(ctx, http.MethodGet, adminapi.CallsPath+"/"+call.id, nil, &record); err != nil {
			return err
		}
		tried, ended := wentTo(record, view.Peers[0])
		if !tried.IsZero() {
			if last = max(last, tried.Sub(killed)); tried.Before(killed) {
				before++
			}
		}
		switch {
		case call.status == http.StatusOK:
		case ended:
			held++
		case call.status == http.StatusServiceUnavailable && record.Time.Before(killed):
			rejectedBefore++
		case call.status == http.StatusServiceUnavailable:
			rejectedAfter++
		default:
			others++
			fmt.Printf("call %s at %s ended with status %d\n", call.id, call.entry.Name, call.status)
		}
	}
	fmt.Printf("%d calls; peers had sent %d to the victim. Not answered: %d that entered at it, %d that it had been sent, %d others\n",
		len(calls), before, entered, held, others)
	fmt.Printf("the policy rejected %d calls in the half before the kill, and %d in the half after\n", rejectedBefore, rejectedAfter)
	r.check(before > 0 && last < time.Second, "the last call was sent to the killed node %s after the kill; the target is within 1s", last.Round(time.Millisecond))
	r.check(others == 0, "%d calls failed that neither entered at it nor had been sent to it; the target is none", others)
	return nil
}

// sendEach plays the arrivals, open loop, and waits for the last answer.
func sendEach(ctx context.Context, nodes []*localcluster.Node, arrivals workload.Stream) (calls []*sentCall) {
	var open sync.WaitGroup
	start := time.Now()
	for a, more := arrivals.Next(); more && ctx.Err() == nil; a, more = arrivals.Next() {
		sleepUntil(ctx, start.Add(a.At))
		call := &sentCall{id: fmt.Sprint("call-", len(calls)), entry: nodes[a.Node]}
		calls = append(calls, call)
		open.Go(func() {
			header := http.Header{"X-Call-Id": {call.id}, "X-Dunlin-Deadline": {a.Deadline.String()}}
			reply, _, _ := exchange(ctx, http.MethodPost, call.entry.URL+"/function/work", header, nil) // The status says enough.
			call.status = reply.StatusCode
		})
	}
	open.Wait()
	return calls
}

// wentTo returns when a call was last forwarded to the node, and whether it went
// nowhere else afterwards.
func wentTo(call adminapi.Call, node adminapi.Peer) (last time.Time, ended bool) {
	for _, d := range call.Decisions {
		// A node that has been given up is shown by its ID.
		if ended = d.Peer == node.Name || d.Peer == node.ID; ended {
			last = call.Time.Add(time.Duration(d.AtMS * float64(time.Millisecond)))
		}
	}
	return last, ended
}
