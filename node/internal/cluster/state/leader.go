package state

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/statev1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// These are a group's keys.
const recordKey, snapshotKey = "record", "snapshot"

const (
	chunkSize = 256 << 10
	// tendEvery is how often a leader looks whether to hand its group over, or dissolve it.
	tendEvery = 250 * time.Millisecond
)

var errNotLeading = status.Error(codes.Unavailable, "the leader of its state's copies is changing")

// leader is a lease on one state.
type leader struct {
	*replicated.Lease
	// turn has room for the one request that may use the record, which is as stored.
	turn   chan struct{}
	record *statev1.Record
}

func (s *Service) lead(lease *replicated.Lease) {
	l := &leader{Lease: lease, turn: make(chan struct{}, 1), record: new(statev1.Record)}
	stored, err := lease.Get(recordKey)
	if err == nil {
		err = proto.Unmarshal(stored, l.record)
	}
	if err == nil && l.record.Format != format {
		err = fmt.Errorf("it has format %d, which this release cannot read; upgrade this node", l.record.Format)
	}
	if err != nil {
		s.Log.Error("cannot read a function's state", zap.String("group", lease.Group), zap.Error(err))
		return
	}
	name, id, unclaimed := Name{l.record.App, l.record.Function}, l.record.Id, l.record.Epoch == 0
	s.mu.Lock()
	s.leading[id] = l
	s.mu.Unlock()
	for ; lease.Err() == nil; backoff.Sleep(lease, tendEvery) {
		s.mu.Lock()
		founding := s.founding == id
		s.mu.Unlock()
		known, ended := s.lookUp(name, id)
		switch abandoned := !known && !founding && unclaimed && lease.Home == s.Store.NodeID; {
		case ended || abandoned:
			lease.Dissolve(lease)
		case lease.Wanted() && !founding:
			lease.HandOver(lease)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leading[id] == l {
		delete(s.leading, id)
	}
}

func (s *Service) leaderOf(id string) *leader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.leading[id]; l != nil && l.Err() == nil {
		return l
	}
	return nil
}

// inTurn does the work alone, if this node leads the state.
func (s *Service) inTurn(ctx context.Context, id string, work func(*leader) error) error {
	l := s.leaderOf(id)
	if l == nil {
		return errNotLeading
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
		return work(l)
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// write outlasts its caller, so that the outcome is known for as long as the lease lasts.
// With no change it shows that the record is still the latest.
func (l *leader) write(changes ...replicated.Change) error {
	if err := l.Write(l, changes...); err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	return nil
}

func (l *leader) advance(epoch uint64, to *statev1.Position, changes ...replicated.Change) error {
	next := proto.CloneOf(l.record)
	next.Epoch, next.Position = epoch, to
	encoded, err := proto.Marshal(next)
	if err == nil {
		err = l.write(append(changes, replicated.Change{Key: recordKey, Value: encoded})...)
	}
	if err == nil {
		l.record = next
	}
	return err
}

// refuse first makes sure that it is not this leader that is out of date.
func (l *leader) refuse(code codes.Code, why string) error {
	if err := l.write(); err != nil {
		return err
	}
	return status.Error(code, why)
}

type server struct {
	statev1.UnimplementedStateServiceServer
	s *Service
}

func (v server) Find(_ context.Context, r *statev1.FindRequest) (*statev1.FindResponse, error) {
	answer := &statev1.FindResponse{Id: v.s.current(Name{r.App, r.Function})}
	if l := v.s.leaderOf(r.Id); l != nil {
		answer.Lease = l.Epoch
	}
	for _, h := range v.s.allHolders() {
		if h.id == r.Id {
			answer.Claims = append(answer.Claims, h.claim)
		}
	}
	return answer, nil
}

func (v server) Claim(r *statev1.ClaimRequest, stream grpc.ServerStreamingServer[statev1.ClaimResponse]) error {
	var snapshot []byte
	answer := new(statev1.ClaimResponse)
	err := v.s.inTurn(stream.Context(), r.Id, func(l *leader) (err error) {
		at := l.record.Position
		switch {
		case slices.Contains(r.Unless, at.GetClaim()):
			return l.refuse(codes.FailedPrecondition, "another instance still has its state")
		case len(r.From) > 0 && !slices.ContainsFunc(r.From, func(p *statev1.Position) bool { return proto.Equal(p, at) }):
			return l.refuse(codes.FailedPrecondition, "the state has changed since the old instance gave its snapshot")
		case at.GetVersion() > 0 && !r.NoSnapshot:
			if snapshot, err = l.Get(snapshotKey); err != nil {
				return status.Errorf(codes.Unavailable, "cannot read its snapshot: %v", err)
			}
		}
		err = l.advance(l.record.Epoch+1, &statev1.Position{Claim: r.Claim, Version: at.GetVersion()})
		answer.Record, answer.Size = l.record, int64(len(snapshot))
		return err
	})
	if err != nil {
		return err
	}
	return sendChunks(snapshot, func(chunk []byte) error {
		next := answer
		next.Chunk, answer = chunk, new(statev1.ClaimResponse)
		return stream.Send(next)
	})
}

func (v server) Commit(stream grpc.ClientStreamingServer[statev1.CommitRequest, statev1.CommitResponse]) error {
	r, snapshot, err := receiveChunks(stream.Recv, v.s.MaxSnapshot)
	if err != nil {
		return err
	}
	err = v.s.inTurn(stream.Context(), r.Id, func(l *leader) error {
		switch at := l.record.Position; {
		case at == nil || at.Claim != r.Position.GetClaim():
			return l.refuse(codes.FailedPrecondition, ErrDeposed.Error())
		case at.Version >= r.Position.GetVersion():
			return l.write()
		case r.Unchanged:
			return l.refuse(codes.NotFound, "that snapshot was lost in a recovery")
		}
		return l.advance(l.record.Epoch, r.Position, replicated.Change{Key: snapshotKey, Value: snapshot})
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(new(statev1.CommitResponse))
}

// sendChunks sends one at least.
func sendChunks(data []byte, send func([]byte) error) error {
	for {
		n := min(len(data), chunkSize)
		if err := send(data[:n]); err != nil || n == len(data) {
			return err
		}
		data = data[n:]
	}
}

// receiveChunks returns the first message, and the chunks of all.
func receiveChunks[M interface {
	GetSize() int64
	GetChunk() []byte
}](receive func() (M, error), limit int64) (first M, data []byte, err error) {
	if first, err = receive(); err != nil {
		return first, nil, err
	}
	size := first.GetSize()
	if size > limit {
		return first, nil, status.Errorf(codes.ResourceExhausted, "its snapshot of %d bytes is over a node's max_snapshot of %d", size, limit)
	}
	for data = append(make([]byte, 0, max(size, 0)), first.GetChunk()...); int64(len(data)) < size; {
		next, err := receive()
		if err != nil {
			return first, nil, status.Errorf(codes.Unavailable, "its snapshot was cut short: %v", err)
		}
		data = append(data, next.GetChunk()...)
	}
	return first, data, nil
}
