package jobmodel

type eventKind uint8

const (
	// Look-aheads keep these.
	nodeBeat eventKind = iota
	masterBeat
	launch
	finish
	jobEnd
	dispatch
	// Look-aheads drop these, from arrival on.
	arrival
	arrivalLookAhead
	tick
	verdictDue
	horizonReached
)

const (
	// immediately is the time of an event that is to run next.
	immediately = 0
	// endOfTime is beyond any run, and leaves room to add to it.
	endOfTime = 1 << 53
)

type event struct {
	at   int64
	seq  uint64
	id   int32 // of a node, job or container, by kind
	kind eventKind
}

func (e *event) before(o *event) bool { return e.at < o.at || e.at == o.at && e.seq < o.seq }

// agenda is a heap of events by time and order of insertion. It is written out
// because container/heap would allocate for every event.
type agenda struct {
	heap []event
	seq  uint64
}

func (a *agenda) add(at int64, kind eventKind, id int32) {
	a.seq++
	a.push(event{at, a.seq, id, kind})
}

func (a *agenda) push(e event) {
	h := a.heap
	h = append(h, e)
	i := len(h) - 1
	for ; i > 0 && e.before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], a.heap = e, h
}

func (a *agenda) pop() event {
	last := len(a.heap) - 1
	h := a.heap
	first, e := h[0], h[last]
	i := 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&e) {
			break
		}
		h[i], i = h[child], child
	}
	h[i], a.heap = e, h[:last]
	return first
}

// pulse is the heartbeat of a node or master, which beats only on demand.
type pulse struct {
	last    int64
	pending bool
}

// wake asks for the first beat strictly after now that keeps the phase.
func (s *state) wake(p *pulse, period int64, kind eventKind, id int32) {
	if !p.pending {
		p.pending = true
		s.events.add(p.last+((s.now-p.last)/period+1)*period, kind, id)
	}
}
