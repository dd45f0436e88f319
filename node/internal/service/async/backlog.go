package async

import (
	"container/heap"
	"time"
)

// backlog holds waiting entries, with a lane for each owner that has any.
type backlog map[owner]*lane

// lane is a heap, with the entry that is due first on top.
type lane struct {
	backlog backlog
	owner   owner
	entries []*entry
}

func (b backlog) add(o owner, e *entry, due time.Time) {
	if b[o] == nil {
		b[o] = &lane{backlog: b, owner: o}
	}
	e.lane, e.due = b[o], due
	heap.Push(e.lane, e)
}

// take removes a waiting entry from its lane, and makes it the caller's.
func (e *entry) take() *entry {
	l := e.lane
	heap.Remove(l, e.place)
	if e.lane = nil; l.Len() == 0 {
		delete(l.backlog, l.owner)
	}
	return e
}

func (l *lane) first() *entry { return l.entries[0] }

func (l *lane) Len() int { return len(l.entries) }

func (l *lane) Less(i, j int) bool {
	a, b := l.entries[i], l.entries[j]
	return a.due.Before(b.due) || a.due.Equal(b.due) && a.call.Sequence < b.call.Sequence
}

func (l *lane) Swap(i, j int) {
	l.entries[i], l.entries[j] = l.entries[j], l.entries[i]
	l.entries[i].place, l.entries[j].place = i, j
}

func (l *lane) Push(x any) {
	e := x.(*entry)
	e.place, l.entries = len(l.entries), append(l.entries, e)
}

func (l *lane) Pop() any {
	last := len(l.entries) - 1
	e := l.entries[last]
	l.entries[last], l.entries = nil, l.entries[:last]
	return e
}
