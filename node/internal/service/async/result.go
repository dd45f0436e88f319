package async

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

// maxResult is above the largest async_max_body that a peer can have.
const maxResult = 257 << 20

// ticketForm has the ID of the call's node as its group.
var ticketForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([0-9a-f]{16})\.[0-9a-f]{32}$`) })

// serveResult answers as the function did, or with a 202 while it has not.
func (s *Service) serveResult(w http.ResponseWriter, r *http.Request, ticket string) error {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	found, err := s.fetch(r.Context(), ticket)
	if err != nil {
		return err
	}
	call, result := found.GetCall(), found.GetResult()
	if result == nil {
		result = &asyncv1.Result{Status: http.StatusAccepted}
		result.Body, _ = json.Marshal(describe(call, s.nameOf(ticket))) // It always encodes.
		result.Body = append(result.Body, '\n')
		h.Set("Content-Type", "application/json")
		h.Set("Retry-After", "1")
	} else {
		h["Content-Type"] = nil // Stops the server from guessing one.
		maps.Copy(h, headersFromWire(result.Headers))
		h.Set("Cache-Control", "no-store")
	}
	h.Set(callIDHeader, call.GetId())
	h.Set(adminapi.AsyncStateHeader, stateNames[call.GetState()])
	h.Set("Content-Length", strconv.Itoa(len(result.Body)))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout)) // Without deadlines there is no client to wait for.
	w.WriteHeader(int(result.Status))
	_, _ = w.Write(result.Body) // The client can ask again.
	return nil
}

func (s *Service) fetch(ctx context.Context, ticket string) (found *asyncv1.FetchResponse, err error) {
	request := &asyncv1.FetchRequest{Ticket: ticket}
	if parts := ticketForm().FindStringSubmatch(ticket); parts == nil || parts[1] == s.NodeID {
		found, err = server{s: s}.Fetch(ctx, request)
	} else {
		found, err = peers.Ask(ctx, s.Peers, parts[1], askTimeout, func(ctx context.Context, node peers.Node) (*asyncv1.FetchResponse, error) {
			return asyncv1.NewAsyncServiceClient(node).Fetch(ctx, request, grpc.MaxCallRecvMsgSize(maxResult))
		})
	}
	switch status.Code(err) {
	case codes.OK:
		return found, nil
	case codes.NotFound:
		return nil, httperr.New(httperr.NotFound, "no call has this ticket; it may have expired, or been discarded")
	case codes.DataLoss:
		return nil, httperr.New(httperr.Internal, "cannot read the result: %s", status.Convert(err).Message())
	}
	return nil, httperr.New(httperr.Unreachable, "the call is on node %s, which cannot answer for it now", s.nameOf(ticket))
}

// nameOf returns the name of a ticket's node, or its ID if it is away.
func (s *Service) nameOf(ticket string) string {
	parts := ticketForm().FindStringSubmatch(ticket)
	if parts == nil {
		return ""
	}
	return peers.NameOf(s.Peers, parts[1])
}
