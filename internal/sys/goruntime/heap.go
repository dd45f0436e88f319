package goruntime

import (
	"runtime/debug"
	"runtime/metrics"
)

// headroom is the garbage that may gather between collections. Go's default, as much as
// is live, would collect a small heap many times a second, and double a large one.
const headroom = 12 << 20

// gcPercent gives about that headroom, within limits, to a program with so much live
// memory. Its steps are coarse, since each change stops the world.
func gcPercent(live uint64) int {
	const step, least, most = 25, 50, 300
	return int(min(max(100*headroom/max(1, live)/step*step, least), most))
}

type heap struct {
	roots   []metrics.Sample
	percent int
}

func newHeap() *heap {
	return &heap{roots: []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}}
}

func (h *heap) adjust() {
	metrics.Read(h.roots)
	if percent := gcPercent(h.roots[0].Value.Uint64() + h.roots[1].Value.Uint64()); percent != h.percent {
		h.percent = percent
		debug.SetGCPercent(percent)
	}
}
