// Package callsim plays a workload on a simulated cluster. Every node is a real
// scheduler with a real policy; only time, the network and the functions are
// simulated. A run depends on its workload, setting and seed alone.
//
// A policy is told what a live node would be. The work of a call, the speeds, the
// workers and the distances stay in this package, where only the two references read them.
package callsim

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Config describes one run.
type Config struct {
	Workload *workload.Workload
	Setting  Setting
	Seed     uint64
	// State, if set, is an exported policy state that every node starts from.
	State []byte
	// Export asks for Result.State.
	Export bool
	// Plugin, if set, connects a node to the plug-in that makes its decisions.
	Plugin Connector
	// Progress, if set, is told now and then how much more time has been played.
	Progress func(played time.Duration)
	// MeasureCPU adds the CPU time of the run, without its set-up, to the cost.
	MeasureCPU bool
}

// Result is what a run measured.
type Result struct {
	report.Run
	// State is what the node that took the most calls has learned.
	State []byte
}

// Gossip takes this long to spread a join, and to confirm a death.
const joinDelay, deathDelay = 500 * time.Millisecond, 10 * time.Second

type world struct {
	Config
	ctx       context.Context
	now       time.Duration
	agenda    agenda
	nodes     []*node
	functions map[string]int
	rng       *rand.Rand
	reference *reference
	recorder  *report.Recorder
	err       error
	// afterEvent lets a test watch a run.
	afterEvent func()

	messages  int64
	decisions [4]int64
	calls     freeList[call]
	probes    freeList[probe]
}

func newWorld(ctx context.Context, cfg Config) *world {
	names := make([]string, len(cfg.Workload.Types))
	for i, t := range cfg.Workload.Types {
		names[i] = t.Name
	}
	w := &world{
		Config: cfg, ctx: ctx, rng: rand.New(rand.NewPCG(cfg.Seed, 0x64756e6c696e)),
		recorder: report.NewRecorder(names, cfg.Workload.Duration), reference: newReference(cfg), functions: map[string]int{},
	}
	for i, name := range cfg.Workload.Functions {
		w.functions[name] = i
	}
	w.build()
	return w
}

// Run plays the workload until its last call has ended.
func Run(ctx context.Context, cfg Config) (Result, error) {
	w := newWorld(ctx, cfg)
	var stop func() time.Duration
	if cfg.MeasureCPU {
		stop = measureCPU()
	}
	w.play()
	cost := &report.Cost{Messages: w.messages, Decisions: map[string]int64{}}
	if stop != nil {
		cost.CPU = stop()
	}
	var state []byte
	if cfg.Export && w.err == nil {
		state, w.err = w.export()
	}
	for _, n := range w.nodes {
		w.fail(n.disconnect())
	}
	if w.err != nil {
		return Result{}, w.err
	}
	for action, n := range w.decisions {
		cost.Decisions[scheduler.Action(action).String()] = n
	}
	run := w.recorder.Run()
	run.Cost = cost
	return Result{Run: run, State: state}, nil
}

func (w *world) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *world) play() {
	arrivals, changes := w.Workload.Arrivals(w.Seed), w.Workload.Events
	arrival, more := arrivals.Next()
	var reported time.Duration
	for count := 0; w.err == nil && (more || len(w.agenda.events) > 0); count++ {
		next := w.agenda.nextTime()
		if more {
			next = min(next, arrival.At)
		}
		switch {
		case len(changes) > 0 && changes[0].At <= next:
			w.now = changes[0].At
			w.change(changes[0])
			changes = changes[1:]
		case more && arrival.At == next:
			w.now = next
			w.enter(arrival)
			arrival, more = arrivals.Next()
		default:
			w.now = next
			w.handle(w.agenda.pop())
		}
		if w.afterEvent != nil {
			w.afterEvent()
		}
		if count%(1<<14) == 0 {
			w.fail(w.ctx.Err())
			reported = w.progress(reported, min(w.now, w.Workload.Duration))
		}
	}
	w.progress(reported, w.Workload.Duration)
}

func (w *world) progress(from, to time.Duration) time.Duration {
	if w.Progress != nil {
		w.Progress(to - from)
	}
	return to
}

func (w *world) handle(e event) {
	if e.call != nil && e.call.epoch != e.epoch {
		return // the call has moved on
	}
	switch e.kind {
	case offerArrives:
		w.offered(e.call)
	case computeEnds:
		w.computed(e.node, e.epoch)
	case measureDue:
		w.measure(e.node)
	case runEnds:
		w.finish(e.call)
	case waitEnds:
		w.giveUp(e.call)
	case replyArrives:
		w.replied(e.call)
	case probeArrives:
		w.answerProbe(e.probe)
	case answerArrives:
		w.probeAnswered(e.probe)
	case probeEnds:
		w.decide(e.call)
	case gossipSpreads:
		w.spread(e.node)
	}
}

// send delivers a message after the one-way delay between two nodes.
func (w *world) send(from, to *node, e event) {
	w.messages++
	w.at(w.now+w.rtt(from, to)/2, e)
}

func (w *world) at(when time.Duration, e event) {
	if e.at = when; e.call != nil {
		e.epoch = e.call.epoch
	}
	w.agenda.push(e)
}

func (w *world) rtt(a, b *node) time.Duration {
	switch {
	case a.index == b.index:
		return 0
	case a.Site != b.Site:
		return w.Workload.CrossSiteRTT
	}
	return w.Workload.RTT
}

// freeList recycles values, which keeps the garbage collector out of a run.
type freeList[T any] []*T

func (l *freeList[T]) get() *T {
	n := len(*l)
	if n == 0 {
		return new(T)
	}
	v := (*l)[n-1]
	*l = (*l)[:n-1]
	return v
}

func (l *freeList[T]) put(v *T) { *l = append(*l, v) }
