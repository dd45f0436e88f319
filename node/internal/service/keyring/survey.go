package keyring

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/keysv1"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const askTimeout = 5 * time.Second

type server struct {
	keysv1.UnimplementedKeyServiceServer
	file *File
}

// Register lets peers ask which keys this node holds.
func (f *File) Register(registrar grpc.ServiceRegistrar) {
	keysv1.RegisterKeyServiceServer(registrar, server{file: f})
}

func (s server) ListKeys(context.Context, *keysv1.ListKeysRequest) (*keysv1.ListKeysResponse, error) {
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	return &keysv1.ListKeysResponse{
		Fingerprints: clusterkey.Fingerprints(s.file.Ring.Key().Accepted()), Problem: strings.ToValidUTF8(s.file.problem, "?"),
	}, nil
}

// Survey asks each node for its keys, and lists them by name.
func Survey(ctx context.Context, nodes peers.Nodes) (all []adminapi.NodeKeys) {
	for _, a := range peers.AskEach(ctx, nodes, nodes.Members(), askTimeout, func(ctx context.Context, node peers.Node) (*keysv1.ListKeysResponse, error) {
		return keysv1.NewKeyServiceClient(node).ListKeys(ctx, &keysv1.ListKeysRequest{})
	}) {
		keys := adminapi.NodeKeys{ID: a.ID, Name: a.Name, Accepted: []string{}, Problem: fmt.Sprintf("%.500s", a.Value.GetProblem())}
		if a.Err != nil {
			keys.Problem = fmt.Sprintf("it does not answer: %.500s", status.Convert(a.Err).Message())
		}
		if names := a.Value.GetFingerprints(); len(names) > 0 {
			keys.InUse, keys.Accepted = names[0], names[1:min(len(names), clusterkey.MaxKeys)]
		}
		all = append(all, keys)
	}
	slices.SortStableFunc(all, func(a, b adminapi.NodeKeys) int { return strings.Compare(a.Name, b.Name) })
	return all
}
