package async

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// trio returns three nodes that have not started, and whose queues are redundant.
func trio(t *testing.T, first setup) (setups []setup, nodes []fixture) {
	t.Parallel()
	for range 3 {
		o := first
		o.dir, o.drained = t.TempDir(), new(atomic.Bool)
		setups, nodes = append(setups, o), append(nodes, open(t, o))
	}
	for _, f := range nodes {
		must.Succeed(t, f.found(false))
	}
	nodes[0].awaitRedundant(3)
	return setups, nodes
}

func (f fixture) awaitRedundant(count int) {
	f.t.Helper()
	must.Eventually(f.t, "the queues are redundant", func() bool {
		groups := replicated.Survey(f.t.Context(), f.Peers).Groups
		return len(groups) == count && !slices.ContainsFunc(groups, func(g adminapi.StoreGroup) bool { return g.State != adminapi.StoreRedundant })
	})
}

// insist is call, for a cluster whose leaders may change on a slow machine.
func (f fixture) insist(id, body string) (location string) {
	f.t.Helper()
	must.Eventually(f.t, "the call is accepted", func() bool {
		location = f.try("f", body, callIDHeader, id).Header().Get("Location")
		return location != ""
	})
	return location
}

func TestCallsOutliveTheirNodeAndTheirQueueComesHome(t *testing.T) {
	setups, nodes := trio(t, options(t, echo))
	bodies := map[string]string{}
	for i := range 10 {
		body := strings.Repeat(fmt.Sprint(i), 1+i*10_000)
		bodies[nodes[0].insist(fmt.Sprint(i), body)] = body
	}
	nodes[0].stop()
	for _, f := range nodes[1:] {
		f.Start()
	}
	for location, body := range bodies {
		for _, f := range nodes[1:] {
			equal(t, "the result is whole", f.await(location, "done").Body.String() == body, true)
		}
	}
	must.Eventually(t, "a listing has them all", func() bool {
		list := must.Get(nodes[1].List(t.Context(), adminapi.AsyncFilter{}, 100))
		return len(list.Calls) == len(bodies) && len(list.Failures) == 0
	})
	must.Eventually(t, "an unknown ticket is not found", func() bool {
		return nodes[1].get(adminapi.AsyncResultPrefix+nodes[0].NodeID+"."+strings.Repeat("0", 32)).Code == http.StatusNotFound
	})
	home := open(t, setups[0])
	equal(t, "a call that is sent again", bodies[home.insist("0", "0")], "0")
	home.queue()
}

func TestACallSentToSeveralNodesIsStoredOnce(t *testing.T) {
	_, nodes := trio(t, options(t, echo))
	for i := range 10 {
		var senders sync.WaitGroup
		locations := make([]string, len(nodes))
		for j, f := range nodes {
			senders.Go(func() { locations[j] = f.insist(fmt.Sprint(i), "body") })
		}
		senders.Wait()
		equal(t, "tickets", len(slices.Compact(locations)), 1)
	}
}

func TestWithoutAMajorityNothingIsAcceptedOrCalledMissing(t *testing.T) {
	_, nodes := trio(t, options(t, echo))
	last, elsewhere := nodes[0], nodes[1].insist("1", "")
	nodes[1].stop()
	nodes[2].stop()
	w := last.try("f", "")
	equal(t, "status", w.Code, http.StatusServiceUnavailable)
	contains(t, w.Body.String(), "no majority")
	contains(t, w.Body.String(), nodes[1].NodeID)
	equal(t, "status of a ticket", last.get(elsewhere).Code, http.StatusServiceUnavailable)
	contains(t, fmt.Sprint(must.Get(last.List(t.Context(), adminapi.AsyncFilter{}, 1)).Failures), nodes[1].NodeID)
}

func TestANodeThatMayAcceptAloneCopiesItsCallsLater(t *testing.T) {
	o := options(t, echo)
	o.Settings.AsyncAcceptAlone = true
	setups, nodes := trio(t, o)
	nodes[1].stop()
	nodes[2].stop()
	location := nodes[0].insist("1", "alone")
	nodes[1], nodes[2] = open(t, setups[1]), open(t, setups[2])
	nodes[0].awaitRedundant(4)
	nodes[0].stop()
	nodes[1].Start()
	nodes[2].Start()
	equal(t, "result", nodes[1].await(location, "done").Body.String(), "alone")
}

func TestADrainedNodesQueueMovesOnceItsCallsHaveEnded(t *testing.T) {
	began, finish := make(chan struct{}, 16), make(chan struct{})
	setups, nodes := trio(t, options(t, func(w http.ResponseWriter, r *http.Request) {
		began <- struct{}{}
		select {
		case <-finish:
			echo(w, r)
		case <-r.Context().Done():
		}
	}))
	for _, f := range nodes {
		f.Start()
	}
	home := nodes[0]
	first := home.insist("1", "")
	<-began
	q := home.queue()
	setups[0].drained.Store(true)
	must.Eventually(t, "the queue waits to move", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.paused || q.life.Err() != nil
	})
	second := home.insist("2", "")
	close(finish)
	must.Eventually(t, "the queue has moved", func() bool { return len(home.holding("")) == 0 })
	equal(t, "a call that is sent again", home.insist("1", ""), first)
	home.await(first, "done")
	home.await(second, "done")
}

func TestOnlyAnEmptyQueueIsDissolved(t *testing.T) {
	f := open(t, options(t, echo))
	location := f.call("f", "")
	q := f.queue()
	q.alone(q.dissolve)
	f.await(location, "queued")
	must.Get(f.Discard(t.Context(), adminapi.AsyncFilter{State: "queued"}))
	q.alone(q.dissolve)
	f.Start()
	f.await(f.insist("1", ""), "done")
	equal(t, "the queue is the same", f.queue() == q, false)
}
