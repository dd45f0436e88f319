package placement

import (
	"cmp"
	"slices"
)

// GPU is one of a node's devices.
type GPU struct {
	ID string
	// Free is net of all instances, and of other programs.
	Free int64
	// Utilisation is from 0 to 1. One that is not known counts as idle.
	Utilisation float64
}

// busyGPU is the utilisation from which a device is the second choice. Finer
// steps would have placement follow noise.
const busyGPU = 0.7

func (g GPU) busy() bool { return g.Utilisation >= busyGPU }

// ChooseGPU returns the index of the device for an instance that needs so much
// memory, or -1 if none has room: one that is not busy, then the roomiest, then
// the lowest ID. A node must choose so too, or plans do not come true.
func ChooseGPU(gpus []GPU, need int64) int {
	best := -1
	for i, g := range gpus {
		if g.Free >= need && (best < 0 || betterGPU(g, gpus[best]) < 0) {
			best = i
		}
	}
	return best
}

func betterGPU(a, b GPU) int {
	return cmp.Or(trueFirst(!a.busy(), !b.busy()), cmp.Compare(b.Free, a.Free), cmp.Compare(a.ID, b.ID))
}

// copyGPUs bounds the amounts, which come from outside.
func copyGPUs(gpus []GPU) []GPU {
	gpus = slices.Clone(gpus)
	for i := range gpus {
		gpus[i].Free = max(-maxMemory, min(gpus[i].Free, maxMemory))
	}
	return gpus
}

// takeGPU returns the ID of the device that it took the memory from, if any.
func takeGPU(gpus []GPU, need int64) string {
	at := ChooseGPU(gpus, need)
	if need == 0 || at < 0 {
		return ""
	}
	gpus[at].Free -= need
	return gpus[at].ID
}

func (in *Instance) deviceIn(gpus []GPU) int {
	return slices.IndexFunc(gpus, func(g GPU) bool { return g.ID == in.GPU })
}

func (in *Instance) releaseGPU(gpus []GPU) {
	if at := in.deviceIn(gpus); at >= 0 {
		gpus[at].Free += clamp(in.GPUMemory)
	}
}

func (f *Function) needsGPU() bool { return f.GPUMemory > 0 && !f.GPUOptional }

func (m *member) leaving() bool { return m.going || m.asleep }

// lostGPU reports whether the instance cannot do without a device that is gone.
func (m *member) lostGPU() bool {
	return m.GPU != "" && m.group.fn.needsGPU() && m.deviceIn(m.host.gpus) < 0
}

// gpuFor returns the device that the function would get if the members that are
// gone, which may be nil for none, had given their memory back.
func (h *host) gpuFor(f *Function, gone func(*member) bool) (_ GPU, found bool) {
	gpus := h.gpus
	if gone != nil {
		gpus = slices.Clone(gpus)
		for _, m := range filter(h.members, gone) {
			m.releaseGPU(gpus)
		}
	}
	if at := ChooseGPU(gpus, f.GPUMemory); at >= 0 {
		return gpus[at], true
	}
	return GPU{}, false
}

// fitsGPU reports whether the function needs no device, or would get one.
func (h *host) fitsGPU(f *Function, gone func(*member) bool) bool {
	if !f.needsGPU() {
		return true
	}
	_, found := h.gpuFor(f, gone)
	return found
}

func mostOnGPU(hosts []*host) (most int64) {
	for _, h := range hosts {
		for _, g := range h.gpus {
			most = max(most, g.Free)
		}
	}
	return most
}

// chooseByGPU is choose among the nodes whose device has room and is not busy,
// then those where it is busy, and then, if the function can do without, all.
func (q *request) chooseByGPU(open []*host) *host {
	f := q.group.fn
	if f.GPUMemory == 0 {
		return q.choose(open)
	}
	// An optional variant starts late, once its predecessor has left the device.
	gone := func(m *member) bool { return f.GPUOptional && (m.leaving() || slices.Contains(q.old, m)) }
	var quiet, busy []*host
	for _, h := range open {
		// What keeps a device busy may be the very instance that is being replaced.
		replacing := slices.ContainsFunc(q.old, func(m *member) bool { return m.host == h })
		if g, found := h.gpuFor(f, gone); found && g.busy() && !replacing {
			busy = append(busy, h)
		} else if found {
			quiet = append(quiet, h)
		}
	}
	if h := cmp.Or(q.choose(quiet), q.choose(busy)); h != nil || !f.GPUOptional {
		return h
	}
	return q.choose(open)
}
