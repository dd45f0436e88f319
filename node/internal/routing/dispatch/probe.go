package dispatch

import (
	"context"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// A call does not wait this long, but a late answer is still news, and none
	// at all marks the peer unreachable.
	probeTimeout = time.Second
	// maxProbes bounds those in flight to one peer.
	maxProbes = 64
)

// sendProbe asks p for news of f, which may be nil. If done is set it gets one
// value, without blocking: p if it answered, and otherwise nil. Locked.
func (ps *Peers) sendProbe(p *peer, f *function, done chan<- *peer) {
	name := ""
	if f != nil {
		name = f.terms.Name
	}
	report := func(answered *peer) {
		if done != nil {
			done <- answered
		}
	}
	ask := func() {
		ctx, cancel := context.WithTimeout(ps.d.life, probeTimeout)
		defer cancel()
		var news scheduler.News
		rtt, err := p.link.Probe(ctx, name, &news)

		ps.d.mu.Lock()
		defer ps.d.mu.Unlock()
		if p.probes--; err != nil {
			ps.d.metrics.Probes.WithLabelValues("failed").Inc()
			ps.lost(ps.d.now(), p, err)
			report(nil)
			return
		}
		ps.d.metrics.Probes.WithLabelValues("answered").Inc()
		ps.hear(ps.d.now(), p, f, &news, rtt)
		report(p)
	}
	if p.probes < maxProbes && ps.d.spawn(ask) {
		p.probes++
	} else {
		report(nil)
	}
}

// sendProbes starts a step's probes, and returns the channel of their answers
// if the call is to wait for them. Locked.
func (ps *Peers) sendProbes(c *call, step *scheduler.Step) chan *peer {
	var answers chan *peer
	if step.Kind == scheduler.StepProbe {
		answers = make(chan *peer, len(step.Probes))
	}
	for _, p := range step.Probes {
		ps.sendProbe(p.Owner.(*peer), c.function, answers)
	}
	return answers
}

// awaitProbes ends when all have answered or the step's time is up.
func (c *call) awaitProbes(step *scheduler.Step) error {
	timer := time.NewTimer(min(step.Until, c.cutoff) - c.d.now())
	defer timer.Stop()
	began := c.d.now()
	probed := func() { c.notes.probing += c.d.now() - began }
	for open := cap(c.answers); ; {
		select {
		case p := <-c.answers:
			if p != nil {
				c.d.mu.Lock()
				c.d.sched.Probed(&c.state, p.state)
				c.d.mu.Unlock()
			}
			if open--; open > 0 {
				continue
			}
			probed()
			hold := min(step.HoldUntil, c.cutoff) - c.d.now()
			if hold <= 0 {
				return nil
			}
			timer.Reset(hold)
		case <-timer.C:
			if open > 0 {
				probed()
			}
			return c.interrupted()
		case <-c.request.Context().Done():
			return c.interrupted()
		}
	}
}
