package async

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
)

// maxListed bounds the calls in one listing.
const maxListed = 10_000

// server answers for the calls in this node's store.
type server struct {
	asyncv1.UnimplementedAsyncServiceServer
	s *Service
}

// Register lets peers reach this node's calls.
func (s *Service) Register(registrar grpc.ServiceRegistrar) {
	asyncv1.RegisterAsyncServiceServer(registrar, server{s: s})
}

// trouble says what last went wrong with the call, if anything did.
func (e *entry) trouble() string { return cmp.Or(e.note, e.call.Error) }

func (e *entry) state() asyncv1.State {
	if e.sent {
		return running
	}
	return e.call.State
}

// view is the call with what is known only in memory. Locked.
func (e *entry) view() *asyncv1.Call {
	c := proto.CloneOf(e.call)
	c.State, c.Error = e.state(), e.trouble()
	return c
}

// matches is false for a call that is not yet on disk. Locked.
func (e *entry) matches(f *asyncv1.Filter) bool {
	c := e.call
	return e.storing == nil && (allows(f.GetId(), c.Id) || f.GetId() == c.Ticket) && allows(f.GetFunction(), c.Function) &&
		allows(f.GetTenant(), c.Tenant) && allows(f.GetState(), e.state()) && allows(f.GetCallback(), c.Callback)
}

func allows[T comparable](wanted, value T) bool {
	var unset T
	return wanted == unset || wanted == value
}

func (v server) Submit(_ context.Context, r *asyncv1.SubmitRequest) (*asyncv1.SubmitResponse, error) {
	if r.Call == nil || r.Request == nil {
		return nil, status.Error(codes.InvalidArgument, "the call or its request is missing")
	}
	if v.s.isDraining() {
		return nil, status.Error(codes.Unavailable, "the node is draining")
	}
	ticket, err := v.s.submit(r.Call, r.Request)
	if err != nil {
		return nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	return &asyncv1.SubmitResponse{Ticket: ticket}, nil
}

func (v server) Fetch(_ context.Context, r *asyncv1.FetchRequest) (*asyncv1.FetchResponse, error) {
	var answer asyncv1.FetchResponse
	v.s.mu.Lock()
	if e := v.s.entries[r.Ticket]; e != nil && e.storing == nil {
		answer.Call = e.view()
	}
	v.s.mu.Unlock()
	if answer.Call == nil {
		return nil, status.Error(codes.NotFound, errMissing.Error())
	}
	if answer.Call.ResultBytes == 0 {
		return &answer, nil
	}
	answer.Result = new(asyncv1.Result)
	if err := v.s.store.read(resultBucket, answer.Call.Sequence, answer.Result); errors.Is(err, errMissing) {
		return nil, status.Error(codes.Unavailable, "the call is being changed")
	} else if err != nil {
		return nil, status.Error(codes.DataLoss, err.Error())
	}
	answer.Result.RequestHeaders = nil
	return &answer, nil
}

func (v server) List(_ context.Context, r *asyncv1.ListRequest) (*asyncv1.ListResponse, error) {
	var answer asyncv1.ListResponse
	var found []entry
	counts := map[owner]*asyncv1.Count{}
	v.s.mu.Lock()
	for _, e := range v.s.entries {
		if !e.matches(r.Filter) {
			continue
		}
		if r.Limit > 0 {
			found = append(found, *e)
		}
		o := ownerOf(e.call)
		if counts[o] == nil {
			counts[o] = &asyncv1.Count{Tenant: o.tenant, Function: o.name}
			answer.Counts = append(answer.Counts, counts[o])
		}
		switch count := counts[o]; e.state() {
		case queued:
			count.Queued++
		case running:
			count.Running++
		case done:
			count.Done++
		default:
			count.Dead++
		}
	}
	v.s.mu.Unlock()
	slices.SortFunc(found, func(a, b entry) int { return cmp.Compare(b.call.Sequence, a.call.Sequence) })
	for _, e := range found[:min(len(found), max(0, int(r.Limit)), maxListed)] {
		answer.Calls = append(answer.Calls, e.view())
	}
	return &answer, nil
}

func (v server) Retry(_ context.Context, r *asyncv1.RetryRequest) (*asyncv1.RetryResponse, error) {
	now := time.Now().UnixNano()
	changed, busy, err := v.s.changeAll(func(e *entry) bool {
		return e.matches(r.Filter) && (e.call.State == dead || e.call.Callback == callbackFailed)
	}, func(old *asyncv1.Call) change {
		c := proto.CloneOf(old)
		c.Callback, c.CallbackAttempts, c.DueNs, c.Error = callbackPending, 0, now, ""
		if c.State == dead {
			c.State, c.QueuedNs, c.Callback = queued, now, asyncv1.Callback_CALLBACK_UNSPECIFIED
			c.Attempts, c.Status, c.FinishedNs, c.ResultBytes = 0, 0, 0, 0
		}
		return change{call: c}
	})
	return &asyncv1.RetryResponse{Changed: changed, Busy: busy}, err
}

func (v server) Discard(_ context.Context, r *asyncv1.DiscardRequest) (*asyncv1.DiscardResponse, error) {
	changed, busy, err := v.s.changeAll(func(e *entry) bool { return e.matches(r.Filter) }, removal)
	return &asyncv1.DiscardResponse{Changed: changed, Busy: busy}, err
}

// changeAll edits the wanted entries, except those that someone else has taken.
func (s *Service) changeAll(wanted func(*entry) bool, edit func(*asyncv1.Call) change) (changed, busy int32, err error) {
	var taken []*entry
	s.mu.Lock()
	for _, e := range s.entries {
		switch {
		case !wanted(e):
		case e.lane == nil:
			busy++
		default:
			taken = append(taken, e.take())
		}
	}
	s.mu.Unlock()
	slices.SortFunc(taken, func(a, b *entry) int { return cmp.Compare(a.call.Sequence, b.call.Sequence) })
	for some := range slices.Chunk(taken, maxRewrite) {
		if failure := s.rewrite(some, edit); failure != nil {
			err = failure
		} else {
			changed += int32(len(some))
		}
	}
	if err != nil {
		err = status.Errorf(codes.Internal, "only %d of %d calls were changed: %v", changed, len(taken), err)
	}
	return changed, busy, err
}

func (s *Service) isDraining() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}
