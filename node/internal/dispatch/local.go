package dispatch

import (
	"errors"
	"net/http"
	"time"

	"github.com/dunlin-faas/dunlin/internal/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

var errNoInstance = errors.New("its process is not running; the node's log says why")

// runHere waits for a slot if it has to, and proxies the call to the instance.
// It returns nil once the reply has been written.
func (d *Dispatcher) runHere(c *call, step *scheduler.Step) error {
	if step.Kind == scheduler.StepWait {
		if err := d.awaitSlot(c, step.Until); err != nil {
			return err
		}
	}
	started := d.now()
	response, err := d.send(c)
	if err != nil {
		if c.mayRetry(err) {
			c.breakage = err
			d.release(c, scheduler.Unstarted)
			return errAgain
		}
		c.ranOn = d.config.Name
		d.release(c, endingOf(err))
		return err
	}

	// The slot is given back before the headers are written, where possible, so
	// that the news in them shows it free.
	c.take(response)
	if c.ranOn = d.config.Name; response.Complete() || c.tunnel != nil {
		d.release(c, c.ending)
	}
	c.w.Header()[timingHeader] = []string{localTiming(started-c.arrived, d.now()-started)}
	d.relay(c, response)
	if c.state.Running() {
		d.release(c, c.ending)
	}
	return nil
}

func (d *Dispatcher) send(c *call) (*proxy.Response, error) {
	d.mu.Lock()
	instance := c.function.instance
	d.mu.Unlock()
	if instance == nil {
		return nil, errNoInstance
	}
	return instance.Send(c.request)
}

// mayRetry reports whether the call may go elsewhere after this error: it never
// started, or its function does not mind.
func (c *call) mayRetry(err error) bool {
	kind := proxy.KindOf(err)
	unstarted := kind == proxy.NotStarted || errors.Is(err, errNoInstance)
	return (unstarted || kind == proxy.Broken && c.terms.Idempotent) && c.request.Replayable()
}

// take notes the head of the reply that the client is to get.
func (c *call) take(response *proxy.Response) {
	c.status, c.ending = response.Status, scheduler.Succeeded
	if c.status >= http.StatusInternalServerError {
		c.ending = scheduler.Failed
	} else if c.status >= http.StatusBadRequest && response.Header(httperr.Header) != "" {
		c.ending = scheduler.Abandoned
	}
	if response.Upgraded() {
		c.tunnel = response
	}
}

// relay writes the reply, unless it is an upgrade: that waits for carry.
func (d *Dispatcher) relay(c *call, response *proxy.Response) {
	d.sign(c)
	if c.tunnel != nil {
		return
	}
	if err := response.Relay(c.w); err != nil {
		c.ending = endingOf(err)
	}
}

// carry runs an upgraded connection, if there is one, once its call is over.
func (d *Dispatcher) carry(tunnel *proxy.Response, w http.ResponseWriter) {
	if tunnel != nil {
		_ = tunnel.Tunnel(d.life, w) // A failure has closed the client's connection.
		d.tunnels.Add(-1)
	}
}

func (d *Dispatcher) release(c *call, how scheduler.Ending) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sched.Release(d.now(), &c.state, how)
	d.unsaved = true
	d.wake()
}

// wake tells the calls whose wait has ended. Locked.
func (d *Dispatcher) wake() {
	for woken := d.sched.Woken(); woken != nil; woken = d.sched.Woken() {
		woken.Owner.(*call).woken <- struct{}{}
	}
}

// awaitSlot returns nil once the queued call holds a slot.
func (d *Dispatcher) awaitSlot(c *call, until time.Duration) error {
	timer := time.NewTimer(min(until, c.cutoff) - d.now())
	defer timer.Stop()
	select {
	case <-c.woken:
	case <-timer.C:
	case <-c.request.Context().Done():
	}
	d.mu.Lock()
	d.sched.Withdraw(&c.state)
	select {
	case <-c.woken: // It was woken as well; leave the channel empty.
	default:
	}
	d.mu.Unlock()

	if err := d.interrupted(c); err != nil {
		d.release(c, scheduler.Abandoned)
		return err
	}
	if !c.state.Running() {
		return errAgain
	}
	return nil
}

// restartWait is how long a call waits for an instance that has failed before.
const restartWait = 2 * time.Second

// awaitInstance holds a call that only this node could serve while the
// function's process starts, and reports whether it has.
func (d *Dispatcher) awaitInstance(c *call) bool {
	f := c.function
	d.mu.Lock()
	defer d.mu.Unlock()
	if !f.local || f.instance != nil || c.breakage != nil {
		return false
	}
	c.breakage = errNoInstance
	if f.awaiting >= d.config.Slots+d.config.Queue {
		return false
	}
	wait, changed := c.cutoff-d.now(), f.changed
	if f.failed {
		wait = min(wait, restartWait)
	}
	f.awaiting++
	d.mu.Unlock()
	timer := time.NewTimer(wait)
	select {
	case <-changed:
	case <-timer.C:
	case <-c.request.Context().Done():
	}
	timer.Stop()
	d.mu.Lock()
	if f.awaiting--; f.instance == nil {
		return false
	}
	c.breakage = nil
	return true
}
