package keyring

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/keysv1"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/fanout"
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

// Survey asks each member for its keys, and lists them by name.
func (f *File) Survey(ctx context.Context, members []discovery.Member) []adminapi.NodeKeys {
	all := make([]adminapi.NodeKeys, len(members))
	fanout.Each(members, fanout.Nodes, func(i int, m discovery.Member) { all[i] = f.ask(ctx, m) })
	slices.SortStableFunc(all, func(a, b adminapi.NodeKeys) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (f *File) ask(ctx context.Context, m discovery.Member) adminapi.NodeKeys {
	keys := adminapi.NodeKeys{ID: m.ID, Name: m.Name, Accepted: []string{}, Problem: "it has left"}
	conn := f.Apps.Conn(m.ID)
	if conn == nil {
		return keys
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answer, err := keysv1.NewKeyServiceClient(conn).ListKeys(ctx, &keysv1.ListKeysRequest{})
	if keys.Problem = fmt.Sprintf("%.500s", answer.GetProblem()); err != nil {
		keys.Problem = fmt.Sprintf("it does not answer: %.500s", status.Convert(err).Message())
	}
	if names := answer.GetFingerprints(); len(names) > 0 {
		keys.InUse, keys.Accepted = names[0], names[1:min(len(names), clusterkey.MaxKeys)]
	}
	return keys
}
