package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	// steady is how long a server must have served for the backoff to start over.
	steady = 10 * time.Second

	minPoll = time.Millisecond
	maxPoll = 250 * time.Millisecond
	// probeTimeout keeps one hung readiness check from using up the start timeout.
	probeTimeout        = 5 * time.Second
	defaultStartTimeout = 30 * time.Second
	// maxMoves is how often in a row a server gets another port before that counts as a failure.
	maxMoves = 3
)

var restarts = backoff.Policy{Min: 100 * time.Millisecond, Max: 10 * time.Second}

// ErrStopped is the answer of an instance that has been stopped.
var ErrStopped = errors.New("the instance has been stopped")

// State is a Service's condition after a change.
type State struct {
	// Ready says that the server answers HTTP at Port, which differs from one start
	// to the next.
	Ready bool
	Port  *Port
	// Err says why it is not ready.
	Err *Failure
}

// Run is one life of a server: a process, or a container.
type Run interface {
	// Port is where it will serve.
	Port() *Port
	// Probe checks once whether it is ready.
	Probe(ctx context.Context) error
	// Allowance is added to the start timeout, for waiting that is not its fault.
	Allowance() time.Duration
	// Ended is closed when it has ended by itself, or is beyond use.
	Ended() <-chan struct{}
	// SetFrozen stops or resumes its execution. It is not called during or after Close.
	SetFrozen(frozen bool) error
	// Usage and CPUTime may be called at any time.
	Usage(ctx context.Context) (Usage, error)
	CPUTime() (time.Duration, error)
	// Close ends it, frozen or not, and waits. The result explains cause, or its
	// own end if cause is nil.
	Close(cause error) *Failure
}

// Plan tells [Keep] what to keep alive.
type Plan struct {
	// Adopt, if set, comes before each launch, paused or not. It returns a server
	// that is there already, frozen or not, or nil.
	Adopt func() (Run, error)
	// Prepare, if set, does the slow part of a launch, and starts nothing.
	Prepare func(ctx context.Context) error
	// Launch starts a server and does not wait for it to be ready.
	Launch func() (Run, error)
	// Paused begins with a pause: nothing is launched or thawed until it ends.
	Paused bool
	// StartTimeout is the time from launch to readiness, less any pause; 30 s by default.
	StartTimeout time.Duration
	// Logger and Log both hear of each failure.
	Logger *zap.Logger
	Log    *Log
}

// Service keeps one server alive.
type Service struct {
	plan     Plan
	onChange func(State)
	open     context.Context // ends at Stop
	cancel   context.CancelFunc
	done     chan struct{}
	release  func() // runs once the last server is gone

	// turn is held while a server is adopted, launched, frozen, thawed or closed, so
	// that none is at large when SetPaused returns. It comes before mu.
	turn sync.Mutex
	// blind says why it is not known whether there is a server to adopt.
	blind error

	// Changing these takes both locks, and reading them either.
	mu      sync.Mutex
	run     Run           // nil between lives
	resumed chan struct{} // nil unless paused
}

// Keep launches a server in the background and relaunches it, with backoff, until
// Stop. onChange hears of each readiness and each failure, one call at a time and
// possibly before Keep returns; it must not call Stop.
func Keep(plan Plan, onChange func(State)) *Service { return keep(plan, onChange, func() {}) }

func keep(plan Plan, onChange func(State), release func()) *Service {
	s := &Service{plan: plan, onChange: onChange, release: release, done: make(chan struct{})}
	s.open, s.cancel = context.WithCancel(context.Background())
	if plan.Paused {
		s.resumed = make(chan struct{})
	}
	// The first turn is taken here, so that no SetPaused comes before an adoption.
	s.turn.Lock()
	go s.supervise()
	return s
}

// Stop ends the server, with SIGTERM and then SIGKILL, and waits. It is not
// reported to onChange.
func (s *Service) Stop() {
	s.cancel()
	<-s.done
}

// SetPaused returns once the server is frozen, or thawed. While it is paused none is
// launched, and the start timeout stands still.
func (s *Service) SetPaused(paused bool) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	switch {
	case s.open.Err() != nil:
		return ErrStopped
	case paused == (s.resumed != nil):
		return nil
	case paused && s.blind != nil:
		return s.blind
	case s.run != nil:
		if err := s.run.SetFrozen(paused); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if paused {
		s.resumed = make(chan struct{})
	} else {
		close(s.resumed)
		s.resumed = nil
	}
	return nil
}

func (s *Service) current() Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.run
}

// Usage measures the server. It is zero while there is none.
func (s *Service) Usage(ctx context.Context) (Usage, error) {
	if run := s.current(); run != nil {
		return run.Usage(ctx)
	}
	return Usage{}, nil
}

