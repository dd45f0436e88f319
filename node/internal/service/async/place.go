package async

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

const (
	// patience is how long calls wait for the node's own queue, as after a restart.
	patience     = 4 * time.Second
	claimTimeout = 2 * time.Second
	// A peer has passTimeout to store a call, and a second more for each passRate bytes.
	passTimeout, passRate = 2 * patience, 1 << 20
	// maxPassed is the largest body that fits in a message to a peer.
	maxPassed = 30 << 20
	// passTries is how many peers are asked to take a call into their own queues.
	passTries = 2
)

var errRetiring = errors.New("the node is draining")

// retiring reports whether new calls are better kept elsewhere.
func (s *Service) retiring() bool { return s.draining.Load() || s.Store.Drained() }

// place stores a client's call: where its ID was first seen, or else in the node's own queue,
// or else in a peer's. It returns an error for the client.
func (s *Service) place(ctx context.Context, o offer) (ticket string, err error) {
	if ticket = s.duplicate(o); ticket != "" {
		return ticket, nil
	}
	if first := s.claim(ctx, o); first != s.NodeID {
		if ticket, err = s.pass(ctx, o, first, ""); err == nil {
			return ticket, nil
		}
	}
	ways := []func(context.Context, offer) (string, error){s.keep, s.passAround}
	if s.retiring() && (len(s.holding(s.NodeID)) > 0 || len(s.Store.Own(kind)) == 0) {
		slices.Reverse(ways)
	}
	for _, way := range ways {
		if ticket, err = way(ctx, o); !errors.Is(err, replicated.ErrNoMajority) {
			break
		}
	}
	if unstored(err) && s.Settings.AsyncAcceptAlone {
		ticket, err = s.keepAlone(ctx, o)
	}
	if !unstored(err) {
		return ticket, err
	}
	s.metrics.refused.WithLabelValues("majority").Inc()
	cause := replicated.ErrNoMajority.Error()
	if own := s.Store.Own(kind); len(own) > 0 {
		cause = s.Store.Trouble(own[0].Group)
	}
	if errors.Is(err, replicated.ErrUnsure) {
		return "", httperr.New(httperr.Unreachable, "the call was not confirmed, but may yet run: %s", cause)
	}
	return "", httperr.New(httperr.Unreachable, "the call was not accepted: %s", cause)
}

func unstored(err error) bool {
	return errors.Is(err, replicated.ErrNoMajority) || errors.Is(err, replicated.ErrUnsure)
}

// take stores a call for a peer, and passes it no further than to the holder of its own queue.
func (s *Service) take(ctx context.Context, o offer, home string) (string, error) {
	switch ticket := s.duplicate(o); {
	case ticket != "":
		return ticket, nil
	case s.draining.Load() || home == "" && s.retiring():
		return "", errRetiring
	case home != "":
		return submitToAny(s.holding(home), o)
	}
	return s.keep(ctx, o)
}

// duplicate returns the ticket of the same call, if a queue here has it.
func (s *Service) duplicate(o offer) string {
	if !o.named() {
		return ""
	}
	for _, q := range s.holding("") {
		ticket := q.ticket(o)
		q.mu.Lock()
		found := q.has(ticket)
		if q.mu.Unlock(); found {
			return ticket
		}
	}
	return ""
}

// ranked returns the nodes that stay, in an order that each node works out alike for a call.
func (s *Service) ranked(o offer) (nodes []string, key uint64) {
	for _, m := range s.Peers.Members() {
		if !m.Draining {
			nodes = append(nodes, m.ID)
		}
	}
	name := fmt.Sprintf("%q %q %q", o.call.Tenant, o.call.Function, o.call.Id)
	replicated.Rank(name, nodes)
	sum := sha256.Sum256([]byte(name))
	return nodes, binary.BigEndian.Uint64(sum[:])
}

