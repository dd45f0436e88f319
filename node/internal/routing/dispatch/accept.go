package dispatch

import (
	"errors"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// ServeForwarded runs a call that a peer offers, or refuses it unstarted. It
// never forwards it again: the entry node decides.
func (d *Dispatcher) ServeForwarded(w http.ResponseWriter, r *http.Request, peerID string) {
	d.open.Add(1)
	defer d.open.Add(-1)
	c := calls.Get().(*call)
	defer recycle(c)
	c.dispatcher, c.w, c.arrived, c.fromPeer = d, w, d.now(), true
	c.reply.Refused, c.reply.InstanceFailed = false, false
	if tracker := d.tracker; tracker != nil {
		c.track = tracker(r, true)
	}
	target := proxy.RawTarget(r)
	name, rest := splitTarget(target)
	if c.offer.Decode(r.Header.Get(peerlink.OfferHeader)) != nil || c.offer.Depth > maxDepth || d.find(c, name, r.URL.Path) != nil {
		d.refuse(c)
		d.endForwarded(c, r, peerID)
		return
	}
	options := d.requestOptions(c, target, rest, c.arrived+min(c.terms.Timeout, c.offer.TimeoutLeft))
	c.terms.Timeout = min(c.terms.Timeout, c.offer.Timeout)
	if c.setDepth(); c.offer.Deadline > 0 {
		c.due = c.arrived + c.offer.Left
	}

	var err error
	c.request, err = proxy.NewRequest(w, r, options)
	defer c.request.Close()
	if err == nil {
		err = d.admit(c, peerID)
	}
	c.unnest()
	if errors.Is(err, errAgain) {
		d.refuse(c)
		d.endForwarded(c, r, peerID)
		return
	}
	d.metrics.Accepted.Inc()
	if err != nil {
		d.fail(c, err)
	}
	d.endForwarded(c, r, peerID)
	d.carry(c, w)
}

func (d *Dispatcher) admit(c *call, peerID string) error {
	d.mu.Lock()
	now := d.now()
	if p := d.Peers.byID[peerID]; p != nil {
		d.Peers.hear(now, p, c.function, &c.offer.News, 0)
	}
	c.offer.Left -= now - c.arrived
	step := d.sched.Admit(now, &c.state, c.offer.Offer)
	if d.wake(); step.Kind == scheduler.StepReject {
		c.function.turnedAway(c)
	}
	d.mu.Unlock()
	if step.Kind == scheduler.StepReject {
		return errAgain
	}
	return d.runHere(c, &step)
}

func (d *Dispatcher) refuse(c *call) {
	d.metrics.Refused.Inc()
	c.reply.Refused, c.reply.InstanceFailed = true, c.breakage != nil
	d.sign(c)
	c.w.Header().Set(httperr.Header, httperr.Rejected)
	c.w.WriteHeader(http.StatusServiceUnavailable)
}
