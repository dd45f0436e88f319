package pluginwire

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Counts and times stay small enough that sums of a few cannot overflow.
const (
	maxCount = 1 << 28
	// MaxTime is 73 years, which lets a clock count from 1970.
	MaxTime = 1 << 61
)

var (
	errEncoding = errors.New("the bytes are not a valid message")
	errRange    = errors.New("a number is negative, too large or not finite")
)

// Codec is gRPC's own codec, except that it leaves a message that is received into
// a *[Batch] as it is, for a [Reader]. The generated code would allocate each of
// its nested messages, which takes longer than a policy does to decide.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	b, ok := into.(*Batch)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	*b = slices.Grow((*b)[:0], data.Len())[:data.Len()]
	data.CopyTo(*b)
	return nil
}

// Each gives the batch's events, still encoded, to one function or the other. It
// skips those of kinds that it does not know.
func (b Batch) Each(request, outcome func(data []byte)) error {
	var d decoder
	for event := range d.fields(b) {
		if event.number != 2 {
			continue
		}
		for kind := range d.fields(event.bytes) {
			switch kind.number {
			case 1:
				request(kind.bytes)
			case 2:
				outcome(kind.bytes)
			}
		}
	}
	return d.err
}

// Reader turns events into the scheduler's types, and refuses any that a
// scheduler could not have made, since policies rely on that. What it returns
// lasts until its next use. The numbers are the field numbers in learner.proto.
type Reader struct {
	// Types is how many task types the node's hello had.
	Types int

	decoder
	observation scheduler.Observation
	candidates  [scheduler.MaxCandidates]scheduler.Place
	loads       [1 + scheduler.MaxCandidates]scheduler.Load
	outcome     scheduler.Outcome
}

// Request reads a DecisionRequest. It returns the decision's ID even with an error.
func (r *Reader) Request(data []byte) (id uint64, o *scheduler.Observation, err error) {
	r.err, o = nil, &r.observation
	*o = scheduler.Observation{State: o.State[:0], Candidates: r.candidates[:0]}
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			id = f.scalar
		case 2:
			o.Now = r.offset(f)
		case 3:
			o.Function = r.text(f)
		case 4:
			o.Type = r.count(f)
		case 5:
			o.State = r.counts(f, o.State, 1+2*r.Types)
		case 6:
			o.Weight = r.amount(f)
		case 7:
			o.Deadline = r.span(f)
		case 8:
			o.Left = r.offset(f)
		case 9:
			o.RejectLate = f.flag()
		case 10:
			o.Tries = r.count(f)
		case 11:
			o.TriesLeft = r.count(f)
		case 12:
			o.Probed = f.flag()
		case 13:
			o.Peers = r.count(f)
		case 14:
			o.Turn = int(f.scalar & math.MaxInt)
		case 15:
			r.place(f.bytes, &o.Local, &r.loads[0])
		case 16:
			if n := len(o.Candidates); n < scheduler.MaxCandidates {
				o.Candidates = o.Candidates[:n+1]
				r.place(f.bytes, &o.Candidates[n], &r.loads[1+n])
			} else {
				r.err = errCandidates
			}
		case 17:
			o.Scarce = r.text(f)
		}
	}
	switch {
	case r.err != nil:
		return id, nil, r.err
	case o.Type >= r.Types:
		return id, nil, r.unknownType()
	case len(o.State) != 1+2*r.Types || o.State[0] != o.Type:
		return id, nil, fmt.Errorf("the state vector must be the task type and %d counts", 2*r.Types)
	case o.Local.Load == nil || o.Local.Load.Slots < 1:
		return id, nil, errors.New("the node's own load is missing or has no slots")
	}
	return id, o, nil
}

var (
	errCandidates = errors.New("there are too many candidates")
	errOpenings   = errors.New("a load has too many openings")
)

func (r *Reader) unknownType() error {
	return fmt.Errorf("the task type is not among the %d in the hello", r.Types)
}

func (r *Reader) place(data []byte, p *scheduler.Place, load *scheduler.Load) {
	*p, *load = scheduler.Place{Load: load}, scheduler.Load{}
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			p.ID = r.text(f)
		case 2:
			r.load(f.bytes, load)
		case 3:
			// A node reads its clock before it takes its lock, so news can seem to
			// come from a moment ahead.
			p.Age = max(0, r.offset(f))
		case 4:
			p.RTT = r.span(f)
		case 5:
			p.Run.Mean = r.span(f)
		case 6:
			p.Run.Spread = r.amount(f)
		case 7:
			p.Run.Stale = f.flag()
		case 8:
			p.Failing = r.amount(f)
		case 9:
			p.Sent = r.count(f)
		case 10:
			p.Usable = f.flag()
		case 11:
			p.Refused = f.flag()
		case 12:
			p.Answered = f.flag()
		}
	}
}

func (r *Reader) load(data []byte, l *scheduler.Load) {
	openings := l.Openings[:0]
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			l.Slots = r.count(f)
		case 2:
			l.Running = r.count(f)
		case 3:
			l.Queued = r.count(f)
		case 4:
			l.Full = f.flag()
		case 5:
			l.Busy = r.amount(f)
		case 6:
			l.Price = r.amount(f)
		case 7:
			if len(openings) < len(l.Openings) {
				openings = append(openings, r.opening(f.bytes))
			} else {
				r.err = errOpenings
			}
		case 8:
			l.Backlog = r.span(f)
		case 9:
			l.Turnover = r.span(f)
		case 10:
			l.IdleFor = r.span(f)
		}
	}
}

func (r *Reader) opening(data []byte) (o scheduler.Opening) {
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			o.In = time.Duration(f.scalar)
		case 2:
			o.Claimed = f.flag()
		case 3:
			o.Due = time.Duration(f.scalar)
		case 4:
			o.Doubt = time.Duration(f.scalar)
		}
	}
	return o
}

// Outcome reads an Outcome.
func (r *Reader) Outcome(data []byte) (*scheduler.Outcome, error) {
	o := &r.outcome
	r.err, *o = nil, scheduler.Outcome{Decisions: o.Decisions[:0]}
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			o.Now = r.offset(f)
		case 2:
			o.Function = r.text(f)
		case 3:
			o.Type = r.count(f)
		case 4:
			o.Deadline = r.span(f)
		case 5:
			o.Latency = r.span(f)
		case 6:
			o.OnTime = f.flag()
		case 7:
			o.Reward = r.amount(f)
		case 8:
			if d := r.decision(f.bytes); r.err == nil {
				o.Decisions = append(o.Decisions, d)
			}
		}
	}
	switch {
	case r.err != nil:
		return nil, r.err
	case o.Type >= r.Types:
		return nil, r.unknownType()
	}
	return o, nil
}

var errDecision = errors.New("a decision has an unknown action or result")

func (r *Reader) decision(data []byte) (d scheduler.Decision) {
	var knownAction, knownResult bool
	for f := range r.fields(data) {
		switch f.number {
		case 1:
			d.ID = f.scalar
		case 2:
			d.At = r.offset(f)
		case 3:
			d.Action, knownAction = readAction(pb.Action(f.scalar))
		case 4:
			d.Peer = r.text(f)
		case 5:
			d.Obeyed = f.flag()
		case 6:
			d.External = f.flag()
		case 7:
			d.Result, knownResult = scheduler.Result(f.scalar-1), within(pb.Result(f.scalar), pb.Result_RESULT_OPEN, pb.Result_RESULT_DEFERRED)
		}
	}
	if !knownAction || !knownResult {
		r.err = errDecision
	}
	return d
}
