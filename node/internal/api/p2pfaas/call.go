package p2pfaas

import (
	"cmp"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The headers of a reply.
const (
	versionHeader    = "X-P2pfaas-Version"
	schedulerHeader  = "X-P2pfaas-Scheduler"
	executionHeader  = "X-P2pfaas-Timing-Execution-Time-Seconds"
	totalHeader      = "X-P2pfaas-Timing-Total-Seconds-List"
	schedulingHeader = "X-P2pfaas-Timing-Scheduling-Seconds-List"
	probingHeader    = "X-P2pfaas-Timing-Probing-Seconds-List"
	externalHeader   = "X-P2pfaas-Externally-Executed"
	hopsHeader       = "X-P2pfaas-Hops"
	addressesHeader  = "X-P2pfaas-Peers-List-Ip"
	namesHeader      = "X-P2pfaas-Peers-List-Id"
	eidHeader        = "X-P2pfaas-Scheduler-Learning-Eid"
	stateHeader      = "X-P2pfaas-Scheduler-Learning-State"
	actionHeader     = "X-P2pfaas-Scheduler-Learning-Action"
	epsilonHeader    = "X-P2pfaas-Scheduler-Learning-Eps"
)

const tracingHeader = "X-P2pfaas-Scheduler-Task-Tracing-Id"

// optionalHeaders are those that some replies lack.
var optionalHeaders = [...]string{
	executionHeader, totalHeader, schedulingHeader, probingHeader, externalHeader, hopsHeader, addressesHeader, namesHeader,
	eidHeader, stateHeader, actionHeader, epsilonHeader,
}

// overrides choose the scheduler of one call. The first that is present wins.
var overrides = []struct {
	header string
	scheme
}{
	{"X-P2pfaas-Scheduler-Bypass", scheme{title: "NoScheduler", policy: loss{}, lossy: true}},
	{"X-P2pfaas-Scheduler-Forward", scheme{title: "ForwardScheduler(1)", policy: scheduler.ForwardPolicy{}}},
	{"X-P2pfaas-Scheduler-Reject", scheme{title: "RejectScheduler", policy: refusal{}}},
}

func (d *Dialect) schemeFor(h http.Header) *scheme {
	for i := range overrides {
		if h.Get(overrides[i].header) != "" {
			return &overrides[i].scheme
		}
	}
	return d.scheme()
}

// call serves /function/NAME.
func (d *Dialect) call(w http.ResponseWriter, r *http.Request) {
	s, eid := d.schemeFor(r.Header), d.calls.Add(1)
	handling := dispatch.Handling{Policy: s.policy, AnyType: true}
	var decided *lesson
	if policy, learns := s.routing.Built.(*learning); learns {
		decided = &lesson{learning: policy}
		handling.Policy = decided
	}
	reply, trace := catcher{ResponseWriter: w}, new(dispatch.Trace)
	handling.Answer = func(_ http.ResponseWriter, t *dispatch.Trace) http.ResponseWriter {
		h := w.Header()
		for _, name := range optionalHeaders {
			h[name] = nil // This is not sent, and keeps the function from sending it.
		}
		h.Set(versionHeader, schedulerVersion)
		h.Set(schedulerHeader, s.title)
		if trace = t; decided != nil {
			decided.describe(h, eid)
		}
		d.describeWay(h, t)
		return &reply
	}
	d.Dispatcher.Serve(w, r, handling)

	if id := r.Header.Get(tracingHeader); id != "" {
		d.Log.Debug("a traced call ended", zap.String("tracing_id", id[:min(len(id), 128)]), zap.String("call_id", trace.CallID))
	}
	if f := reply.caught(); f != nil {
		s.explain(f, trace, w.Header()).write(w)
	}
}

// explain gives a call's error its code, and takes back the headers of a call that ran.
func (s *scheme) explain(f *fault, t *dispatch.Trace, h http.Header) *fault {
	if h.Del(executionHeader); t.Peer == nil {
		h.Del(totalHeader)
		h.Del(schedulingHeader)
		h.Del(probingHeader)
	}
	switch {
	case t.LinkBroke:
		return newFault(codeForward, f.Message)
	case !t.Rejected || t.Reason == scheduler.NoInstance:
		return f
	case t.Reason != scheduler.ByPolicy:
		return newFault(codeNoCapacity, f.Message)
	case s.lossy:
		return newFault(codeNoCapacity, "this node has no slot for the call, and "+s.title+" does not queue it")
	}
	return newFault(codeRejected, f.Message)
}

// describeWay sets the headers that say where a call went, and how long it took.
func (d *Dialect) describeWay(h http.Header, t *dispatch.Trace) {
	h.Set(executionHeader, decimals(t.Execution.Seconds()))
	if t.Peer == nil {
		h.Set(totalHeader, "["+decimals(t.Total.Seconds())+"]")
		h.Set(schedulingHeader, "["+decimals(t.Scheduling.Seconds())+"]")
		if t.Probing > 0 {
			h.Set(probingHeader, "["+decimals(t.Probing.Seconds())+"]")
		}
		return
	}
	pair := func(entry, peer time.Duration) string { return list(entry.Seconds(), peer.Seconds()) }
	self := d.Cluster.Self()
	h.Set(totalHeader, pair(t.Total, t.PeerTotal))
	// A peer runs a call or refuses it, and has nothing to decide or probe.
	h.Set(schedulingHeader, pair(t.Scheduling, 0))
	h.Set(probingHeader, pair(t.Probing, 0))
	h.Set(externalHeader, "True")
	h.Set(hopsHeader, "1")
	h.Set(addressesHeader, list(addressOf(self), addressOf(*t.Peer)))
	h.Set(namesHeader, list(nameOf(self), nameOf(*t.Peer)))
}

func addressOf(m discovery.Member) string {
	host, _, _ := net.SplitHostPort(m.GossipAddr) // Discovery has checked it.
	return host
}

func nameOf(m discovery.Member) string { return cmp.Or(m.Alias, m.Name) }

func decimals(v float64) string { return strconv.FormatFloat(v, 'f', 6, 64) }

func list[T string | float64](values ...T) string {
	text, _ := json.Marshal(values) // Strings and finite numbers always encode.
	return string(text)
}

func formatState(state []int) string {
	numbers := make([]string, len(state))
	for i, n := range state {
		numbers[i] = decimals(float64(n))
	}
	return strings.Join(numbers, ",")
}
