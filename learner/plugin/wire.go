package plugin

// This file holds every conversion between the scheduler's types and the API's.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The limits that the API documents.
const (
	maxHold   = 10 * time.Second
	maxWait   = 24 * time.Hour
	maxReward = 1e12
	maxIDSize = 256
	maxState  = 64 << 20
)

// The API's enums keep 0 for "unspecified", so they run one ahead.
func wireAction(a scheduler.Action) pb.Action { return pb.Action(a) + 1 }

func readAction(a pb.Action) (scheduler.Action, bool) {
	return scheduler.Action(a - 1), a >= pb.Action_ACTION_REJECT && a <= pb.Action_ACTION_FORWARD
}

func wireHello(c *ClientConfig, runID uint64) *pb.Hello {
	hello := &pb.Hello{NodeId: c.NodeID, NodeName: strings.ToValidUTF8(c.NodeName, "?"), Shadow: c.Shadow, RunId: runID}
	types := c.Types
	if len(types) == 0 {
		types = []scheduler.TaskType{{Name: "default"}}
	}
	for _, t := range types {
		if t.Weight <= 0 {
			t.Weight = 1
		}
		hello.TaskTypes = append(hello.TaskTypes, &pb.TaskType{Name: t.Name, Weight: t.Weight, RejectLate: t.RejectLate})
	}
	return hello
}

// batch is an encoded SessionRequest that grows an event at a time. A request
// with all its candidates is some 90 nested messages, and it is copied under the
// node's lock. Writing the bytes directly is that copy, and allocates nothing.
// The numbers are the field numbers in learner.proto.
type batch []byte

// message wraps the batch for sending. Unknown fields are marshalled verbatim.
func (b batch) message() *pb.SessionRequest {
	m := new(pb.SessionRequest)
	m.ProtoReflect().SetUnknown([]byte(b))
	return m
}

func (b batch) request(id uint64, o *scheduler.Observation) batch {
	b, event := b.open(2)
	b, request := b.open(1)
	b = b.varint(1, id).span(2, o.Now).text(3, o.Function).count(4, o.Type)
	b, state := b.open(5)
	for _, n := range o.State {
		b = binary.AppendUvarint(b, uint64(n))
	}
	b = b.shut(state).double(6, o.Weight).span(7, o.Deadline).span(8, o.Left).flag(9, o.RejectLate).
		count(10, o.Tries).count(11, o.TriesLeft).flag(12, o.Probed).count(13, o.Peers).count(14, o.Turn).
		place(15, &o.Local)
	for i := range o.Candidates {
		b = b.place(16, &o.Candidates[i])
	}
	return b.shut(request).shut(event)
}

func (b batch) place(field protowire.Number, p *scheduler.Place) batch {
	b, start := b.open(field)
	return b.text(1, p.ID).load(2, p.Load).span(3, p.Age).span(4, p.RTT).
		span(5, p.Run.Mean).double(6, p.Run.Spread).flag(7, p.Run.Stale).double(8, p.Failing).
		count(9, p.Sent).flag(10, p.Usable).flag(11, p.Refused).flag(12, p.Answered).shut(start)
}

func (b batch) load(field protowire.Number, l *scheduler.Load) batch {
	if l == nil {
		return b
	}
	b, start := b.open(field)
	b = b.count(1, l.Slots).count(2, l.Running).count(3, l.Queued).flag(4, l.Full).double(5, l.Busy).double(6, l.Price)
	n := len(l.Openings)
	for n > 0 && l.Openings[n-1] == (scheduler.Opening{}) {
		n--
	}
	for _, o := range l.Openings[:n] {
		inner, opening := b.open(7)
		b = inner.span(1, o.In).flag(2, o.Claimed).span(3, o.Due).span(4, o.Doubt).shut(opening)
	}
	return b.span(8, l.Backlog).span(9, l.Turnover).span(10, l.IdleFor).shut(start)
}

func (b batch) outcome(o *scheduler.Outcome) batch {
	b, event := b.open(2)
	b, outcome := b.open(2)
	b = b.span(1, o.Now).text(2, o.Function).count(3, o.Type).span(4, o.Deadline).span(5, o.Latency).
		flag(6, o.OnTime).double(7, o.Reward)
	for i := range o.Decisions {
		d := &o.Decisions[i]
		inner, decision := b.open(8)
		b = inner.varint(1, d.ID).span(2, d.At).varint(3, uint64(wireAction(d.Action))).text(4, d.Peer).
			flag(5, d.Obeyed).flag(6, d.External).varint(7, uint64(d.Result)+1).shut(decision)
	}
	return b.shut(outcome).shut(event)
}

