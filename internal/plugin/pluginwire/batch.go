package pluginwire

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Batch is an encoded SessionRequest that grows an event at a time. A request
// with all its candidates is some 90 nested messages, and it is copied under the
// node's lock. Writing the bytes directly is that copy, and allocates nothing.
// The numbers are the field numbers in learner.proto.
type Batch []byte

// Message wraps the batch for sending. Unknown fields are marshalled verbatim.
func (b Batch) Message() *pb.SessionRequest {
	m := new(pb.SessionRequest)
	m.ProtoReflect().SetUnknown([]byte(b))
	return m
}

// Request appends a request for a decision.
func (b Batch) Request(id uint64, o *scheduler.Observation) Batch {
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
	return b.text(17, o.Scarce).shut(request).shut(event)
}

func (b Batch) place(field protowire.Number, p *scheduler.Place) Batch {
	b, start := b.open(field)
	return b.text(1, p.ID).load(2, p.Load).span(3, p.Age).span(4, p.RTT).
		span(5, p.Run.Mean).double(6, p.Run.Spread).flag(7, p.Run.Stale).double(8, p.Failing).
		count(9, p.Sent).flag(10, p.Usable).flag(11, p.Refused).flag(12, p.Answered).shut(start)
}

func (b Batch) load(field protowire.Number, l *scheduler.Load) Batch {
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

// Outcome appends how a call ended.
func (b Batch) Outcome(o *scheduler.Outcome) Batch {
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

func (b Batch) tag(field protowire.Number, kind protowire.Type) Batch {
	return binary.AppendUvarint(b, protowire.EncodeTag(field, kind))
}

// open starts a field of unknown length, and returns what shut needs.
func (b Batch) open(field protowire.Number) (Batch, int) {
	b = append(b.tag(field, protowire.BytesType), 0)
	return b, len(b)
}

// shut fills in the length, making room if it takes more than the one byte.
func (b Batch) shut(start int) Batch {
	size := len(b) - start
	if size >= 0x80 {
		extra := protowire.SizeVarint(uint64(size)) - 1
		b = slices.Grow(b, extra)[:len(b)+extra]
		copy(b[start+extra:], b[start:])
	}
	binary.PutUvarint(b[start-1:], uint64(size))
	return b
}

func (b Batch) varint(field protowire.Number, v uint64) Batch {
	if v == 0 {
		return b
	}
	return binary.AppendUvarint(b.tag(field, protowire.VarintType), v)
}

func (b Batch) count(field protowire.Number, v int) Batch { return b.varint(field, uint64(v)) }

func (b Batch) span(field protowire.Number, v time.Duration) Batch { return b.varint(field, uint64(v)) }

func (b Batch) flag(field protowire.Number, v bool) Batch {
	return b.varint(field, protowire.EncodeBool(v))
}

func (b Batch) double(field protowire.Number, v float64) Batch {
	if v == 0 {
		return b
	}
	return protowire.AppendFixed64(b.tag(field, protowire.Fixed64Type), math.Float64bits(v))
}

// text mends invalid UTF-8, for which the receiver would drop the whole stream.
func (b Batch) text(field protowire.Number, v string) Batch {
	if v == "" {
		return b
	}
	return protowire.AppendString(b.tag(field, protowire.BytesType), strings.ToValidUTF8(v, "?"))
}
