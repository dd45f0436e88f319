package plugin

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestLearnGetsOnlyItsOwnDecisionsWithTheirMemos(t *testing.T) {
	for _, shadow := range []bool{false, true} {
		var lab lab
		address, _ := serve(t, lab.config())
		c := connect(t, pluginclient.Config{Address: address, Shadow: shadow})
		forward := func(id uint64, peer string, external bool) scheduler.Decision {
			if peer == "" {
				peer = pluginwire.SampleObservation(id).Candidates[ask(t, c, id).Peer].ID
			} else {
				ask(t, c, id)
			}
			return scheduler.Decision{ID: id, Action: scheduler.Forward, Peer: peer, Obeyed: true, External: external}
		}
		outcome := &scheduler.Outcome{Decisions: []scheduler.Decision{
			forward(1, "", true), forward(2, "", false), forward(3, "other", false), forward(4, "other", true), {ID: 5},
		}}
		c.Report(outcome)
		c.Report(outcome)
		must.Eventually(t, "outcomes go without a request", func() bool { return len(lab.lessons()) > 0 })
		ask(t, c, 6)
		want := outcome.Decisions[:4]
		for i, obeyed := range []bool{true, true, false, !shadow} {
			want[i].Obeyed, want[i].Memo[0] = obeyed, float32(i+1)
		}
		same(t, lab.lessons(), want)
	}
}

