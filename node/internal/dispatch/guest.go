package dispatch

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
	f.local, f.hosting = h.Backend != nil, h
	f.state.SetServed(f.local)
	d.settle(name, f)
	select {
	case d.listChanged <- struct{}{}:
	default:
	}
}
