package logstore

import (
	"fmt"
	"slices"
)

// NoteKind is the Kind of a record that is the node's own word.
const NoteKind = "dunlin"

const maxQueueBytes = 1 << 20

// queue holds the newest records that fit, and counts the others.
type queue struct {
	records []Record
	bytes   int
	dropped int
	// lastDropped gives the note about them its place.
	lastDropped Record
}

func (q *queue) add(records []Record) {
	for _, r := range records {
		q.records, q.bytes = append(q.records, r), q.bytes+r.Size()
	}
	q.trim(maxQueueBytes)
}

func (q *queue) trim(limit int) {
	for q.bytes > limit {
		q.lastDropped, q.records[0] = q.records[0], Record{}
		q.records, q.bytes, q.dropped = q.records[1:], q.bytes-q.lastDropped.Size(), q.dropped+1
	}
}

// all returns a copy of the records, after a note of those that were dropped.
func (q *queue) all() []Record {
	if q.dropped == 0 {
		return slices.Clone(q.records)
	}
	last := q.lastDropped
	note := Record{
		Time: last.Time, App: last.App, Function: last.Function, Kind: NoteKind,
		Text: fmt.Sprintf("%d lines are missing here: they came too fast, or there was no room", q.dropped),
	}
	return append([]Record{note}, q.records...)
}

func (q *queue) take() []Record {
	records := q.all()
	*q = queue{}
	return records
}
