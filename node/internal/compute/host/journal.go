package host

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
)

const maxEvents, maxEventText = 1000, 2000

// Journal keeps a node's events, and logs each. It is safe for concurrent use.
//
//	journal.By(scope.Author(ctx)).Because("revision %d fails", 7).Record(app, "", "rollback", "back to revision %d", 6)
type Journal struct {
	log           *zap.Logger
	kept          *keptEvents
	author, cause string
}

type keptEvents struct {
	mu     sync.Mutex
	events []*hostv1.Event
}

// NewJournal returns an empty journal.
func NewJournal(log *zap.Logger) *Journal { return &Journal{log: log, kept: new(keptEvents)} }

// By returns a view of the journal whose events have that author.
func (j *Journal) By(author string) *Journal {
	view := *j
	view.author = eventText("%s", author)
	return &view
}

// Because returns a view of the journal whose events have that cause.
func (j *Journal) Because(format string, args ...any) *Journal {
	view := *j
	view.cause = eventText(format, args...)
	return &view
}

// Record adds an event. The app and function may be empty.
func (j *Journal) Record(app, function, kind, format string, args ...any) {
	text := eventText(format, args...)
	j.log.Info("event", zap.String("kind", kind), zap.String("app", app), zap.String("function", function), zap.String("message", text),
		zap.String("cause", j.cause), zap.String("author", j.author))
	j.kept.mu.Lock()
	defer j.kept.mu.Unlock()
	if len(j.kept.events) == maxEvents {
		j.kept.events = j.kept.events[1:]
	}
	j.kept.events = append(j.kept.events, &hostv1.Event{
		UnixNs: time.Now().UnixNano(), App: app, Function: function, Kind: kind, Message: text, Cause: j.cause, Author: j.author,
	})
}

func (j *Journal) all() []*hostv1.Event {
	j.kept.mu.Lock()
	defer j.kept.mu.Unlock()
	return slices.Clone(j.kept.events)
}

func eventText(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	return validText(text[:min(len(text), maxEventText)])
}

// validText mends what a protobuf string may not hold.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