func (b batch) tag(field protowire.Number, kind protowire.Type) batch {
	return binary.AppendUvarint(b, protowire.EncodeTag(field, kind))
}

// open starts a field of unknown length, and returns what shut needs.
func (b batch) open(field protowire.Number) (batch, int) {
	b = append(b.tag(field, protowire.BytesType), 0)
	return b, len(b)
}

// shut fills in the length, making room if it takes more than the one byte.
func (b batch) shut(start int) batch {
	size := len(b) - start
	if size >= 0x80 {
		extra := protowire.SizeVarint(uint64(size)) - 1
		b = slices.Grow(b, extra)[:len(b)+extra]
		copy(b[start+extra:], b[start:])
	}
	binary.PutUvarint(b[start-1:], uint64(size))
	return b
}

func (b batch) varint(field protowire.Number, v uint64) batch {
	if v == 0 {
		return b
	}
	return binary.AppendUvarint(b.tag(field, protowire.VarintType), v)
}

func (b batch) count(field protowire.Number, v int) batch { return b.varint(field, uint64(v)) }

func (b batch) span(field protowire.Number, v time.Duration) batch { return b.varint(field, uint64(v)) }

func (b batch) flag(field protowire.Number, v bool) batch {
	return b.varint(field, protowire.EncodeBool(v))
}

func (b batch) double(field protowire.Number, v float64) batch {
	if v == 0 {
		return b
	}
	return protowire.AppendFixed64(b.tag(field, protowire.Fixed64Type), math.Float64bits(v))
}

// text mends invalid UTF-8, for which the receiver would drop the whole stream.
func (b batch) text(field protowire.Number, v string) batch {
	if v == "" {
		return b
	}
	return protowire.AppendString(b.tag(field, protowire.BytesType), strings.ToValidUTF8(v, "?"))
}

// reader turns events into the scheduler's types, and refuses any that a
// scheduler could not have made, since policies rely on that. What it returns
// lasts until its next use.
type reader struct {
	types int

	observation scheduler.Observation
	loads       [1 + scheduler.MaxCandidates]scheduler.Load
	outcome     scheduler.Outcome
}

func (r *reader) readRequest(m *pb.DecisionRequest) (*scheduler.Observation, error) {
	switch {
	case m.GetTaskType() < 0 || int(m.GetTaskType()) >= r.types:
		return nil, fmt.Errorf("the task type is not among the %d in the hello", r.types)
	case len(m.GetState()) != 1+2*r.types || m.GetState()[0] != m.GetTaskType():
		return nil, fmt.Errorf("the state vector must be the task type and %d counts", 2*r.types)
	case len(m.GetCandidates()) > scheduler.MaxCandidates:
		return nil, fmt.Errorf("there are more than %d candidates", scheduler.MaxCandidates)
	case m.GetLocal().GetLoad().GetSlots() < 1:
		return nil, errors.New("the node's own load is missing or has no slots")
	case !amounts(m.GetWeight()) || !spans(m.GetDeadlineNs()) || !offsets(m.GetNowNs(), m.GetLeftNs()) ||
		!counts(m.GetState()...) || !counts(m.GetTries(), m.GetTriesLeft(), m.GetPeers()):
		return nil, errRange
	}
	o := &r.observation
	*o = scheduler.Observation{
		Now: time.Duration(m.GetNowNs()), Function: m.GetFunction(), Type: int(m.GetTaskType()), State: o.State[:0],
		Weight: m.GetWeight(), Deadline: time.Duration(m.GetDeadlineNs()), Left: time.Duration(m.GetLeftNs()),
		RejectLate: m.GetRejectLate(), Tries: int(m.GetTries()), TriesLeft: int(m.GetTriesLeft()),
		Probed: m.GetProbed(), Peers: int(m.GetPeers()), Turn: int(m.GetTurn() & math.MaxInt),
		Candidates: slices.Grow(o.Candidates[:0], len(m.GetCandidates()))[:len(m.GetCandidates())],
	}
	for _, n := range m.GetState() {
		o.State = append(o.State, int(n))
	}
	for i, candidate := range m.GetCandidates() {
		if err := readPlace(candidate, &o.Candidates[i], &r.loads[1+i]); err != nil {
			return nil, err
		}
	}
	return o, readPlace(m.GetLocal(), &o.Local, &r.loads[0])
}

