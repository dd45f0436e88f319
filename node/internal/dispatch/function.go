package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/internal/config"
	"github.com/dunlin-faas/dunlin/node/internal/metrics"
	"github.com/dunlin-faas/dunlin/node/internal/peerlink"
	"github.com/dunlin-faas/dunlin/node/internal/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// function is a name that this node or a live peer serves. All of it is guarded
// by Dispatcher.mu.
type function struct {
	state *scheduler.Function
	// terms are this node's own if it serves the function, and otherwise those
	// of the peers.
	terms   peerlink.Function
	local   bool
	offered map[*peer]peerlink.Function
	series  []*metrics.Calls // by task type, made on first use

	// instance is nil while there is none that is ready. Then failed says whether
	// one has been tried, and changed is closed at the next change.
	instance *proxy.Pool
	failed   bool
	changed  chan struct{}
	awaiting int
}

// function returns the named function, adding it if need be. Locked.
func (d *Dispatcher) function(name string) *function {
	f := d.functions[name]
	if f == nil {
		f = &function{
			state: d.sched.NewFunction(name), offered: map[*peer]peerlink.Function{},
			series: make([]*metrics.Calls, len(d.types)), changed: make(chan struct{}),
		}
		d.functions[name] = f
	}
	return f
}

func (d *Dispatcher) declare(spec config.Function) {
	f := d.function(spec.Name)
	f.local, f.terms = true, peerlink.Function{Name: spec.Name, Timeout: spec.Timeout, SLA: spec.SLA, Idempotent: spec.Idempotent}
}

// settle follows a change in the peers that serve f. Where they disagree it
// takes the safe side: the longest timeout and SLA, and idempotent only if all
// say so. Locked.
func (d *Dispatcher) settle(name string, f *function) {
	switch {
	case f.local:
	case len(f.offered) == 0:
		delete(d.functions, name)
		d.metrics.Forget(name)
	default:
		f.terms = peerlink.Function{Name: name, Idempotent: true}
		for _, terms := range f.offered {
			f.terms.Timeout, f.terms.SLA = max(f.terms.Timeout, terms.Timeout), max(f.terms.SLA, terms.SLA)
			f.terms.Idempotent = f.terms.Idempotent && terms.Idempotent
		}
	}
}

// SetInstance says where a configured function's calls go. A nil pool means
// that its instance has failed.
func (d *Dispatcher) SetInstance(name string, pool *proxy.Pool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.functions[name]
	f.instance, f.failed = pool, pool == nil
	f.state.SetServed(pool != nil)
	close(f.changed)
	f.changed = make(chan struct{})
}

// Starting lists the functions whose first instance is neither ready nor failed.
func (d *Dispatcher) Starting() (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, spec := range d.config.Functions {
		if f := d.functions[spec.Name]; f.instance == nil && !f.failed {
			names = append(names, spec.Name)
		}
	}
	return names
}

// Functions lists what this node serves, by name.
func (d *Dispatcher) Functions() (list []peerlink.Function) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(d.functions)) {
		if f := d.functions[name]; f.local {
			list = append(list, f.terms)
		}
	}
	return list
}

// News answers a probe.
func (d *Dispatcher) News(name string, news *scheduler.News) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.news(d.now(), d.functions[name], news)
}

// news describes the node and f, which may be nil. Locked.
func (d *Dispatcher) news(now time.Duration, f *function, news *scheduler.News) {
	if f == nil {
		*news = scheduler.News{Load: d.sched.Load(now), Closed: true, Runs: news.Runs[:0]}
		return
	}
	d.sched.News(now, f.state, news)
}
