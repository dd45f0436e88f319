package learner

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/scheduler"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// In a busy cluster, nodes have four slots, and calls run for about 100 ms.
const busySlots, busyRun, busyDeadline = 4, 100 * ms, 180 * ms

// liveNode is set up as a default live node is: it explains its decisions, and
// charges a tenant.
type liveNode struct {
	*scheduler.Scheduler
	functions []*scheduler.Function
	tenant    *fairshare.Account
	tariff    scheduler.Tariff
	now       time.Duration
	rng       *rand.Rand
}

func newLiveNode(name string, slots, functions int) *liveNode {
	n := &liveNode{rng: rand.New(rand.NewPCG(2, 2)), tariff: scheduler.Tariff{Rate: fairshare.Usage{Slots: 1, Cost: 1}}}
	n.Scheduler = must.Get(scheduler.New(scheduler.Config{
		Slots: slots, Queue: 64, MaxTries: 12, Policy: must.Get(New(name, nil)), Rand: rand.New(rand.NewPCG(1, 1)), Explain: true,
	}))
	ledger := must.Get(fairshare.New(fairshare.Config{Period: time.Hour, Periods: 3, DefaultShare: 1, MaxAccounts: 9, AgeUnit: time.Minute}))
	n.Share(ledger)
	n.tenant = ledger.Account("default/default")
	for i := range functions {
		n.functions = append(n.functions, n.NewFunction(fmt.Sprint("f", i)))
		n.functions[i].SetServed(true)
	}
	return n
}

func (n *liveNode) newCall(deadline time.Duration) *scheduler.Call {
	return &scheduler.Call{Function: n.functions[0], Deadline: deadline, Tenant: n.tenant, Tariff: &n.tariff}
}

// recordNews returns what a node says over 40 s, in which its load swings by two
// fifths around the mean.
func recordNews(run time.Duration, meanLoad float64) []scheduler.News {
	n := newLiveNode("learn", busySlots, 1)
	ends := map[*scheduler.Call]time.Duration{}
	var running []*scheduler.Call
	start := func(c *scheduler.Call) {
		running, ends[c] = append(running, c), n.now+time.Duration(float64(run)*math.Exp(0.15*n.rng.NormFloat64()))
	}
	var recorded []scheduler.News
	for ; n.now < 42*time.Second; n.now += ms {
		if i := slices.IndexFunc(running, func(c *scheduler.Call) bool { return ends[c] <= n.now }); i >= 0 {
			n.Release(n.now, running[i], scheduler.Succeeded)
			running = slices.Delete(running, i, i+1)
		}
		if load := meanLoad * (1 + 0.4*math.Sin(n.now.Seconds())); n.rng.Float64() < load*busySlots*float64(ms)/float64(run) {
			offer := scheduler.Offer{Deadline: busyDeadline, Left: busyDeadline, Weight: 1, Fallback: 0.5}
			if c := n.newCall(0); n.Admit(n.now, c, offer).Kind == scheduler.StepRun {
				start(c)
			}
		}
		for c := n.Woken(); c != nil; c = n.Woken() {
			if c.Running() {
				start(c)
			}
		}
		if n.now >= 2*time.Second && n.now%(100*ms) == 0 {
			recorded = append(recorded, scheduler.News{})
			n.News(n.now, n.functions[0], &recorded[len(recorded)-1])
		}
	}
	return recorded
}

// busyPeers holds a recording for each of four kinds of machine at capacity.
var busyPeers = sync.OnceValue(func() [][]scheduler.News {
	return [][]scheduler.News{recordNews(80*ms, 1), recordNews(100*ms, 1), recordNews(110*ms, 1), recordNews(140*ms, 1)}
})

// quietPeers are alike and mostly have room, which makes them the hardest to rule out.
var quietPeers = sync.OnceValue(func() [][]scheduler.News { return [][]scheduler.News{recordNews(busyRun, 0.4)} })

type situation struct {
	name     string
	taken    int // of the node's own slots
	deadline time.Duration
	news     func() [][]scheduler.News
}

var situations = []situation{
	{"free", busySlots / 2, busyDeadline, busyPeers},
	{"full", busySlots, busyDeadline, busyPeers},
	{"hotspot", busySlots, busyDeadline, quietPeers},
	{"no_deadline", busySlots, 0, busyPeers},
}