func readPlace(m *pb.Place, p *scheduler.Place, load *scheduler.Load) error {
	l := m.GetLoad()
	if len(l.GetOpenings()) > len(load.Openings) || !counts(l.GetSlots(), l.GetRunning(), l.GetQueued(), m.GetSent()) ||
		!amounts(l.GetBusy(), l.GetPrice(), m.GetRunSpread(), m.GetFailing()) ||
		!spans(l.GetBacklogNs(), l.GetTurnoverNs(), l.GetIdleForNs(), m.GetRttNs(), m.GetRunMeanNs()) || !offsets(m.GetAgeNs()) {
		return errRange
	}
	*load = scheduler.Load{
		Slots: int(l.GetSlots()), Running: int(l.GetRunning()), Queued: int(l.GetQueued()), Full: l.GetFull(),
		Busy: l.GetBusy(), Price: l.GetPrice(),
		Backlog: time.Duration(l.GetBacklogNs()), Turnover: time.Duration(l.GetTurnoverNs()), IdleFor: time.Duration(l.GetIdleForNs()),
	}
	for i, o := range l.GetOpenings() {
		load.Openings[i] = scheduler.Opening{
			In: time.Duration(o.GetInNs()), Doubt: time.Duration(o.GetDoubtNs()),
			Claimed: o.GetClaimed(), Due: time.Duration(o.GetDueNs()),
		}
	}
	*p = scheduler.Place{
		// A node reads its clock before it takes its lock, so news can seem to
		// come from a moment ahead.
		ID: m.GetId(), Load: load, Age: time.Duration(max(0, m.GetAgeNs())), RTT: time.Duration(m.GetRttNs()),
		Run:     scheduler.RunTime{Mean: time.Duration(m.GetRunMeanNs()), Spread: m.GetRunSpread(), Stale: m.GetRunStale()},
		Failing: m.GetFailing(), Sent: int(m.GetSent()),
		Usable: m.GetUsable(), Refused: m.GetRefused(), Answered: m.GetAnswered(),
	}
	return nil
}

func (r *reader) readOutcome(m *pb.Outcome) (*scheduler.Outcome, error) {
	switch {
	case m.GetTaskType() < 0 || int(m.GetTaskType()) >= r.types:
		return nil, fmt.Errorf("the task type is not among the %d in the hello", r.types)
	case !amounts(m.GetReward()) || !spans(m.GetDeadlineNs(), m.GetLatencyNs()) || !offsets(m.GetNowNs()):
		return nil, errRange
	}
	o := &r.outcome
	*o = scheduler.Outcome{
		Now: time.Duration(m.GetNowNs()), Function: m.GetFunction(), Type: int(m.GetTaskType()),
		Deadline: time.Duration(m.GetDeadlineNs()), Latency: time.Duration(m.GetLatencyNs()),
		OnTime: m.GetOnTime(), Reward: m.GetReward(), Decisions: o.Decisions[:0],
	}
	for _, d := range m.GetDecisions() {
		action, known := readAction(d.GetAction())
		if !known || d.GetResult() < pb.Result_RESULT_OPEN || d.GetResult() > pb.Result_RESULT_DEFERRED || !offsets(d.GetAtNs()) {
			return nil, errors.New("a decision has an unknown action or result, or an impossible time")
		}
		o.Decisions = append(o.Decisions, scheduler.Decision{
			ID: d.GetDecisionId(), At: time.Duration(d.GetAtNs()), Action: action, Peer: d.GetPeer(),
			Obeyed: d.GetObeyed(), External: d.GetExternal(), Result: scheduler.Result(d.GetResult() - 1),
		})
	}
	return o, nil
}

var errRange = errors.New("a number is negative, too large or not finite")

// Counts and times stay small enough that sums of a few cannot overflow. The
// time is 73 years, which lets a clock count from 1970.
const maxCount, maxTime = 1 << 28, 1 << 61

func counts(values ...int32) bool  { return within(0, maxCount, values) }
func spans(values ...int64) bool   { return within(0, maxTime, values) }
func offsets(values ...int64) bool { return within(-maxTime, maxTime, values) }