// claim returns the node to which a call's ID was first sent. Two nodes keep that in memory.
// The first in rank has the last word, and takes the second's if it has none, so the answer
// outlasts one node's joining, leaving or restart.
func (s *Service) claim(ctx context.Context, o offer) string {
	first := s.NodeID
	if !o.named() {
		return first
	}
	nodes, key := s.ranked(o)
	if i := slices.IndexFunc(nodes, func(node string) bool { return node != s.NodeID }); i >= 0 && s.retiring() {
		first = nodes[i]
	}
	for _, node := range slices.Backward(nodes[:min(len(nodes), 2)]) {
		if node == s.NodeID {
			first = s.claims.first(key, first)
		} else if answer, err := peers.Ask(ctx, s.Peers, node, claimTimeout, func(ctx context.Context, node peers.Node) (*asyncv1.ClaimResponse, error) {
			return asyncv1.NewAsyncServiceClient(node).Claim(ctx, &asyncv1.ClaimRequest{Key: key, Node: first})
		}); err == nil {
			first = answer.Node
		}
	}
	return first
}

func submitToAny(queues []*queue, o offer) (string, error) {
	for _, q := range queues {
		if ticket, err := q.submit(o); !errors.Is(err, replicated.ErrNoMajority) {
			return ticket, err
		}
	}
	return "", replicated.ErrNoMajority
}

// found is [replicated.Store.Found], with an error for the client.
func (s *Service) found(alone bool) error {
	made, err := s.Store.Found(kind, alone, emptyQueue)
	if err != nil {
		s.rateLog().Error("cannot make a queue for async calls", zap.Error(err))
		return errDisk
	}
	if made {
		s.failing.Store(nil)
	}
	return nil
}

// keep stores a call in the node's own queue, wherever that is.
func (s *Service) keep(ctx context.Context, o offer) (ticket string, err error) {
	_ = backoff.Policy{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}.Poll(ctx, func() bool {
		if ticket, err = submitToAny(s.holding(s.NodeID), o); errors.Is(err, replicated.ErrNoMajority) {
			ticket, err = s.keepAway(ctx, o)
		}
		if !errors.Is(err, replicated.ErrNoMajority) {
			if err == nil {
				s.failing.Store(nil)
			}
			return true
		}
		now := time.Now()
		s.failing.CompareAndSwap(nil, &now)
		since := s.failing.Load()
		return since != nil && now.Sub(*since) > patience
	}) // The last try stands.
	return ticket, err
}

// keepAway is one try of keep, while the node does not hold a queue of its own that works.
func (s *Service) keepAway(ctx context.Context, o offer) (string, error) {
	if err := s.found(false); err != nil {
		s.metrics.refused.WithLabelValues("disk").Inc()
		return "", err
	}
	for _, c := range s.Store.Own(kind) {
		if c.Leader != "" && c.Leader != s.NodeID {
			return s.pass(ctx, o, c.Leader, s.NodeID)
		}
	}
	return "", replicated.ErrNoMajority
}

// keepAlone stores a call in a queue that has no other copy yet.
func (s *Service) keepAlone(ctx context.Context, o offer) (string, error) {
	if err := s.found(true); err != nil {
		return "", err
	}
	return s.keep(ctx, o)
}

// passAround has a peer store a call in its own queue.
func (s *Service) passAround(ctx context.Context, o offer) (ticket string, err error) {
	nodes, _ := s.ranked(o)
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return node == s.NodeID })
	for _, node := range nodes[:min(len(nodes), passTries)] {
		if ticket, err = s.pass(ctx, o, node, ""); err == nil || errors.Is(err, replicated.ErrUnsure) && !s.retiring() {
			return ticket, err
		}
	}
	return "", replicated.ErrNoMajority
}

// pass has a peer store a call in the queue with that home, or in its own. It fails as submit does.
func (s *Service) pass(ctx context.Context, o offer, node, home string) (string, error) {
	if len(o.request.Body) > maxPassed {
		return "", replicated.ErrNoMajority
	}
	timeout := passTimeout + time.Duration(len(o.request.Body)/passRate)*time.Second
	answer, err := peers.Ask(ctx, s.Peers, node, timeout, func(ctx context.Context, node peers.Node) (*asyncv1.SubmitResponse, error) {
		return asyncv1.NewAsyncServiceClient(node).Submit(ctx, &asyncv1.SubmitRequest{Call: o.call, Request: o.request, Home: home})
	})
	switch status.Code(err) {
	case codes.OK:
		return answer.Ticket, nil
	case codes.ResourceExhausted:
		return "", httperr.New(httperr.StoreFull, "%s", status.Convert(err).Message())
	case codes.Aborted, codes.DeadlineExceeded:
		return "", replicated.ErrUnsure
	}
	return "", replicated.ErrNoMajority
}
