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

// Journal keeps a node's latest events in memory, and logs each. It is safe for
// concurrent use.
type Journal struct {
	log    *zap.Logger
	mu     sync.Mutex
	events []*hostv1.Event
}

// NewJournal returns an empty journal.
func NewJournal(log *zap.Logger) *Journal { return &Journal{log: log} }

// Record adds an event. The app and function may be empty.
func (j *Journal) Record(app, function, kind, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	text = validText(text[:min(len(text), maxEventText)])
	j.log.Info("event", zap.String("kind", kind), zap.String("app", app), zap.String("function", function), zap.String("message", text))
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.events) == maxEvents {
		j.events = j.events[1:]
	}
	j.events = append(j.events, &hostv1.Event{UnixNs: time.Now().UnixNano(), App: app, Function: function, Kind: kind, Message: text})
}

func (j *Journal) all() []*hostv1.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.events)
}

// validText mends what a protobuf string may not hold.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
