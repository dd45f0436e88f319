package p2pfaas

import (
	"cmp"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/control/sarsa"
)

// entry is a client's reward for one decision.
type entry struct {
	eid    uint64
	move   sarsa.Move
	reward float64
}

// windows puts rewards back in the order of their calls, a window at a time. It
// waits for no missing eid: calls that bypass the learner or time out leave gaps.
type windows struct {
	waiting []entry // by eid
	// last ended the latest window. It is trained once its successor is known.
	last *entry
}

// add drops the duplicate of an entry that is still waiting.
func (w *windows) add(e entry) {
	at, found := slices.BinarySearchFunc(w.waiting, e.eid, func(e entry, eid uint64) int { return cmp.Compare(e.eid, eid) })
	if !found {
		w.waiting = slices.Insert(w.waiting, at, e)
	}
}

// take trains on the earliest entries, if there are size of them.
func (w *windows) take(size int, train func(move sarsa.Move, reward float64, next sarsa.Move)) bool {
	if len(w.waiting) < size {
		return false
	}
	for _, e := range w.waiting[:size] {
		if w.last != nil {
			train(w.last.move, w.last.reward, e.move)
		}
		w.last = &e
	}
	w.waiting = w.waiting[size:]
	return true
}
