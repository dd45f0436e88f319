package callsim

import (
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

type eventKind uint8

const (
	offerArrives eventKind = iota
	computeEnds
	runEnds
	waitEnds
	replyArrives
	probeArrives
	answerArrives
	probeEnds
	gossipSpreads
	measureDue
)

type event struct {
	at    time.Duration
	order uint64
	kind  eventKind
	// epoch is the call's when the event was made; see call.epoch and processor.version.
	epoch uint32
	call  *call
	probe *probe
	node  *node
}

// agenda is a binary heap of events by time, then order of creation.
// container/heap would allocate for each event.
type agenda struct {
	events []event
	count  uint64
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

func (a *agenda) nextTime() time.Duration {
	if len(a.events) == 0 {
		return scheduler.Never
	}
	return a.events[0].at
}

func (a *agenda) push(e event) {
	a.count++
	e.order = a.count
	i := len(a.events)
	a.events = append(a.events, e)
	for ; i > 0 && e.before(&a.events[(i-1)/2]); i = (i - 1) / 2 {
		a.events[i] = a.events[(i-1)/2]
	}
	a.events[i] = e
}

func (a *agenda) pop() event {
	n := len(a.events) - 1
	first, last := a.events[0], a.events[n]
	i := 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && a.events[child+1].before(&a.events[child]) {
			child++
		}
		if !a.events[child].before(&last) {
			break
		}
		a.events[i] = a.events[child]
	}
	a.events[i] = last
	a.events = a.events[:n]
	return first
}
