package callsim

import "github.com/dunlin-faas/dunlin/scheduler"

// probe is one question to one peer, and its answer.
type probe struct {
	from     *node
	peer     *scheduler.Peer
	function int
	// waiter is nil for a probe in the background.
	waiter   *call
	epoch    uint32
	answered bool
	news     scheduler.News
}

func (p *probe) target(w *world) *node { return w.nodes[p.peer.Owner.(*node).index] }

func (w *world) sendProbe(c *call, peer *scheduler.Peer, awaited bool) {
	p := w.probes.get()
	p.from, p.peer, p.function, p.waiter = c.entry, peer, c.Function, nil
	if awaited {
		p.waiter, p.epoch = c, c.epoch
	}
	w.send(p.from, p.target(w), event{kind: probeArrives, probe: p})
}

func (w *world) answerProbe(p *probe) {
	n := p.target(w)
	if p.answered = n.alive; n.alive {
		n.sched.News(w.now, n.functions[p.function], &p.news)
	}
	w.send(n, p.from, event{kind: answerArrives, probe: p})
}

func (w *world) probeAnswered(p *probe) {
	if p.answered {
		p.peer.Hear(w.now, p.from.functions[p.function], &p.news, w.rtt(p.from, p.target(w)))
	} else {
		p.peer.Lost(w.now)
	}
	if c := p.waiter; c != nil && c.epoch == p.epoch {
		if p.answered {
			p.from.sched.Probed(&c.home, p.peer)
		}
		if c.unanswered--; c.unanswered == 0 {
			w.at(max(w.now, c.holdUntil), event{kind: probeEnds, call: c})
		}
	}
	w.probes.put(p)
}
