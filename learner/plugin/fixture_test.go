package plugin

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ample is never reached in a test that passes, however loaded the machine.
const ample = 30 * time.Second

const anyPort = "127.0.0.1:0"

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(ample); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("want an error with %q, got %v", cause, err)
	}
}

// start returns a client that may not have connected yet.
func start(t testing.TB, config ClientConfig) *Client {
	t.Helper()
	if config.NodeID == "" {
		config.NodeID = "n"
	}
	if config.Timeout == 0 {
		config.Timeout = ample
	}
	config.Types = sampleTypes
	c, err := Dial(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func connect(t testing.TB, config ClientConfig) *Client {
	t.Helper()
	c := start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), ample)
	defer cancel()
	if err := c.WaitConnected(ctx); err != nil {
		t.Fatal(err)
	}
	return c
}

// refusal returns why a client cannot connect.
func refusal(t *testing.T, config ClientConfig) error {
	t.Helper()
	c := start(t, config)
	defer c.Close()
	eventually(t, "a refusal", func() bool { return c.Status().LastError != "" })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return c.WaitConnected(ctx)
}

func ask(t testing.TB, c *Client, id uint64) scheduler.Choice {
	t.Helper()
	choice, err := c.Prepare(id, sampleObservation(id)).Wait()
	if err != nil {
		t.Fatal(err)
	}
	return choice
}

// serve runs a server until stop is called or the test ends.
func serve(t testing.TB, config ServerConfig) (address string, stop func() error) {
	t.Helper()
	if config.Name = "test"; config.Address == "" {
		config.Address = anyPort
	}
	s, err := Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Serve(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { _ = stop() })
	return s.Address(), stop
}

// counter is a policy whose state is the number of its decisions. It answers
// with that number as the weight and the memo.
type counter struct {
	lab   *lab
	Count int
}

func (p *counter) Decide(o *scheduler.Observation, _ *rand.Rand) scheduler.Choice {
	if o.Function == "panic" {
		panic("as asked")
	}
	p.Count++
	p.lab.mu.Lock()
	defer p.lab.mu.Unlock()
	p.lab.times = append(p.lab.times, o.Now)
	choice := scheduler.Choice{Action: scheduler.Local, Weight: float64(p.Count), Memo: scheduler.Memo{float32(p.Count)}}
	if len(o.Candidates) > 0 {
		choice.Action = scheduler.Forward
	}
	return choice
}

func (p *counter) Learn(o *scheduler.Outcome) {
	p.lab.mu.Lock()
	defer p.lab.mu.Unlock()
	p.lab.taught = append(p.lab.taught, slices.Clone(o.Decisions)...)
}

// lab records what counters are told, and stands in for a disk.
type lab struct {
	mu     sync.Mutex
	times  []time.Duration
	taught []scheduler.Decision
	disk   sync.Map
}

func (l *lab) config() ServerConfig {
	return ServerConfig{
		New:    func() (scheduler.Policy, error) { return &counter{lab: l}, nil },
		Export: func(p scheduler.Policy) ([]byte, error) { return json.Marshal(p) },
		Import: func(p scheduler.Policy, state []byte) error { return json.Unmarshal(state, p) },
		Load: func(id string) ([]byte, error) {
			if state := l.saved(id); state != "" {
				return []byte(state), nil
			}
			return nil, nil
		},
		Save: func(id string, state []byte) error {
			l.disk.Store(id, string(state))
			return nil
		},
	}
}

func (l *lab) saved(id string) string {
	value, _ := l.disk.Load(id)
	state, _ := value.(string)
	return state
}

func (l *lab) lessons() []scheduler.Decision {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.taught)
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
