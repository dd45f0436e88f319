package callsim

import (
	"fmt"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/scheduler"
)

type call struct {
	workload.Arrival
	// epoch counts the call's moves. An event from an earlier one is void.
	epoch uint32
	entry *node
	// at is the node where the call runs or waits, if any.
	at *node
	// home is its state at the entry node, and away that at a peer.
	home, away scheduler.Call

	// toCompute is the CPU time that it still needs, in nanoseconds.
	toCompute float64

	// The forward under way.
	peer   *scheduler.Peer
	target int
	offer  scheduler.Offer
	result scheduler.Result
	news   scheduler.News

	// The probe under way.
	unanswered int
	holdUntil  time.Duration
}

// state is the call's state at the node that holds it.
func (c *call) state() *scheduler.Call {
	if c.at == c.entry {
		return &c.home
	}
	return &c.away
}

func (w *world) enter(a workload.Arrival) {
	c, n := w.calls.get(), w.nodes[a.Node]
	c.Arrival, c.entry = a, n
	c.home.Function, c.home.Type, c.home.Deadline = n.functions[a.Function], a.Type, a.Deadline
	c.home.Owner, c.away.Owner = c, c
	n.entered++
	n.sched.Begin(w.now, &c.home)
	w.decide(c)
}

func (w *world) decide(c *call) {
	c.epoch++
	n := c.entry
	if !n.alive {
		w.end(c, report.Failed)
		return
	}
	step := w.ask(c)
	decisions := c.home.Decisions()
	w.decisions[decisions[len(decisions)-1].Action]++
	for _, p := range step.Probes {
		w.sendProbe(c, p, step.Kind == scheduler.StepProbe)
	}
	switch step.Kind {
	case scheduler.StepRun, scheduler.StepWait:
		w.hold(n, c, step)
	case scheduler.StepProbe:
		c.unanswered, c.holdUntil = len(step.Probes), step.HoldUntil
		w.at(step.Until, event{kind: probeEnds, call: c})
	case scheduler.StepForward:
		c.peer, c.offer, c.target = step.Peer, step.Offer, step.Peer.Owner.(*node).index
		w.send(n, w.nodes[c.target], event{kind: offerArrives, call: c})
		n.sched.News(w.now, c.home.Function, &c.news)
	case scheduler.StepAgain:
		w.decide(c)
	case scheduler.StepReject:
		w.end(c, report.Rejected)
	}
}

// ask gets the next step from the reference, the plug-in or the node's policy.
func (w *world) ask(c *call) scheduler.Step {
	n := c.entry
	if w.reference != nil {
		return w.reference.decide(w, c)
	}
	if n.plugin == nil {
		return n.sched.Decide(w.now, &c.home)
	}
	o := n.sched.Observe(w.now, &c.home)
	decisions := c.home.Decisions()
	choice, err := n.plugin.Prepare(decisions[len(decisions)-1].ID, o).Wait()
	if err != nil {
		w.fail(fmt.Errorf("the plug-in gave no usable answer at %s: %w", w.now.Round(time.Millisecond), err))
	}
	return n.sched.Apply(w.now, &c.home, choice)
}

// hold starts the call's run or wait at the node.
func (w *world) hold(n *node, c *call, step scheduler.Step) {
	c.at, n.held = n, append(n.held, c)
	if step.Kind == scheduler.StepRun {
		w.run(c)
	} else if step.Until != scheduler.Never {
		w.at(step.Until, event{kind: waitEnds, call: c})
	}
	w.wake(n)
}

func (w *world) wake(n *node) {
	for woken := n.sched.Woken(); woken != nil; woken = n.sched.Woken() {
		if c := woken.Owner.(*call); woken.Running() {
			w.run(c)
		} else {
			w.turnedOut(c)
		}
	}
}

func (w *world) giveUp(c *call) {
	c.at.sched.Withdraw(c.state())
	w.turnedOut(c)
}

func (w *world) turnedOut(c *call) {
	n := c.at
	n.letGo(c)
	if n == c.entry {
		w.decide(c)
	} else {
		w.reply(n, c, scheduler.Refused)
	}
}

func (w *world) finish(c *call) {
	n := c.at
	w.freeWorker(n, c.Function)
	n.sched.Release(w.now, c.state(), scheduler.Succeeded)
	n.letGo(c)
	if n == c.entry {
		w.end(c, report.OnTime)
	} else {
		w.reply(n, c, scheduler.Started)
	}
	w.wake(n)
}

// offered handles a forwarded call at its peer.
func (w *world) offered(c *call) {
	n := w.nodes[c.target]
	if w.reference != nil {
		w.reference.coming[c.target]--
	}
	if !n.alive {
		w.reply(n, c, scheduler.Unreachable)
		return
	}
	c.away.Function = n.functions[c.Function]
	if sender := n.peers[c.entry.index]; sender != nil {
		sender.Hear(w.now, c.away.Function, &c.news, 0)
	}
	if step := n.sched.Admit(w.now, &c.away, c.offer); step.Kind == scheduler.StepReject {
		w.reply(n, c, scheduler.Refused)
	} else {
		w.hold(n, c, step)
	}
}

func (w *world) reply(n *node, c *call, result scheduler.Result) {
	c.epoch++
	if c.result = result; n.alive {
		n.sched.News(w.now, n.functions[c.Function], &c.news)
	}
	w.send(n, c.entry, event{kind: replyArrives, call: c})
}

func (w *world) replied(c *call) {
	n := c.entry
	if c.result == scheduler.Started || c.result == scheduler.Refused {
		c.peer.Hear(w.now, c.home.Function, &c.news, w.rtt(n, w.nodes[c.target]))
	}
	n.sched.Forwarded(w.now, &c.home, c.peer, c.result)
	switch {
	case !n.alive || c.result == scheduler.Broken:
		w.end(c, report.Failed)
	case c.result == scheduler.Started:
		w.end(c, report.OnTime)
	default:
		w.decide(c)
	}
}

// end records the call. An answer is given as OnTime, and may turn out Late.
func (w *world) end(c *call, status report.Status) {
	how := scheduler.Failed
	if status == report.OnTime {
		how = scheduler.Succeeded
	}
	outcome := c.entry.sched.End(w.now, &c.home, how)
	if status == report.OnTime && !outcome.OnTime {
		status = report.Late
	}
	if c.entry.plugin != nil {
		c.entry.plugin.Report(outcome)
	}
	w.recorder.Record(report.Call{
		At: c.At, Type: c.Type, Status: status, Latency: outcome.Latency,
		Action: c.home.Action().String(), Tries: len(outcome.Decisions),
	})
	c.epoch++
	w.calls.put(c)
}