// CPUTime is the CPU of Usage alone.
func (s *Service) CPUTime() (time.Duration, error) {
	if run := s.current(); run != nil {
		return run.CPUTime()
	}
	return 0, nil
}

// sitOutPause waits until there is no pause, or until ended is closed. It reports
// whether there was one.
func (s *Service) sitOutPause(ended <-chan struct{}) bool {
	s.mu.Lock()
	resumed := s.resumed
	s.mu.Unlock()
	if resumed == nil {
		return false
	}
	select {
	case <-resumed:
	case <-ended:
	case <-s.open.Done():
	}
	return true
}

// supervise begins with the turn held.
func (s *Service) supervise() {
	defer close(s.done)
	defer s.release()
	for wait := restarts.Min; ; wait = restarts.Next(wait) {
		served, failure := s.runOnce()
		for range maxMoves {
			if served > 0 || !errors.Is(failure, errPortTaken) || s.open.Err() != nil {
				break
			}
			s.plan.Logger.Info("another program took the function's port, so it starts again on another")
			s.turn.Lock()
			served, failure = s.runOnce()
		}
		if s.open.Err() != nil {
			return
		}
		if served >= steady {
			wait = restarts.Min
		}
		s.plan.Logger.Warn("function is down", zap.Error(failure), zap.Duration("restart_in", wait))
		s.plan.Log.Note(failure.Cause.Error())
		s.onChange(State{Err: failure})
		if !backoff.Sleep(s.open, wait) {
			return
		}
		s.turn.Lock()
	}
}

// runOnce returns when the server is gone, with how long it served and why it ended.
// It begins with the turn held, and gives it up.
func (s *Service) runOnce() (served time.Duration, _ *Failure) {
	run, err := s.adopt()
	if s.turn.Unlock(); run == nil && err == nil {
		run, err = s.launch()
	}
	if run == nil {
		return 0, &Failure{Cause: err}
	}
	ready := false
	if err == nil {
		ready, err = s.awaitReady(run)
	}
	if ready {
		readyAt := time.Now()
		s.onChange(State{Ready: true, Port: run.Port()})
		select {
		case <-run.Ended():
		case <-s.open.Done():
		}
		served = max(time.Since(readyAt), 1)
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	s.setRun(nil)
	failure := run.Close(err)
	if !ready && err == nil {
		failure.Cause = fmt.Errorf("%w before it was ready on $PORT", failure.Cause)
		if failure.advice != "" {
			failure.Cause = fmt.Errorf("%w; %s", failure.Cause, failure.advice)
		}
	}
	return served, failure
}

// adopt may return a run with an error, and it must then be closed. It needs the turn.
func (s *Service) adopt() (run Run, _ error) {
	if s.plan.Adopt == nil {
		return nil, nil
	}
	if run, s.blind = s.plan.Adopt(); run == nil {
		return nil, s.blind
	}
	s.setRun(run)
	return run, run.SetFrozen(s.resumed != nil)
}

// launch waits out any pause first.
func (s *Service) launch() (Run, error) {
	if s.sitOutPause(nil); s.plan.Prepare != nil {
		if err := s.plan.Prepare(s.open); err != nil {
			return nil, err
		}
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	for s.resumed != nil && s.open.Err() == nil {
		s.turn.Unlock()
		s.sitOutPause(nil)
		s.turn.Lock()
	}
	if s.open.Err() != nil {
		return nil, ErrStopped
	}
	run, err := s.plan.Launch()
	s.setRun(run)
	return run, err
}

func (s *Service) setRun(run Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run = run
}

// awaitReady returns false and no error if the server ended, or Stop was called.
func (s *Service) awaitReady(run Run) (bool, error) {
	timeout := cmp.Or(s.plan.StartTimeout, defaultStartTimeout) + run.Allowance()
	var spent time.Duration
	var last error
	s.sitOutPause(run.Ended())
	for {
		began := time.Now()
		ctx, cancel := context.WithTimeout(s.open, min(probeTimeout, timeout-spent))
		err := run.Probe(ctx)
		cutShort := ctx.Err() != nil
		if cancel(); err == nil {
			return true, nil
		}
		if last == nil || !cutShort {
			last = err
		}
		// Polling at a fiftieth of the time so far adds at most that to a start.
		select {
		case <-run.Ended():
			return false, nil
		case <-s.open.Done():
			return false, nil
		case <-time.After(min(max(spent/50, minPoll), maxPoll)):
		}
		if !s.sitOutPause(run.Ended()) {
			spent += time.Since(began)
		}
		if spent >= timeout {
			return false, fmt.Errorf("it was not ready on $PORT within %v: %w", timeout, last)
		}
	}
}