// busyNode is a node in a cluster, with some of its slots always taken.
type busyNode struct {
	*liveNode
	peers  []*scheduler.Peer
	news   [][]scheduler.News // by kind of peer
	others []*scheduler.Call  // in its slots
	call   *scheduler.Call
	ticks  int
}

const tickLength = 5 * ms

// newBusyNode returns a node whose policy has learned from 5,000 calls.
func newBusyNode(policy string, peers int, s situation) *busyNode {
	n := &busyNode{liveNode: newLiveNode(policy, busySlots, 1), news: s.news()}
	n.call = n.newCall(s.deadline)
	for range s.taken {
		n.others = append(n.others, n.newCall(0))
	}
	for i := range peers {
		p := scheduler.NewPeer(fmt.Sprintf("%032x", i))
		p.Owner, n.peers = i, append(n.peers, p)
		n.functions[0].AddPeer(p)
		n.hear(p)
	}
	for range 5000 {
		n.cycle()
	}
	return n
}

// hear takes a peer's next news, and reports whether it had a slot.
func (n *busyNode) hear(p *scheduler.Peer) bool {
	i := p.Owner.(int)
	recorded := n.news[i%len(n.news)]
	news := &recorded[n.rng.IntN(len(recorded))]
	p.Hear(n.now, n.functions[0], news, time.Duration(1+i%3)*ms)
	return news.Free() > 0
}

// tick moves the cluster on: one peer is heard from, and now and then another
// call takes over a slot.
func (n *busyNode) tick() {
	n.now, n.ticks = n.now+tickLength, n.ticks+1
	n.hear(n.peers[n.rng.IntN(len(n.peers))])
	if gap := int(busyRun/tickLength) / len(n.others); n.ticks%gap == 0 {
		c := n.others[n.ticks/gap%len(n.others)]
		n.Release(n.now, c, scheduler.Succeeded)
		n.Admit(n.now, c, scheduler.Offer{Weight: 1})
	}
}

// decide makes a call's first decision, and gives back the slot or the place in
// the queue that it may have taken.
func (n *busyNode) decide() (step scheduler.Step) {
	n.tick()
	n.Begin(n.now, n.call)
	step = n.Decide(n.now, n.call)
	n.Withdraw(n.call)
	n.Release(n.now, n.call, scheduler.Abandoned)
	return step
}

// cycle takes a call through all its decisions to its outcome, and returns their
// number. A peer refuses it when it has no slot, and a wait here comes to nothing.
func (n *busyNode) cycle() int {
	c := n.call
	step := n.decide()
	for ; step.Kind != scheduler.StepRun && step.Kind != scheduler.StepReject; step = n.Decide(n.now, c) {
		n.Withdraw(c)
		for _, p := range step.Probes {
			n.hear(p)
			n.Probed(c, p)
		}
		if step.Kind == scheduler.StepForward {
			if n.hear(step.Peer) {
				n.Forwarded(n.now, c, step.Peer, scheduler.Started)
				break
			}
			n.Forwarded(n.now, c, step.Peer, scheduler.Refused)
		}
	}
	n.Release(n.now, c, scheduler.Abandoned)
	how := scheduler.Succeeded
	if step.Kind == scheduler.StepReject {
		how = scheduler.Failed
	}
	return len(n.End(n.now+busyRun, c, how).Decisions)
}

// eachSituation visits every policy in every situation, in a small cluster and a large one.
func eachSituation(visit func(name string, build func() *busyNode)) {
	for _, policy := range Names() {
		for _, peers := range []int{12, 1000} {
			for _, s := range situations {
				visit(fmt.Sprintf("%s/%d_peers/%s", policy, peers, s.name), func() *busyNode { return newBusyNode(policy, peers, s) })
			}
		}
	}
}

// BenchmarkDecision should stay under 2 µs. Its time covers the state vector, the
// candidates, the policy, the record for `dunlin explain` and the step, and also
// one peer's news.
func BenchmarkDecision(b *testing.B) {
	eachSituation(func(name string, build func() *busyNode) {
		b.Run(name, func(b *testing.B) {
			n := build()
			b.ReportAllocs()
			for b.Loop() {
				n.decide()
			}
		})
	})
}

