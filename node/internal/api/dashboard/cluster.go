package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/overviewv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const askTimeout = 1500 * time.Millisecond

// Cluster is how the dashboard reaches the nodes.
type Cluster struct {
	peers.Nodes
	JoinError func() error
}

type client = overviewv1.OverviewServiceClient

// problem says in a few words why a node gave no answer, or is empty.
func problem(err error) string {
	switch status.Code(err) {
	case codes.OK:
		return ""
	case codes.Unimplemented:
		return "runs a release without a dashboard"
	case codes.DeadlineExceeded, codes.Unavailable:
		return "does not answer"
	}
	return fmt.Sprintf("%.200s", status.Convert(err).Message())
}

func askEach[T any](ctx context.Context, c Cluster, members []discovery.Member, ask func(context.Context, client) (T, error)) []peers.Answer[T] {
	return peers.AskEach(ctx, c, members, askTimeout, func(ctx context.Context, node peers.Node) (T, error) {
		return ask(ctx, overviewv1.NewOverviewServiceClient(node))
	})
}

// decode reads the JSON in a node's answer.
func decode[T any](text []byte, err error) (value T, _ error) {
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// listing is what the nodes that answered had to say.
type listing[T any] struct {
	Items []T `json:"items"`
	// Silent names the others.
	Silent []string `json:"silent"`
}

func (c Cluster) cores(ctx context.Context) (all listing[adminapi.Cores]) {
	for _, a := range askEach(ctx, c, c.Members(), func(ctx context.Context, node client) (adminapi.Cores, error) {
		answer, err := node.Cores(ctx, &overviewv1.CoresRequest{})
		return decode[adminapi.Cores](answer.GetCores(), err)
	}) {
		if a.Err != nil {
			all.Silent = append(all.Silent, a.Name)
		} else {
			all.Items = append(all.Items, a.Value)
		}
	}
	return all
}

// call is a call with the node at which it entered.
type call struct {
	adminapi.Call
	Entry   string `json:"entry"`
	EntryID string `json:"entry_id"`
}

func newestFirst(a, b call) int {
	return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.EntryID, b.EntryID))
}

func (c Cluster) calls(ctx context.Context, missed bool) (all listing[call]) {
	for _, a := range askEach(ctx, c, c.Members(), func(ctx context.Context, node client) ([]adminapi.Call, error) {
		answer, err := node.Calls(ctx, &overviewv1.CallsRequest{Missed: missed})
		return decode[[]adminapi.Call](answer.GetCalls(), err)
	}) {
		if a.Err != nil {
			all.Silent = append(all.Silent, a.Name)
			continue
		}
		for _, one := range a.Value {
			all.Items = append(all.Items, call{one, a.Name, a.ID})
		}
	}
	slices.SortFunc(all.Items, newestFirst)
	all.Items = all.Items[:min(len(all.Items), maxCalls)]
	return all
}

// explain asks the node with that ID or, if it is empty, all of them.
func (c Cluster) explain(ctx context.Context, nodeID, callID string) (call, error) {
	members := slices.DeleteFunc(c.Members(), func(m discovery.Member) bool { return nodeID != "" && m.ID != nodeID })
	var found []call
	message := fmt.Sprintf("no node has a record of call %.130q; each keeps its latest explain_calls calls", callID)
	for _, a := range askEach(ctx, c, members, func(ctx context.Context, node client) (adminapi.Call, error) {
		answer, err := node.Explain(ctx, &overviewv1.ExplainRequest{CallId: fmt.Sprintf("%.256s", strings.ToValidUTF8(callID, "?"))})
		return decode[adminapi.Call](answer.GetCall(), err)
	}) {
		if a.Err == nil {
			found = append(found, call{a.Value, a.Name, a.ID})
		} else if status.Code(a.Err) != codes.NotFound {
			message = fmt.Sprintf("call %.130q was not found, but node %s %s", callID, a.Name, problem(a.Err))
		}
	}
	if len(found) == 0 {
		return call{}, httperr.New(httperr.NotFound, "%s", message)
	}
	return slices.MinFunc(found, newestFirst), nil
}
