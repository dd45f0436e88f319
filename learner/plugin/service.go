package plugin

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// maxTypes is far above what a node allows. It bounds a policy's tables.
const maxTypes = 1024

// keptBatch is the largest buffer that a session keeps between batches.
const keptBatch = 256 << 10

// service implements the RPCs.
type service struct {
	pb.UnimplementedPolicyServiceServer
	nodes *nodes
}

func (s *service) Session(stream pb.PolicyService_SessionServer) error {
	hello, err := awaitHello(stream)
	var n *node
	if err == nil {
		use := create
		if hello.GetThrowaway() {
			use = createThrowaway
		}
		n, err = s.nodes.acquire(hello.GetNodeId(), use)
	}
	if err != nil {
		s.nodes.complain("refused a node", hello.GetNodeId(), errors.New(status.Convert(err).Message()))
		return err
	}
	defer s.nodes.release(n)
	if !n.throwaway {
		log := s.nodes.config.Log.With(zap.String("node_id", n.id),
			zap.String("node", pluginwire.Printable(hello.GetNodeName(), 80)), zap.Bool("shadow", hello.GetShadow()))
		log.Info("node connected")
		defer log.Info("node disconnected")
	}
	session := session{nodes: s.nodes, node: n, run: n.join(hello), reader: pluginwire.Reader{Types: len(hello.GetTaskTypes())}}
	if err := stream.Send(&pb.SessionResponse{Welcome: &pb.Welcome{Name: s.nodes.config.Name}}); err != nil {
		return err
	}
	var events pluginwire.Batch
	for {
		if cap(events) > keptBatch {
			events = nil
		}
		err := stream.RecvMsg(&events)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		choices, err := session.handle(events)
		if err == nil && len(choices) > 0 {
			err = stream.Send(&pb.SessionResponse{Choices: choices})
		}
		if err != nil {
			return err
		}
	}
}

func awaitHello(stream pb.PolicyService_SessionServer) (*pb.Hello, error) {
	// Only returning from the handler interrupts Recv, and so ends the goroutine.
	received := make(chan *pb.Hello, 1)
	go func() {
		first, _ := stream.Recv()
		received <- first.GetHello()
	}()
	select {
	case hello := <-received:
		if n := len(hello.GetTaskTypes()); n < 1 || n > maxTypes {
			return hello, status.Errorf(codes.InvalidArgument, "the first message must hold a hello with 1 to %d task types", maxTypes)
		}
		return hello, nil
	case <-time.After(pluginwire.WelcomeTimeout):
		return nil, status.Errorf(codes.DeadlineExceeded, "no hello within %v", pluginwire.WelcomeTimeout)
	}
}

var errStateless = status.Error(codes.Unimplemented, "this policy keeps no state")

func (s *service) Export(_ context.Context, request *pb.ExportRequest) (*pb.ExportResponse, error) {
	if s.nodes.config.Export == nil {
		return nil, errStateless
	}
	n, err := s.nodes.acquire(request.GetNodeId(), existing)
	if err != nil {
		return nil, err
	}
	defer s.nodes.release(n)
	state, err := s.nodes.export(n)
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return &pb.ExportResponse{State: state}, nil
}

func (s *service) Import(_ context.Context, request *pb.ImportRequest) (*pb.ImportResponse, error) {
	if s.nodes.config.Import == nil {
		return nil, errStateless
	}
	policy, err := s.nodes.newPolicy()
	if err != nil {
		return nil, err
	}
	if err := s.nodes.config.Import(policy, request.GetState()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	n, err := s.nodes.acquire(request.GetNodeId(), create)
	if err != nil {
		return nil, err
	}
	defer s.nodes.release(n)
	n.replace(policy)
	if err := s.nodes.save(n); err != nil {
		return nil, status.Errorf(codes.Internal, "the state is in use but not saved yet: %v", err)
	}
	return &pb.ImportResponse{}, nil
}

// replace installs a policy, which does not learn from the old one's decisions.
func (n *node) replace(policy scheduler.Policy) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.policy, n.changed = policy, true
	for _, r := range []*run{n.obeyed, n.shadow} {
		if r != nil {
			r.notes = notes{}
		}
	}
}