// dialPlain is a stock gRPC client, free to break the rules.
func dialPlain(t *testing.T, address string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	same(t, err, nil)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func greet(t *testing.T, address string, hello *pb.Hello) (pb.PolicyService_SessionClient, error) {
	t.Helper()
	s, err := pb.NewPolicyServiceClient(dialPlain(t, address)).Session(t.Context())
	same(t, err, nil)
	same(t, s.Send(&pb.SessionRequest{Hello: hello}), nil)
	_, err = s.Recv()
	return s, err
}

func openSession(t *testing.T, address string, runID uint64) pb.PolicyService_SessionClient {
	t.Helper()
	s, err := greet(t, address, pluginwire.Hello("n", "", pluginwire.SampleTypes, runID))
	same(t, err, nil)
	return s
}

func exchange(t *testing.T, s pb.PolicyService_SessionClient, m *pb.SessionRequest) *pb.Choice {
	t.Helper()
	same(t, s.Send(m), nil)
	reply, err := s.Recv()
	same(t, err, nil)
	return reply.GetChoices()[0]
}

func TestOpenDecisionsSurviveAReconnectButNotARestart(t *testing.T) {
	var lab lab
	address, _ := serve(t, lab.config())
	o := pluginwire.SampleObservation(1)
	call := func(runID, ends, begins uint64, now time.Duration) {
		o.Now = now
		outcome := pluginwire.SampleOutcome(ends, o, scheduler.Choice{Action: scheduler.Forward})
		exchange(t, openSession(t, address, runID), pluginwire.Batch(nil).Outcome(outcome).Request(begins, o).Message())
	}
	call(1, 99, 1, time.Hour)
	call(1, 1, 2, time.Hour+time.Second)
	call(2, 2, 1, 0)
	call(2, 1, 2, time.Minute)
	lessons := lab.lessons()
	same(t, len(lessons), 2)
	same(t, []float32{lessons[0].Memo[0], lessons[1].Memo[0]}, []float32{1, 3})
	lab.mu.Lock()
	defer lab.mu.Unlock()
	const restart = time.Hour + time.Second
	same(t, lab.times, []time.Duration{time.Hour, restart, restart, restart + time.Minute})
}

func TestOpenDecisionsAreBounded(t *testing.T) {
	var table notes
	for id := range uint64(5*generation + 1) {
		table.put(id, note{})
	}
	_, first := table.take(0)
	_, recent := table.take(4*generation + 1)
	same(t, []bool{first, recent, len(table.young)+len(table.old) <= 2*generation}, []bool{false, true, true})
}

func TestMalformedRequestsNeverReachThePolicy(t *testing.T) {
	address, _ := serve(t, new(lab).config())
	s := openSession(t, address, 1)
	valid := func() *pb.SessionRequest {
		m := new(pb.SessionRequest)
		same(t, proto.Unmarshal(pluginwire.Batch(nil).Request(1, pluginwire.SampleObservation(1)), m), nil)
		return m
	}
	for name, spoil := range map[string]func(*pb.DecisionRequest){
		"type too high":   func(r *pb.DecisionRequest) { r.TaskType, r.State[0] = 2, 2 },
		"negative type":   func(r *pb.DecisionRequest) { r.TaskType, r.State[0] = -1, -1 },
		"no state":        func(r *pb.DecisionRequest) { r.State = nil },
		"long state":      func(r *pb.DecisionRequest) { r.State = append(r.State, 1, 1) },
		"negative state":  func(r *pb.DecisionRequest) { r.State[1] = -1 },
		"no local":        func(r *pb.DecisionRequest) { r.Local = nil },
		"no load":         func(r *pb.DecisionRequest) { r.Local.Load = nil },
		"negative peers":  func(r *pb.DecisionRequest) { r.Peers = -1 },
		"NaN":             func(r *pb.DecisionRequest) { r.Candidates[0].Load.Busy = math.NaN() },
		"huge time":       func(r *pb.DecisionRequest) { r.NowNs = math.MaxInt64 },
		"many openings":   func(r *pb.DecisionRequest) { r.Local.Load.Openings = slices.Repeat([]*pb.Opening{{}}, 5) },
		"many candidates": func(r *pb.DecisionRequest) { r.Candidates = slices.Repeat(r.Candidates[:1], 15) },
	} {
		m := valid()
		spoil(m.GetEvents()[0].GetRequest())
		if choice := exchange(t, s, m); choice.GetDecisionId() != 1 || choice.GetAction() != pb.Action_ACTION_UNSPECIFIED {
			t.Errorf("%s: %v", name, choice)
		}
	}
	// A peer with no load is only unknown, and unknown events are skipped.
	m := valid()
	m.GetEvents()[0].GetRequest().Candidates[0].Load = nil
	m.Events = append(m.Events, &pb.Event{}, &pb.Event{Kind: &pb.Event_Outcome{Outcome: &pb.Outcome{TaskType: 9}}})
	same(t, exchange(t, s, m).GetWeight(), 1.0)

	same(t, s.Send(pluginwire.Batch("\x12\x7f").Message()), nil)
	_, err := s.Recv()
	wantError(t, err, "cannot read a batch")
	_, err = greet(t, address, nil)
	wantError(t, err, "must hold a hello")
	_, err = greet(t, address, pluginwire.Hello("", "", nil, 1))
	wantError(t, err, "node ID")
}

func TestAPanicEndsOneSessionOnly(t *testing.T) {
	address, _ := serve(t, new(lab).config())
	bystander := connect(t, pluginclient.Config{Address: address, NodeID: "other"})
	o := pluginwire.SampleObservation(1)
	o.Function = "panic"
	_, err := connect(t, pluginclient.Config{Address: address}).Prepare(1, o).Wait()
	wantError(t, err, "the policy panicked: as asked")
	same(t, ask(t, bystander, 1).Weight, 1.0)
}

func TestStateIsSavedPeriodicallyAndOnShutdown(t *testing.T) {
	var lab lab
	config := lab.config()
	address, stop := serve(t, config)
	ask(t, connect(t, pluginclient.Config{Address: address}), 1)
	same(t, []any{stop(), lab.saved("n")}, []any{nil, `{"Count":1}`})

	config.SaveEvery = time.Millisecond
	address, _ = serve(t, config)
	same(t, ask(t, connect(t, pluginclient.Config{Address: address}), 1).Weight, 2.0)
	must.Eventually(t, "a periodic save", func() bool { return lab.saved("n") == `{"Count":2}` })

	config.Save = func(string, []byte) error { return errors.New("disk full") }
	address, stop = serve(t, config)
	ask(t, connect(t, pluginclient.Config{Address: address}), 1)
	wantError(t, stop(), "disk full")
}

func TestUnreadableStateIsReportedAndKept(t *testing.T) {
	var lab lab
	lab.disk.Store("n", "garbage")
	address, stop := serve(t, lab.config())
	wantError(t, refusal(t, pluginclient.Config{Address: address}), "mend it or move it away")
	same(t, []any{stop(), lab.saved("n")}, []any{nil, "garbage"})
}

func TestTheNodeLongestAwayMakesRoom(t *testing.T) {
	var lab lab
	config := lab.config()
	config.MaxNodes = 2
	address, _ := serve(t, config)
	join := func(id string) *pluginclient.Client {
		return connect(t, pluginclient.Config{Address: address, NodeID: id, Lossless: true})
	}
	a, b := join("a"), join("b")
	ask(t, a, 1)
	ask(t, b, 1)
	wantError(t, refusal(t, pluginclient.Config{Address: address, NodeID: "c"}), "limit of 2 nodes")
	same(t, errors.Join(b.Close(), a.Close()), nil)
	join("c")
	same(t, []string{lab.saved("a"), lab.saved("b")}, []string{"", `{"Count":1}`})
	same(t, ask(t, join("b"), 1).Weight, 2.0)
}

func TestExportAndImport(t *testing.T) {
	var lab lab
	address, _ := serve(t, lab.config())
	a, b := connect(t, pluginclient.Config{Address: address, NodeID: "a"}), connect(t, pluginclient.Config{Address: address, NodeID: "b"})
	ask(t, a, 1)
	state, err := a.Export(t.Context())
	same(t, errors.Join(err, b.Import(t.Context(), state)), nil)
	same(t, lab.saved("b"), `{"Count":1}`)
	wantError(t, b.Import(t.Context(), []byte("garbage")), "InvalidArgument")
	same(t, ask(t, b, 1).Weight, 2.0)
}

func TestTheHealthCheckIsAnswered(t *testing.T) {
	request := &grpc_health_v1.HealthCheckRequest{Service: pb.PolicyService_ServiceDesc.ServiceName}
	reply, err := grpc_health_v1.NewHealthClient(dialPlain(t, serveLocalPolicy(t))).Check(t.Context(), request)
	same(t, []any{reply.GetStatus(), err}, []any{grpc_health_v1.HealthCheckResponse_SERVING, nil})
}
