package pluginclient

import (
	"context"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ample is never reached in a test that passes, however loaded the machine.
const ample = 30 * time.Second

const anyPort = "127.0.0.1:0"

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("want an error with %q, got %v", cause, err)
	}
}

// start returns a client that may not have connected yet.
func start(t testing.TB, config Config) *Client {
	t.Helper()
	if config.NodeID == "" {
		config.NodeID = "n"
	}
	if config.Timeout == 0 {
		config.Timeout = ample
	}
	config.Types = pluginwire.SampleTypes
	c, err := Dial(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func connect(t testing.TB, config Config) *Client {
	t.Helper()
	c := start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), ample)
	defer cancel()
	if err := c.WaitConnected(ctx); err != nil {
		t.Fatal(err)
	}
	return c
}

func ask(t testing.TB, c *Client, id uint64) scheduler.Choice {
	t.Helper()
	choice, err := c.Prepare(id, pluginwire.SampleObservation(id)).Wait()
	if err != nil {
		t.Fatal(err)
	}
	return choice
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

// script is a plug-in on a stock gRPC server, free to break the rules.
type script struct {
	pb.UnimplementedPolicyServiceServer
	// greet may delay or refuse the welcome.
	greet func(context.Context) error
	// answer returns the choices for one request.
	answer func(context.Context, *pb.DecisionRequest) []*pb.Choice
}

func keep(_ context.Context, r *pb.DecisionRequest) []*pb.Choice {
	return []*pb.Choice{{DecisionId: r.GetDecisionId(), Action: pb.Action_ACTION_LOCAL}}
}

func (s *script) Session(stream pb.PolicyService_SessionServer) error {
	if s.greet != nil {
		if err := s.greet(stream.Context()); err != nil {
			return err
		}
	}
	for {
		m, err := stream.Recv()
		if err != nil {
			return stream.Context().Err()
		}
		var reply pb.SessionResponse
		if m.GetHello() != nil {
			reply.Welcome = &pb.Welcome{Name: "script\x1b"}
		}
		for _, event := range m.GetEvents() {
			if r := event.GetRequest(); r != nil {
				reply.Choices = append(reply.Choices, s.answer(stream.Context(), r)...)
			}
		}
		if reply.Welcome != nil || reply.Choices != nil {
			if err := stream.Send(&reply); err != nil {
				return err
			}
		}
	}
}

func (s *script) serve(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pb.RegisterPolicyServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}
