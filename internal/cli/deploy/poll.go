package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	// A small function is up within tens of milliseconds. Each poll has the node ask
	// all its peers, so the pauses grow with the time waited.
	minPause, maxPause = 5 * time.Millisecond, 500 * time.Millisecond
	// defaultPatience lets an obstacle pass that is only news arriving late.
	defaultPatience = 2 * time.Second
)

// Unfinished is a change that was accepted but has not been carried out.
type Unfinished struct {
	Summary string
	// Details are causes and functions' output, a line each.
	Details []string
	// Advice says what happens now, and what can be done.
	Advice string
}

// Lines returns the whole message.
func (u *Unfinished) Lines() []string {
	lines := []string{u.Summary}
	for _, detail := range u.Details {
		lines = append(lines, "  "+detail)
	}
	return append(lines, u.Advice)
}

func (u *Unfinished) Error() string { return strings.Join(u.Lines(), "\n") }

// poll calls look until it is done or fails. If ctx ends first, it returns the
// error that late makes from the words for how it ended.
func poll(ctx context.Context, look func() (done bool, err error), late func(how string) error) error {
	for began := time.Now(); ; {
		done, err := look()
		if done || err != nil && ctx.Err() == nil {
			return err
		}
		if !backoff.Sleep(ctx, min(max(time.Since(began)/8, minPause), maxPause)) {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return late("timed out")
			}
			return late("stopped")
		}
	}
}

// stall times how long nothing has been able to move.
type stall struct{ since time.Time }

func (s *stall) outlasts(patience time.Duration, stalled bool) bool {
	if !stalled {
		s.since = time.Time{}
		return false
	}
	if s.since.IsZero() {
		s.since = time.Now()
	}
	return time.Since(s.since) >= cmp.Or(patience, defaultPatience)
}

// underWay reports whether one of the function's instances is making progress.
func underWay(f adminapi.Function) bool {
	for _, in := range f.Instances {
		if in.State == "starting" && in.Current || in.State == "migrating" {
			return true
		}
	}
	return false
}

// obstacles returns the reasons that do not pass by themselves.
func obstacles(f adminapi.Function) (lines []string) {
	for _, p := range f.Pending {
		if !p.Transient {
			lines = append(lines, DescribePending(p))
		}
	}
	return lines
}

// DescribePending words why instances are pending.
func DescribePending(p adminapi.Pending) string {
	return fmt.Sprintf("%s: %d pending: %s", p.Function, p.Count, p.Reason)
}

// DescribeFailure words an instance's latest failure, with its last output.
func DescribeFailure(in adminapi.Instance) []string {
	lines := []string{fmt.Sprintf("%s on %s: %s", in.Function, in.Node, in.Failure)}
	for _, line := range in.Stderr {
		lines = append(lines, "| "+line)
	}
	return lines
}
