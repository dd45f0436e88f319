// Package peerlink owns the traffic between nodes: the mutual-TLS listener on
// the rpc port, the connections to each peer, and the encoding of what they tell
// each other. Every number from a peer is checked here, on arrival.
package peerlink

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/peerv1"
	"github.com/dunlin-faas/dunlin/internal/tenant"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The headers of a forwarded call and its answer.
const (
	OfferHeader = "X-Dunlin-Peer-Offer"
	ReplyHeader = "X-Dunlin-Peer-Reply"
)

// Offer is what a forwarded call carries; see peer.proto.
type Offer struct {
	scheduler.Offer
	Timeout, TimeoutLeft time.Duration
	News                 scheduler.News
	Tenant               string
	Background           bool
}

// Reply is what its answer carries; see peer.proto.
type Reply struct {
	Refused, InstanceFailed bool
	Held                    time.Duration
	News                    scheduler.News
}

// Encode returns the value of OfferHeader.
func (o *Offer) Encode() string {
	return encode(&peerv1.Offer{
		Type: uint32(o.Type), DeadlineNs: int64(o.Deadline), LeftNs: int64(o.Left), PatienceNs: int64(o.Patience),
		Weight: float32(o.Weight), Fallback: float32(o.Fallback), Late: o.Late, RejectLate: o.RejectLate,
		TimeoutNs: int64(o.Timeout), TimeoutLeftNs: int64(o.TimeoutLeft), News: newsToWire(&o.News),
		Tenant: o.Tenant, Background: o.Background,
	})
}

// Decode reads the value of OfferHeader.
func (o *Offer) Decode(text string) error {
	var m peerv1.Offer
	if err := decode(text, &m); err != nil {
		return err
	}
	var c checker
	o.Offer = scheduler.Offer{
		Type: c.count(m.GetType()), Deadline: c.span(m.GetDeadlineNs()), Left: c.signedSpan(m.GetLeftNs()),
		Patience: c.span(m.GetPatienceNs()), Late: m.GetLate(), RejectLate: m.GetRejectLate(),
		Weight: c.number(m.GetWeight(), maxNumber), Fallback: c.number(m.GetFallback(), maxNumber),
	}
	o.Timeout, o.TimeoutLeft = c.span(m.GetTimeoutNs()), c.span(m.GetTimeoutLeftNs())
	c.news(m.GetNews(), &o.News)
	if o.Tenant, o.Background = m.GetTenant(), m.GetBackground(); o.Tenant != "" && !tenant.Valid(o.Tenant) {
		return fmt.Errorf("%.140q is not a tenant's name", o.Tenant)
	}
	return c.err
}

// Encode returns the value of ReplyHeader.
func (r *Reply) Encode() string {
	return encode(&peerv1.Reply{
		Refused: r.Refused, InstanceFailed: r.InstanceFailed, HeldNs: int64(r.Held), News: newsToWire(&r.News),
	})
}

// Decode reads the value of ReplyHeader. Refused is right even when the error
// is about the numbers beside it.
func (r *Reply) Decode(text string) error {
	var m peerv1.Reply
	r.Refused, r.InstanceFailed = false, false
	if err := decode(text, &m); err != nil {
		return err
	}
	var c checker
	r.Refused, r.InstanceFailed, r.Held = m.GetRefused(), m.GetInstanceFailed(), c.span(m.GetHeldNs())
	c.news(m.GetNews(), &r.News)
	return c.err
}

func encode(m proto.Message) string {
	// Only invalid UTF-8 can fail, and the one string in these messages has been checked.
	data, _ := proto.Marshal(m)
	return base64.RawStdEncoding.EncodeToString(data)
}

func decode(text string, m proto.Message) error {
	data, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil {
		return fmt.Errorf("not base64: %w", err)
	}
	return proto.Unmarshal(data, m)
}

func newsToWire(n *scheduler.News) *peerv1.News {
	m := &peerv1.News{
		Slots: uint32(n.Slots), Running: uint32(n.Running), Queued: uint32(n.Queued), Full: n.Full,
		Busy: float32(n.Busy), Price: float32(n.Price), BacklogNs: int64(n.Backlog), TurnoverNs: int64(n.Turnover),
		IdleForNs: int64(n.IdleFor), Closed: n.Closed, Failing: float32(n.Failing),
		Crowd: n.Crowd.Tenant, BehindCrowd: uint32(n.Crowd.Behind), Background: uint32(n.Crowd.Background),
	}
	if n.Free() < len(n.Openings) {
		for _, o := range &n.Openings {
			m.Openings = append(m.Openings, &peerv1.Opening{
				InNs: int64(o.In), DoubtNs: int64(o.Doubt), Claimed: o.Claimed, DueNs: int64(o.Due),
			})
		}
	}
	for _, r := range n.Runs {
		m.Runs = append(m.Runs, &peerv1.RunTime{MeanNs: int64(r.Mean), Spread: float32(r.Spread), Stale: r.Stale})
	}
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
	n.Crowd = scheduler.Crowd{Tenant: m.GetCrowd(), Behind: c.count(m.GetBehindCrowd()), Background: c.count(m.GetBackground())}
	n.Closed, n.Failing, n.Runs = m.GetClosed(), c.number(m.GetFailing(), 1), n.Runs[:0]
	for _, r := range m.GetRuns()[:min(len(m.GetRuns()), maxRuns)] {
		n.Runs = append(n.Runs, scheduler.RunTime{
			Mean: c.span(r.GetMeanNs()), Spread: c.number(r.GetSpread(), maxSpread), Stale: r.GetStale(),
		})
	}
}
