package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
	// steady is how long a process must have served for the backoff to start over.
	steady = 10 * time.Second

	minPoll = 2 * time.Millisecond
	maxPoll = 250 * time.Millisecond
	// probeTimeout keeps one hung readiness check from using up the start timeout.
	probeTimeout = 5 * time.Second
)

// State is a Service's condition after a change.
type State struct {
	// Ready says that the process serves HTTP at Address (host:port), which
	// differs from one start to the next.
	Ready   bool
	Address string
	// Err says why it is not ready, with its last lines of stderr.
	Err error
}

// Service keeps one process serving HTTP on $PORT.
type Service struct {
	program  *program
	onChange func(State)
	cancel   context.CancelFunc
	done     chan struct{}
}

// Supervise starts the command in the background and restarts it, with backoff,
// until Stop. onChange hears of each readiness and each failure, one call at a
// time and possibly before Supervise returns; it must not call Stop.
func Supervise(spec Spec, onChange func(State)) (*Service, error) {
	p, err := newProgram(spec)
	if err != nil {
		return nil, err
	}
	if err := reaper.acquire(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Service{program: p, onChange: onChange, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		defer reaper.release()
		s.supervise(ctx)
	}()
	return s, nil
}

// Stop ends the process, with SIGTERM and then SIGKILL to its group, and waits.
// It is not reported to onChange.
func (s *Service) Stop() {
	s.cancel()
	<-s.done
}

// Logs returns the latest lines of output, oldest first.
func (s *Service) Logs() []Line { return s.program.output.lines.snapshot() }

func (s *Service) supervise(ctx context.Context) {
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		served, err := s.runOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if served >= steady {
			backoff = minBackoff
		}
		s.program.Logger.Warn("function is down", zap.Error(err), zap.Duration("restart_in", backoff))
		s.onChange(State{Err: err})
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff):
		}
	}
}

// runOnce returns when the process is gone, with how long it served and why it ended.
func (s *Service) runOnce(ctx context.Context) (time.Duration, error) {
	p := s.program
	address, err := freeAddress()
	if err != nil {
		return 0, err
	}
	_, port, _ := net.SplitHostPort(address)
	c, err := p.start([]string{"PORT=" + port}, false)
	if err != nil {
		return 0, err
	}
	if err := s.awaitReady(ctx, c, address); err != nil {
		c.stop(p.StopTimeout)
		// A script that its user cannot read starts, and only then fails.
		if file, missing := p.locate(); missing == nil {
			if barred := p.account.checkAccess(p.Dir, file); barred != nil {
				err = barred
			}
		}
		return 0, c.withStderr(err)
	}
	readyAt := time.Now()
	s.onChange(State{Ready: true, Address: address})
	select {
	case <-c.exited:
	case <-ctx.Done():
		c.stop(p.StopTimeout)
	}
	return time.Since(readyAt), c.withStderr(fmt.Errorf("the process ended (%s)", c.exitStatus()))
}

// freeAddress finds a loopback port. If another program takes it first, the
// process fails to bind and is restarted on another.
func freeAddress() (string, error) {
	var errs []error
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			return listener.Addr().String(), listener.Close()
		}
		errs = append(errs, err)
	}
	return "", fmt.Errorf("finding a free loopback port: %w", errors.Join(errs...))
}

func (s *Service) awaitReady(ctx context.Context, c *child, address string) error {
	timeout := s.program.StartTimeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	var last error
	for {
		err := s.probe(ctx, address)
		if err == nil {
			return nil
		}
		if last == nil || time.Since(began) < timeout {
			last = err
		}
		// Polling at a tenth of the time so far adds at most a tenth to a start.
		select {
		case <-c.exited:
			return fmt.Errorf("the process ended (%s) before it was ready on $PORT", c.exitStatus())
		case <-ctx.Done():
			return fmt.Errorf("the process was not ready on $PORT within %v: %w", timeout, last)
		case <-time.After(min(max(time.Since(began)/10, minPoll), maxPoll)):
		}
	}
}

func (s *Service) probe(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	path := s.program.ReadyPath
	if path == "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("GET %s answered %d", path, resp.StatusCode)
	}
	return nil
}
