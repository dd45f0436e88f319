package dispatch

import (
	"maps"
	"slices"

	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// Hosting is how this node serves a function. Without Terms, it does not.
type Hosting struct {
	Terms    peerlink.Function
	Stateful bool
	// MaxConcurrency bounds the calls at once on an instance. Zero leaves that to be learned.
	MaxConcurrency int
	// Endpoints share the calls. Of those on GPUs, only the first one's device is
	// used. While there are none, Standby says why.
	Endpoints []*Endpoint
	Standby   peerlink.Standby
	// Wake, if set, starts a cold instance. It is called under no lock, perhaps
	// many times.
	Wake func()
	// Fallback makes it give way to a function of that name that is deployed, or that
	// this node has otherwise. It does not come back until it is hosted again.
	Fallback bool
}

// pick returns the endpoint with the fewest calls on a device, or for nil on the
// CPU. It is nil if there is none.
func (h *Hosting) pick(device *Device) (best *Endpoint) {
	for _, e := range h.Endpoints {
		if e.device == device && (best == nil || e.calls.Load() < best.calls.Load()) {
			best = e
		}
	}
	return best
}

// upgraded counts the endpoints' upgraded connections.
func (h *Hosting) upgraded() (all, onCPU int) {
	for _, e := range h.Endpoints {
		n := int(e.tunnels.Load())
		if all += n; e.device == nil {
			onCPU += n
		}
	}
	return all, onCPU
}

// Host says how this node serves a function from now on, and reports whether it
// does. Calls that earlier endpoints have are not disturbed.
func (d *Dispatcher) Host(name string, h Hosting) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.function(name)
	switch {
	case !h.Fallback:
	case f.local && !f.hosting.Fallback, !f.local && f.deployed != nil:
		return false
	case f.deployed != nil:
		h = Hosting{}
	case f.local && f.hosting.Terms == h.Terms && slices.Equal(f.hosting.Endpoints, h.Endpoints):
		return true
	}
	if len(h.Endpoints) > 0 {
		h.Standby = peerlink.Ready
	}
	if f.hosting.Standby != h.Standby || f.hosting.Terms != h.Terms {
		d.listChanged.Raise()
	}
	d.rehost(f, h)
	f.changeLane(name)
	d.settle(name, f)
	return f.local
}

// rehost tells the scheduler how f is served from now on. What it has learned of
// the instances holds for as long as one of them remains. Locked.
func (d *Dispatcher) rehost(f *function, h Hosting) {
	now, served := d.now(), len(h.Endpoints) > 0
	if served && !slices.ContainsFunc(h.Endpoints, func(e *Endpoint) bool { return slices.Contains(f.hosting.Endpoints, e) }) {
		d.sched.Forget(now, f.state)
	}
	f.local, f.hosting = h.Terms.Name != "", h
	f.state.SetServed(served)
	d.sched.Bound(now, f.state, h.MaxConcurrency, h.Terms.Timeout)
	d.hostings++
	d.wake()
}

// Starting lists the configured functions whose first instance is neither ready
// nor failed.
func (d *Dispatcher) Starting() (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, spec := range d.config.Functions {
		if d.functions[spec.Name].hosting.Standby == peerlink.Coming {
			names = append(names, spec.Name)
		}
	}
	return names
}

// Functions lists what this node has, by name.
func (d *Dispatcher) Functions() (list []peerlink.Function) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(d.functions)) {
		if f := d.functions[name]; f.local {
			terms := f.hosting.Terms
			terms.Standby = f.hosting.Standby
			list = append(list, terms)
		}
	}
	return list
}
