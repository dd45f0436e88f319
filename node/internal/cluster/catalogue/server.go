package catalogue

import (
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
)

// Register serves the catalogue. Whoever can call the server can change it, so
// the server must admit only peers.
func (c *Catalogue) Register(registrar grpc.ServiceRegistrar) {
	cataloguev1.RegisterCatalogueServiceServer(registrar, server{catalogue: c})
}

type server struct {
	cataloguev1.UnimplementedCatalogueServiceServer
	catalogue *Catalogue
}

func (s server) Index(request *cataloguev1.IndexRequest, stream cataloguev1.CatalogueService_IndexServer) error {
	if request.GetDigest() == s.catalogue.Digest() {
		return stream.Send(&cataloguev1.IndexResponse{Equal: true})
	}
	var versions []*cataloguev1.Version
	for key, v := range s.catalogue.index() {
		versions = append(versions, &cataloguev1.Version{Key: key, Stamp: v.stamp.wire(), Sum: v.sum})
	}
	for part := range slices.Chunk(versions, keysPerMessage) {
		if err := stream.Send(&cataloguev1.IndexResponse{Versions: part}); err != nil {
			return err
		}
	}
	return nil
}

func (s server) Pull(request *cataloguev1.PullRequest, stream cataloguev1.CatalogueService_PullServer) error {
	if len(request.GetKeys()) > keysPerMessage {
		return status.Errorf(codes.InvalidArgument, "ask for at most %d keys at a time", keysPerMessage)
	}
	return sendEntries(s.catalogue.lookup(request.GetKeys()), func(data []byte) error {
		return stream.Send(&cataloguev1.PullResponse{Data: data})
	})
}

func (s server) Push(stream cataloguev1.CatalogueService_PushServer) error {
	err := s.catalogue.receiveEntries(func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetData(), err
	})
	if err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return stream.SendAndClose(&cataloguev1.PushResponse{})
}
