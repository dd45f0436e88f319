package dispatch

import (
	"maps"
	"slices"

	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

// Hosting is how this node serves a function.
type Hosting struct {
	Terms    peerlink.Function
	Stateful bool
	// MaxConcurrency bounds the calls at once on an instance. Zero leaves that to be learned.
	MaxConcurrency int
	// Backend takes the calls. While it is nil, Standby says why.
	Backend *Backend
	Standby peerlink.Standby
	// GPU, from [Device.Backend], shares the calls with Backend. It is Backend
	// itself for a function that has no CPU variant, and nil while that is.
	GPU *Backend
	// Wake, if set, starts a cold instance. It is called under no lock, perhaps
	// many times.
	Wake func()
}

// Host says how this node serves a function from now on. Calls that an earlier
// backend has are not disturbed.
func (d *Dispatcher) Host(name string, h Hosting) {
	if h.Backend != nil {
		h.Standby = peerlink.Ready
	}
	d.setHosting(name, h, true)
}

// Unhost says that this node no longer has the function.
func (d *Dispatcher) Unhost(name string) { d.setHosting(name, Hosting{}, false) }

func (d *Dispatcher) setHosting(name string, h Hosting, local bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.function(name)
	if f.local != local || f.hosting.Standby != h.Standby || f.hosting.Terms != h.Terms {
		d.noteListChange()
	}
	d.rehost(f, h, local)
	f.changeLane(name)
	d.settle(name, f)
}

// rehost tells the scheduler how f is served from now on. Locked.
func (d *Dispatcher) rehost(f *function, h Hosting, local bool) {
	now := d.now()
	if h.Backend != nil && h.Backend != f.hosting.Backend {
		d.sched.Forget(now, f.state)
	}
	f.local, f.hosting = local, h
	f.state.SetServed(h.Backend != nil)
	d.sched.Bound(now, f.state, h.MaxConcurrency, h.Terms.Timeout)
	d.hostings++
	d.wake()
}

// HostGuest serves a function through h.Backend, unless the name is deployed or
// this node has it already. It reports whether that backend takes the calls. Host
// and Unhost displace a guest, so whoever wants to stay asks again.
func (d *Dispatcher) HostGuest(name string, h Hosting) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.function(name)
	guest := f.hosting.Backend == h.Backend
	switch {
	case guest && f.deployed != nil:
		d.setGuest(name, f, Hosting{})
	case guest && f.hosting.Terms != h.Terms, !f.local && f.deployed == nil:
		d.setGuest(name, f, h)
	}
	return f.hosting.Backend == h.Backend
}

// UnhostGuest is Unhost, if that backend still takes the function's calls.
func (d *Dispatcher) UnhostGuest(name string, backend *Backend) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[name]; f != nil && f.hosting.Backend == backend {
		d.setGuest(name, f, Hosting{})
	}
}

// setGuest takes a guest in or, without a backend, out. Locked.
func (d *Dispatcher) setGuest(name string, f *function, h Hosting) {
	d.rehost(f, h, h.Backend != nil)
	d.settle(name, f)
	d.noteListChange()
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
func (d *Dispatcher) Functions() []peerlink.Function {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ownFunctions()
}

// ownFunctions is Functions, locked.
func (d *Dispatcher) ownFunctions() (list []peerlink.Function) {
	for _, name := range slices.Sorted(maps.Keys(d.functions)) {
		if f := d.functions[name]; f.local {
			terms := f.hosting.Terms
			terms.Standby = f.hosting.Standby
			list = append(list, terms)
		}
	}
	return list
}
