package host

import (
	"cmp"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// Running is an instance that has been started, configured or deployed.
type Running struct {
	Function string
	// Instance is a new value after each wake, so it can key what is known of one.
	Instance *instance.Instance
	// Serving says that the function's new calls go to this instance. Otherwise it
	// is starting, paused, migrating or finishing its last calls. A configured
	// instance always counts as serving, and a GPU variant never.
	Serving bool
}

// Running lists the instances by function, oldest first, each after its GPU variant.
// Any may stop at any time.
func (h *Host) Running() (list []Running) {
	h.mu.Lock()
	defer h.mu.Unlock()
	addVariant := func(v *variant) {
		if v != nil && v.running != nil {
			list = append(list, Running{v.function, v.running, false})
		}
	}
	for _, v := range h.variants {
		addVariant(v)
	}
	for name, started := range h.configured {
		list = append(list, Running{name, started, true})
	}
	for name, instances := range h.functions {
		var newest *hosted
		for _, i := range instances {
			if i.serving() != nil {
				newest = i
			}
		}
		for _, i := range instances {
			if i.life != nil && i.life.running != nil {
				addVariant(i.life.variant)
				list = append(list, Running{name, i.life.running, i == newest})
			}
		}
	}
	slices.SortStableFunc(list, func(a, b Running) int { return cmp.Compare(a.Function, b.Function) })
	return list
}

// Capabilities says what the machine lets this node do now.
func (h *Host) Capabilities() instance.Capabilities { return h.runtime.Capabilities() }

// Spare returns the bytes that instances could yet take, and the time that the machine's
// cores have stood idle so far. Both are 0 if unknown.
func (h *Host) Spare() (memory int64, idle time.Duration) {
	m := measureMachine()
	return m.spare(h.Config.Memory), m.idle
}

// Cores is the CPU that the node and its instances may use together.
func (h *Host) Cores() float64 { return h.runtime.Cores() }
