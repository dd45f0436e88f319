package host

import (
	"cmp"
	"slices"

	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// Running is an instance that has been started, configured or deployed.
type Running struct {
	Function string
	// Instance is a new value after each wake, so it can key what is known of one.
	Instance *instance.Instance
	// ID and Calls are those of its replica, which a GPU variant shares.
	ID    string
	Calls *dispatch.Instance
	// Serving says that this instance shares the function's new calls. Otherwise it
	// is starting, paused, migrating or finishing its last calls. A configured
	// instance always counts as serving, and a GPU variant never.
	Serving bool
}

// Running lists the instances by function, oldest first, each after its GPU variant.
// Any may stop at any time.
func (h *Host) Running() (list []Running) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, replicas := range h.functions {
		serving := h.serving(name)
		for _, i := range replicas {
			for _, r := range i.runs() {
				if r.running != nil {
					list = append(list, Running{name, r.running, i.id, i.calls, !r.floats && (i.origin == configured || slices.Contains(serving, i))})
				}
			}
		}
	}
	slices.SortStableFunc(list, func(a, b Running) int { return cmp.Compare(a.Function, b.Function) })
	return list
}

// Capabilities says what the machine lets this node do now.
func (h *Host) Capabilities() instance.Capabilities { return h.runtime.Capabilities() }

// SpareMemory is the bytes that instances could yet take, or 0 if that is unknown.
func (h *Host) SpareMemory() int64 { return measureMachine().spare(h.Config.Memory) }

// Cores is the CPU that the node and its instances may use together.
func (h *Host) Cores() float64 { return h.runtime.Cores() }
