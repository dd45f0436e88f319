package pluginclient

import (
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	// lateLimit late answers in a row make a plug-in slow.
	lateLimit = 3
	// maxSilence is how long a slow plug-in may say nothing before the session is
	// replaced. The welcome then shows that it is back, at no cost to any call.
	maxSilence = time.Second
)

// trialBackoff is the pause between trials. It starts short because one stall, on
// either side, makes a whole batch late.
var trialBackoff = backoff.Policy{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond}

// health decides whether a plug-in is worth waiting for. A slow one gets one
// query now and then, as a trial, and none while it is silent.
type health struct {
	lates int
	// silent is set when nothing has come since the last query expired.
	silent bool
	// trying is set while a trial is open.
	trying           bool
	pause, nextTrial time.Duration
}

func (h *health) slow() bool { return h.lates >= lateLimit }

// allow reports whether to send a query now. If so, one must be sent.
func (h *health) allow(now time.Duration) bool {
	if !h.slow() {
		return true
	}
	if h.silent || h.trying || now < h.nextTrial {
		return false
	}
	h.trying = true
	return true
}

// heard notes any message, even one that comes too late to use.
func (h *health) heard() { h.silent = false }

// answered notes an answer in time.
func (h *health) answered() { *h = health{} }

// missed notes a query that expired.
func (h *health) missed(now time.Duration) {
	if h.trying || h.pause == 0 {
		h.pause = trialBackoff.Next(h.pause)
	}
	h.lates, h.silent, h.trying, h.nextTrial = min(h.lates+1, lateLimit), true, false, now+h.pause
}

// reconnected puts the plug-in back in use. If it was slow, one more late answer
// makes it so again.
func (h *health) reconnected() { *h = health{lates: min(h.lates, lateLimit-1), pause: h.pause} }
