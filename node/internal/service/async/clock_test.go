package async

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestCallsStoredOnAClockThatWasAheadAreDelivered(t *testing.T) {
	o := options(t, echo)
	f := open(t, o)
	locations := []string{f.call("f", "new"), f.call("f", "failed before")}
	for _, e := range f.queue().entries {
		c := proto.CloneOf(e.call)
		c.DueNs, c.QueuedNs, c.Attempts = c.DueNs+int64(time.Hour), c.QueuedNs+int64(time.Hour), int32(c.Sequence-1)
		must.Succeed(t, f.queue().write(change{call: c}))
	}
	f.stop()
	f = open(t, o)
	f.Start()
	for _, location := range locations {
		f.await(location, adminapi.AsyncDone)
	}
}

// A time that has no monotonic reading is equal to itself without one.
func TestWaitsDoNotFollowTheWallClock(t *testing.T) {
	f := open(t, options(t, echo))
	f.Start()
	f.await(f.call("f", "body"), adminapi.AsyncDone)
	f.queue().mu.Lock()
	defer f.queue().mu.Unlock()
	equal(t, "entries", len(f.queue().entries), 1)
	for _, e := range f.queue().entries {
		for name, at := range map[string]time.Time{"due": e.due, "queuedAt": e.queuedAt, "finishedAt": e.finishedAt} {
			equal(t, name+" is monotonic", at != at.Round(0), true)
		}
	}
}