func TestADecisionAllocatesNothing(t *testing.T) {
	eachSituation(func(name string, build func() *busyNode) {
		n := build()
		// AllocsPerRun rounds down, so one run makes all the decisions.
		if got := testing.AllocsPerRun(1, func() {
			for range 1000 {
				n.decide()
			}
		}); got > 0 {
			t.Errorf("%s: 1,000 decisions made %g allocations", name, got)
		}
	})
}

// newStream returns a function that ends the oldest of 64 short calls at a node
// with 128 slots, and starts another. That is the load of the proxy benchmark.
func newStream(t testing.TB, peers, functions int, deadline time.Duration) (next func()) {
	n := newLiveNode("learn", 128, functions)
	for i := range peers {
		p := scheduler.NewPeer(fmt.Sprint("p", i))
		n.functions[0].AddPeer(p)
		p.Hear(0, n.functions[0], &busyPeers()[i%4][i%100], ms)
	}
	var calls [64]*scheduler.Call
	for i := range calls {
		calls[i] = n.newCall(deadline)
	}
	count := 0
	next = func() {
		count++
		n.now += time.Duration(10_000 + n.rng.IntN(40_000))
		c := calls[count%len(calls)]
		if c.Running() {
			n.Release(n.now, c, scheduler.Succeeded)
			n.End(n.now, c, scheduler.Succeeded)
		}
		c.Function = n.functions[count%functions]
		n.Begin(n.now, c)
		if step := n.Decide(n.now, c); step.Kind != scheduler.StepRun && count > len(calls) {
			t.Fatalf("got step %+v although slots are free", step)
		}
	}
	for range 5000 {
		next()
	}
	return next
}

// BenchmarkCall covers all that the scheduler and `learn` do for one call, from its
// arrival to learning from its outcome.
func BenchmarkCall(b *testing.B) {
	for _, deadline := range []time.Duration{0, busyDeadline} {
		name := fmt.Sprint("deadline_", deadline)
		for _, c := range []struct{ peers, functions int }{{0, 1}, {0, 500}, {12, 1}, {1000, 1}} {
			b.Run(fmt.Sprintf("%s/%d_peers/%d_functions", name, c.peers, c.functions), func(b *testing.B) {
				next := newStream(b, c.peers, c.functions, deadline)
				b.ReportAllocs()
				for b.Loop() {
					next()
				}
			})
		}
		b.Run(name+"/12_peers/full", func(b *testing.B) {
			n, decisions := newBusyNode("learn", 12, situation{taken: busySlots, deadline: deadline, news: busyPeers}), 0
			b.ReportAllocs()
			for b.Loop() {
				decisions += n.cycle()
			}
			b.ReportMetric(float64(decisions)/float64(b.N), "decisions/op")
		})
	}
}

// BenchmarkDecisionOnAWideNode has 128 slots taken and 63 calls queued. A full node
// forecasts the end of every call that it holds, so its cost grows with them.
func BenchmarkDecisionOnAWideNode(b *testing.B) {
	n := newLiveNode("learn", 128, 1)
	n.functions[0].RestoreRunTimes(0, []scheduler.RunTime{{Mean: busyRun, Spread: 0.15}})
	var running []*scheduler.Call
	for i := range 128 + 63 {
		c := n.newCall(0)
		if n.Admit(0, c, scheduler.Offer{Weight: 1}); i < 128 {
			running = append(running, c)
		}
	}
	c := n.newCall(0)
	b.ReportAllocs()
	for b.Loop() {
		// One of the oldest calls ends, and joins the queue again.
		n.now += busyRun / 128
		i := n.rng.IntN(16)
		ended := running[i]
		n.Release(n.now, ended, scheduler.Succeeded)
		running = append(slices.Delete(running, i, i+1), n.Woken())
		n.Begin(n.now, c)
		if step := n.Decide(n.now, c); step.Kind != scheduler.StepWait {
			b.Fatalf("got step %+v although the queue has room", step)
		}
		c = ended
	}
}

func TestALocalCallAllocatesNothing(t *testing.T) {
	for _, deadline := range []time.Duration{0, busyDeadline} {
		next := newStream(t, 12, 1, deadline)
		if got := testing.AllocsPerRun(1, func() {
			for range 1000 {
				next()
			}
		}); got > 0 {
			t.Errorf("deadline %s: 1,000 calls made %g allocations", deadline, got)
		}
	}
}
