package peerlink

import (
	"errors"
	"fmt"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/peerv1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func (s *scratch) newsToWire(n *scheduler.News) *peerv1.News {
	m := &s.news
	*m = peerv1.News{
		Slots: uint32(n.Slots), Running: uint32(n.Running), Queued: uint32(n.Queued), Full: n.Full,
		Busy: float32(n.Busy), Price: float32(n.Price), BacklogNs: int64(n.Backlog), TurnoverNs: int64(n.Turnover),
		IdleForNs: int64(n.IdleFor), Closed: n.Closed, Failing: float32(n.Failing),
		Crowd: n.Crowd.Tenant, BehindCrowd: uint32(n.Crowd.Behind), Background: uint32(n.Crowd.Background),
	}
	if n.Own {
		s.totals = peerv1.Totals{Slots: uint32(n.Node.Slots), Running: uint32(n.Node.Running), Queued: uint32(n.Node.Queued)}
		m.Node = &s.totals
	}
	if n.Free() < len(n.Openings) {
		for _, o := range &n.Openings {
			m.Openings = append(m.Openings, &peerv1.Opening{
				InNs: int64(o.In), DoubtNs: int64(o.Doubt), Claimed: o.Claimed, DueNs: int64(o.Due),
			})
		}
	}
	for i, r := range n.Runs {
		if i == len(s.runs) {
			s.runs = append(s.runs, new(peerv1.RunTime))
		}
		*s.runs[i] = peerv1.RunTime{MeanNs: int64(r.Mean), Spread: float32(r.Spread), Stale: r.Stale}
	}
	m.Runs = s.runs[:len(n.Runs)]
	return m
}

// These limits are far beyond real use, and low enough that no sum or product
// of a peer's numbers overflows.
const (
	maxCount  = 1 << 24
	maxNumber = 1e18
	maxSpan   = 366 * 24 * time.Hour
	maxSpread = 10
	maxRuns   = 1024
)

// checker converts a peer's numbers, and remembers the first that is unsound.
type checker struct{ err error }

func (c *checker) refuse(value any) {
	if c.err == nil {
		c.err = fmt.Errorf("the number %v is out of range", value)
	}
}

func (c *checker) count(n uint32) int {
	if n > maxCount {
		c.refuse(n)
		return 0
	}
	return int(n)
}

func (c *checker) number(v float32, most float64) float64 {
	if v >= 0 && float64(v) <= most { // false for NaN
		return float64(v)
	}
	c.refuse(v)
	return 0
}

// signedSpan clamps: a forecast of years is useless, but no fault.
func (c *checker) signedSpan(ns int64) time.Duration {
	return min(max(time.Duration(ns), -maxSpan), maxSpan)
}

func (c *checker) span(ns int64) time.Duration {
	if ns < 0 {
		c.refuse(ns)
	}
	return c.signedSpan(ns)
}

func (c *checker) news(m *peerv1.News, n *scheduler.News) {
	if m.GetSlots() == 0 && c.err == nil {
		c.err = errors.New("it has no news of the load")
	}
	n.Load = scheduler.Load{
		Slots: c.count(m.GetSlots()), Running: c.count(m.GetRunning()), Queued: c.count(m.GetQueued()), Full: m.GetFull(),
		Busy: c.number(m.GetBusy(), 1), Price: c.number(m.GetPrice(), maxNumber),
		Backlog: c.span(m.GetBacklogNs()), Turnover: c.span(m.GetTurnoverNs()), IdleFor: c.span(m.GetIdleForNs()),
	}
	for i, o := range m.GetOpenings()[:min(len(m.GetOpenings()), len(n.Openings))] {
		n.Openings[i] = scheduler.Opening{
			In: c.span(o.GetInNs()), Doubt: c.span(o.GetDoubtNs()), Claimed: o.GetClaimed(), Due: c.signedSpan(o.GetDueNs()),
		}
	}
	node := m.GetNode()
	n.Own, n.Node = node != nil, scheduler.Totals{Slots: c.count(node.GetSlots()), Running: c.count(node.GetRunning()), Queued: c.count(node.GetQueued())}
	n.Crowd = scheduler.Crowd{Tenant: m.GetCrowd(), Behind: c.count(m.GetBehindCrowd()), Background: c.count(m.GetBackground())}
	n.Closed, n.Failing, n.Runs = m.GetClosed(), c.number(m.GetFailing(), 1), n.Runs[:0]
	for _, r := range m.GetRuns()[:min(len(m.GetRuns()), maxRuns)] {
		n.Runs = append(n.Runs, scheduler.RunTime{
			Mean: c.span(r.GetMeanNs()), Spread: c.number(r.GetSpread(), maxSpread), Stale: r.GetStale(),
		})
	}
}
