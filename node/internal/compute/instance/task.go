package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// deathWait is how long the news of a server's death may trail its broken reply.
	deathWait = 3 * time.Second
	// maxComplaint is how much of an error reply explains a failure.
	maxComplaint = 1 << 10
)

// Task is one input for an instance that lives for it alone.
type Task struct {
	// Cores is its CPU quota, where the machine can enforce one.
	Cores float64
	// Scratch is its folder on disk, as it sees it.
	Scratch string
	// Input has Size bytes. A read of it may outlast the task.
	Input  io.Reader
	Size   int64
	Output io.Writer
	// Timeout starts once the instance is ready.
	Timeout time.Duration
	// Header gives the task its headers at that moment.
	Header func() http.Header
}

// Outcome is how a task went.
type Outcome struct {
	// Err is nil for success, and never holds Stderr.
	Err error
	// OOM says that one of its processes was killed for lack of memory.
	OOM    bool
	Stderr []string
	// Ran leaves out starting and stopping the instance.
	Ran time.Duration
}

// taskRunner is a Workload that takes a task other than as a POST.
type taskRunner interface {
	Once(ctx context.Context, header http.Header, in io.Reader, out io.Writer) (stderr []string, err error)
}

// RunTask gives the input to the instance, whose states are on the channel, the first
// of them already. In exec mode the input is stdin and the output stdout. A server
// gets one POST.
func (i *Instance) RunTask(ctx context.Context, t Task, states <-chan State) (o Outcome) {
	ready := <-states
	if ready.Failure != nil {
		return outcomeOf(ready.Failure)
	}
	if _, err := i.SetQuota(ctx, Quota{Cores: t.Cores}); err != nil && !errors.Is(err, ErrNoQuotas) {
		return Outcome{Err: fmt.Errorf("setting its CPU quota: %w", err)}
	}

	limited, cancel := context.WithTimeoutCause(ctx, t.Timeout, fmt.Errorf("it was cut off at its timeout of %v", t.Timeout))
	defer cancel()
	began := time.Now()
	if runner, ok := i.workload.(taskRunner); ok {
		stderr, err := runner.Once(limited, t.Header(), t.Input, t.Output)
		o = outcomeOf(err)
		o.Stderr = stderr
	} else {
		o = outcomeOf(post(limited, ready, t, states))
	}
	o.Ran = time.Since(began)
	// A pipeline or a server may survive the loss of a process, with half its work.
	if usage, err := i.Usage(ctx); err == nil && usage.OOMKills > 0 && !o.OOM {
		f := &Failure{Cause: cmp.Or(o.Err, errors.New("one of its processes was killed"))}
		f.BlameMemory(i.spec.Memory)
		o.Err, o.OOM = f.Cause, true
	}
	return o
}

func outcomeOf(err error) Outcome {
	if f, ok := errors.AsType[*Failure](err); ok {
		return Outcome{Err: f.Cause, OOM: f.OOM, Stderr: f.Stderr}
	}
	return Outcome{Err: err}
}

// post makes the one call of a task's server. states tells of the server's death.
func post(ctx context.Context, server State, t Task, states <-chan State) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/", nil)
	if err != nil {
		return err
	}
	if t.Size > 0 {
		request.Body, request.ContentLength = io.NopCloser(t.Input), t.Size
	}
	request.Header = t.Header()
	request.Header.Set("Content-Type", "application/octet-stream")
	reply, err := server.RoundTrip(request)
	if err == nil {
		defer reply.Body.Close()
		if reply.StatusCode/100 != 2 {
			text, _ := io.ReadAll(io.LimitReader(reply.Body, maxComplaint)) // The status is reason enough.
			return fmt.Errorf("it answered %d: %q", reply.StatusCode, strings.TrimSpace(string(text)))
		}
		if _, err = io.Copy(t.Output, reply.Body); err == nil {
			return nil
		}
	}
	select {
	case s := <-states:
		if s.Failure != nil {
			return s.Failure
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(deathWait):
	}
	return fmt.Errorf("its reply broke off: %w", err)
}
