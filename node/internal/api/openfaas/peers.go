package openfaas

import (
	"context"
	"encoding/json"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/openfaasv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
)

const peerTimeout = 2 * time.Second

// peerService answers the other nodes, and this one.
type peerService struct {
	openfaasv1.UnimplementedDialectServiceServer
	s *Service
}

// Report implements DialectService.
func (p peerService) Report(_ context.Context, r *openfaasv1.ReportRequest) (answer *openfaasv1.ReportResponse, err error) {
	answer = &openfaasv1.ReportResponse{Calls: p.s.Calls()}
	if !r.GetCallsOnly() {
		answer.Functions, err = json.Marshal(p.s.ownFunctions())
	}
	return answer, err
}

// Rest implements DialectService.
func (p peerService) Rest(_ context.Context, r *openfaasv1.RestRequest) (*openfaasv1.RestResponse, error) {
	p.s.traffic.rest(r.GetFunction(), p.s.apps.Rest)
	return &openfaasv1.RestResponse{}, nil
}

// ownFunctions describes what this node serves although nobody deployed it. Each
// counts as one replica. The variables in a node's file stay on that node.
func (s *Service) ownFunctions() (list []openfaas.Status) {
	ready := map[string]bool{}
	for _, f := range s.Dispatcher.Functions() {
		ready[f.Name] = f.Standby == peerlink.Ready
	}
	for _, f := range s.Config.Functions {
		status := openfaas.Describe(&manifest.Function{Name: f.Name, URL: f.URL, Command: f.Command, Cores: f.Cores})
		status.CreatedAt = s.started
		list = append(list, status)
	}
	if s.upstream != nil {
		list = append(list, s.upstream.served()...)
	}
	for i := range list {
		if list[i].Replicas, list[i].AvailableReplicas = 1, 0; ready[list[i].Name] {
			list[i].AvailableReplicas = 1
		}
	}
	return list
}

// reports asks every live node, and returns the answers that came, by node ID.
func (s *Service) reports(ctx context.Context, callsOnly bool) map[string]*openfaasv1.ReportResponse {
	reports := map[string]*openfaasv1.ReportResponse{}
	for _, a := range peers.AskEach(ctx, s.Peers, s.Peers.Members(), peerTimeout, func(ctx context.Context, node peers.Node) (*openfaasv1.ReportResponse, error) {
		return openfaasv1.NewDialectServiceClient(node).Report(ctx, &openfaasv1.ReportRequest{CallsOnly: callsOnly})
	}) {
		if a.Err == nil {
			reports[a.ID] = a.Value
		}
	}
	return reports
}
