package pluginclient

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestConcurrentQueriesGetTheirOwnAnswers(t *testing.T) {
	plugin := script{answer: func(_ context.Context, r *pb.DecisionRequest) []*pb.Choice {
		last := r.GetCandidates()[len(r.GetCandidates())-1]
		return []*pb.Choice{
			{DecisionId: 1 << 60},
			{DecisionId: r.GetDecisionId(), Action: pb.Action_ACTION_FORWARD, Peer: last.GetId(), Weight: float64(r.GetTurn())},
		}
	}}
	c := connect(t, Config{Address: plugin.serve(t)})
	var callers sync.WaitGroup
	for id := uint64(1); id <= 200; id++ {
		callers.Go(func() {
			o := pluginwire.SampleObservation(id)
			q, last := c.Prepare(id, o), len(o.Candidates)-1
			clear(o.Candidates)
			if choice, err := q.Wait(); err != nil || choice.Peer != last || choice.Weight != float64(id) {
				t.Errorf("decision %d: %+v, %v", id, choice, err)
			}
		})
	}
	callers.Wait()
	same(t, c.Status(), Status{Connected: true, Name: "script?"})
	if _, err := c.Export(t.Context()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("export: %v", err)
	}
}

func TestAnInvalidChoiceSpoilsOnlyItself(t *testing.T) {
	plugin := script{answer: func(_ context.Context, r *pb.DecisionRequest) []*pb.Choice {
		return []*pb.Choice{{DecisionId: r.GetDecisionId(), Action: pb.Action(r.GetDecisionId())}}
	}}
	c := connect(t, Config{Address: plugin.serve(t)})
	if _, err := c.Prepare(9, pluginwire.SampleObservation(9)).Wait(); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}
	same(t, ask(t, c, 2).Action, scheduler.Local)
}

func TestAHungPluginIsNotWaitedForUntilItReturns(t *testing.T) {
	t.Parallel()
	var hung atomic.Bool
	resume := make(chan struct{})
	hang := func(ctx context.Context) error {
		if hung.Load() {
			select {
			case <-resume:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}
	plugin := script{greet: hang, answer: func(ctx context.Context, r *pb.DecisionRequest) []*pb.Choice {
		_ = hang(ctx)
		return keep(ctx, r)
	}}
	c := connect(t, Config{Address: plugin.serve(t), Timeout: 50 * time.Millisecond})
	hung.Store(true)
	id := uint64(0)
	try := func() error {
		id++
		_, err := c.Prepare(id, pluginwire.SampleObservation(id)).Wait()
		return err
	}
	for range lateLimit {
		if err := try(); !errors.Is(err, ErrLate) {
			t.Fatal(err)
		}
	}
	must.Eventually(t, "the silent session is dropped", func() bool {
		if c.Prepare(1000, pluginwire.SampleObservation(1)) != nil {
			t.Fatal("a call waits for a plug-in that shows no sign of life")
		}
		return !c.Status().Connected
	})
	close(resume)
	must.Eventually(t, "back in use", func() bool { return try() == nil })
}

func TestASlowPluginIsTriedNowAndThen(t *testing.T) {
	const timeout = 10 * time.Millisecond
	var h health
	var trials int
	var expires, arrives time.Duration
	for now := time.Millisecond; now < 10*time.Second; now += time.Millisecond {
		switch now {
		case expires:
			h.missed(now)
		case arrives:
			h.heard()
		}
		if (now > arrives || h.slow()) && h.allow(now) {
			trials, expires, arrives = trials+1, now+timeout, now+2*timeout
		}
	}
	if trials < 20 || trials > 30 {
		t.Errorf("%d of 10,000 calls waited; want about two a second", trials)
	}
	if h.answered(); !h.allow(0) || !h.allow(1) {
		t.Error("an answer in time does not put the plug-in back in use")
	}
}

func TestThenRunsOnceHoweverAQueryEnds(t *testing.T) {
	plugin := script{answer: func(ctx context.Context, r *pb.DecisionRequest) []*pb.Choice {
		if r.GetDecisionId() == 1 {
			return keep(ctx, r)
		}
		return nil
	}}
	address := plugin.serve(t)
	results := make(chan error, 8)
	record := func(_ scheduler.Choice, err error) { results <- err }
	expect := func(want error) {
		t.Helper()
		if err := <-results; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	c, o := connect(t, Config{Address: address}), pluginwire.SampleObservation(1)
	c.Prepare(1, o).Then(record)
	expect(nil)
	connect(t, Config{Address: address, Timeout: time.Millisecond}).Prepare(2, o).Then(record)
	expect(ErrLate)
	c.Prepare(3, o).Then(record)
	c.Close()
	expect(ErrDown)
	c.Prepare(4, o).Then(record)
	expect(ErrDown)
	same(t, len(results), 0)
}

// stuck serves a plug-in that stops reading at its first request.
func stuck(t *testing.T) string {
	plugin := script{answer: func(ctx context.Context, _ *pb.DecisionRequest) []*pb.Choice {
		<-ctx.Done()
		return nil
	}}
	return plugin.serve(t)
}

func TestOutcomesForAStuckPluginAreBounded(t *testing.T) {
	t.Parallel()
	big := &scheduler.Outcome{Decisions: make([]scheduler.Decision, 5000)}
	for _, config := range []Config{{}, {Lossless: true, Timeout: 100 * time.Millisecond}} {
		config.Address = stuck(t)
		c := connect(t, config)
		c.Prepare(1, pluginwire.SampleObservation(1))
		must.Eventually(t, "a drop", func() bool {
			c.Report(big)
			return c.Status().Dropped > 0
		})
		if err := c.Close(); config.Lossless {
			wantError(t, err, "did not catch up")
		} else {
			same(t, err, nil)
		}
	}
}

func TestRequestsGatherButDoNotWaitForAnAnswerThatNeverComes(t *testing.T) {
	seen := make(chan struct{})
	plugin := script{answer: func(ctx context.Context, r *pb.DecisionRequest) []*pb.Choice {
		if r.GetDecisionId() == 1 {
			close(seen)
			return nil
		}
		return keep(ctx, r)
	}}
	c := connect(t, Config{Address: plugin.serve(t)})
	c.Prepare(1, pluginwire.SampleObservation(1))
	<-seen
	same(t, ask(t, c, 2).Action, scheduler.Local)
}