func amounts(values ...float64) bool { return within(0, math.MaxFloat64, values) }

// within is false for NaN.
func within[T int32 | int64 | float64](low, high T, values []T) bool {
	for _, v := range values {
		if inside := v >= low && v <= high; !inside {
			return false
		}
	}
	return true
}

// wireChoice brings a policy's optional fields within the API's limits, so that
// a choice that is safe inside a node is not lost for being made outside it.
func wireChoice(id uint64, c *scheduler.Choice, candidates []scheduler.Place) *pb.Choice {
	m := &pb.Choice{
		DecisionId: id, Action: wireAction(c.Action), Late: c.Late,
		HoldNs: clamp(int64(c.Hold), int64(maxHold)), PatienceNs: clamp(int64(c.Patience), int64(maxWait)),
		DueNs:  clamp(int64(c.Due), int64(maxWait)),
		Weight: clamp(c.Weight, maxReward), Fallback: clamp(c.Fallback, maxReward),
	}
	if c.Action == scheduler.Forward && c.Peer >= 0 && c.Peer < len(candidates) {
		m.Peer = candidates[c.Peer].ID
	}
	for _, i := range c.Probes {
		if i >= 0 && i < len(candidates) && !slices.Contains(m.Probes, candidates[i].ID) {
			m.Probes = append(m.Probes, candidates[i].ID)
		}
	}
	if len(c.Scores) == 1+len(candidates) {
		m.Scores = slices.Clone(c.Scores)
		for i, score := range m.Scores {
			if math.IsInf(score, 0) {
				m.Scores[i] = math.NaN()
			}
		}
	}
	return m
}

// clamp turns NaN into 0.
func clamp[T int64 | float64](v, limit T) T {
	if v > 0 {
		return min(v, limit)
	}
	return 0
}

// readChoice checks a plug-in's answer against the IDs of the candidates that
// it was offered. Its errors wrap ErrInvalid.
func readChoice(m *pb.Choice, peers []string) (scheduler.Choice, error) {
	invalid := func(format string, args ...any) (scheduler.Choice, error) {
		return scheduler.Choice{}, fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
	}
	action, known := readAction(m.GetAction())
	c := scheduler.Choice{
		Action: action, Hold: time.Duration(m.GetHoldNs()), Patience: time.Duration(m.GetPatienceNs()),
		Due: time.Duration(m.GetDueNs()), Late: m.GetLate(), Weight: m.GetWeight(), Fallback: m.GetFallback(),
		Scores: m.GetScores(),
	}
	switch {
	case !known:
		return invalid("action is %d; it must be reject (1), local (2), probe (3) or forward (4)", m.GetAction())
	case c.Hold < 0 || c.Hold > maxHold:
		return invalid("hold_ns is %v; it must be from 0 to %v", c.Hold, maxHold)
	case c.Patience < 0 || c.Patience > maxWait:
		return invalid("patience_ns is %v; it must be from 0 to %v", c.Patience, maxWait)
	case c.Due < 0 || c.Due > maxWait:
		return invalid("due_ns is %v; it must be from 0 to %v", c.Due, maxWait)
	case !within(0, maxReward, []float64{c.Weight, c.Fallback}):
		return invalid("weight is %g and fallback is %g; both must be from 0 to %g", c.Weight, c.Fallback, maxReward)
	case len(c.Scores) != 0 && len(c.Scores) != 1+len(peers):
		return invalid("there are %d scores; give none, or %d for this node and its candidates", len(c.Scores), 1+len(peers))
	case slices.ContainsFunc(c.Scores, func(s float64) bool { return math.IsInf(s, 0) }):
		return invalid("a score is infinite; give NaN for a place that was not scored")
	case len(m.GetProbes()) > scheduler.MaxCandidates:
		return invalid("there are %d probes; give at most %d", len(m.GetProbes()), scheduler.MaxCandidates)
	}
	if action == scheduler.Forward {
		if c.Peer = slices.Index(peers, m.GetPeer()); c.Peer < 0 {
			return invalid("peer %.80q is not among the request's %d candidates", m.GetPeer(), len(peers))
		}
	}
	for _, id := range m.GetProbes() {
		i := slices.Index(peers, id)
		if i < 0 {
			return invalid("probe %.80q is not among the request's %d candidates", id, len(peers))
		}
		c.Probes = append(c.Probes, i)
	}
	return c, nil
}
