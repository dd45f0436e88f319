package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const (
	chunkSize = 128 << 10
	// maxLosses ends a task that seems to take its nodes down with it.
	maxLosses = 10
	// A node that refused a task is left alone for restTime, and one where a task
	// failed is passed over for shunTime if the job has others.
	restTime, shunTime = 100 * time.Millisecond, 5 * time.Second
)

// rerunBackoff is the wait before a failed task runs again.
var rerunBackoff = backoff.Policy{Min: 200 * time.Millisecond, Max: 30 * time.Second}

// The ways in which a run ends, as the metric names them.
const (
	runDone    = "done"
	runFailed  = "failed"
	runOOM     = "oom"
	runLost    = "lost"
	runRefused = "refused"
	runStopped = "stopped"
)

// result is how a run ended. Only one that is done has an output.
type result struct {
	kind   string
	cause  string
	stderr []string
	ran    time.Duration
	output *draft
}

// launch takes a job's next task to a node. Locked.
func (s *Service) launch(g grant) {
	j, queue := g.job, &g.job.ready
	if g.memory == j.Memory && len(j.fullSize) > 0 {
		queue = &j.fullSize
	}
	// The job may have been cancelled while the plan was made.
	if len(*queue) == 0 || s.draining || j.ledger.moving || j.open.Err() != nil {
		return
	}
	index := (*queue)[0]
	expected := time.Duration(float64(j.ledger.history.pace(j.terms).of(j.Inputs[index].Size)) * g.slowdown)
	ctx, cancel := context.WithCancelCause(j.open)
	r := &run{node: g.node.id, nodeName: g.node.name, memory: g.memory, expected: expected, started: time.Now(), cancel: cancel}
	if !s.spawn(func() { s.attempt(ctx, j, index, r) }) {
		cancel(nil)
		return
	}
	*queue, j.runs[index], j.attempts = (*queue)[1:], r, j.attempts+1
}

// attempt runs a task once, stores what came of it, and queues it again if need be.
func (s *Service) attempt(ctx context.Context, j *job, index int, r *run) {
	output := j.ledger.draft()
	res := s.stream(ctx, j, index, r, output)
	if r.cancel(nil); res.kind != runDone && j.open.Err() != nil {
		res.kind = runStopped
	}
	// The grant is free for the next task while this one's output is stored.
	s.mu.Lock()
	if delete(j.runs, index); res.kind != runRefused {
		j.served, s.stirred = time.Now(), time.Now()
	}
	if w := s.watches[r.node]; w != nil && (res.kind == runRefused || res.kind == runLost) {
		w.rested = time.Now().Add(restTime)
		time.AfterFunc(restTime, s.nudge)
	}
	s.nudge()
	s.mu.Unlock()

	p, counts := j.tasks[index], res.kind != runRefused && res.kind != runStopped // Only this goroutine changes it.
	if counts {
		p, res = s.record(j, index, r, res)
	}
	output.Close()
	s.meters.runs.WithLabelValues(res.kind).Inc()
	s.mu.Lock()
	j.tasks[index] = p
	s.mu.Unlock()
	if p.Outcome == "" && res.kind == runFailed {
		backoff.Sleep(j.open, rerunBackoff.Delay(p.Failures))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	j.attempts--
	switch j.count(p); {
	case p.Outcome != "":
		s.finishIfComplete(j)
	case j.closing:
	case res.kind == runRefused && !p.FullSize:
		j.ready = append([]int{index}, j.ready...)
	default:
		j.enqueue(index)
	}
	s.nudge()
}

// record stores a run, and returns the task's progress after it. A success that
// cannot be stored becomes a failure.
func (s *Service) record(j *job, index int, r *run, res result) (progress, result) {
	if res.kind == runDone {
		p := s.after(j, index, r, res)
		s.mu.Lock()
		learned := j.ledger.history.add(j.terms, pastRun{j.Inputs[index].Size, j.Memory, r.memory, res.ran, time.Now().Unix()})
		s.mu.Unlock()
		err := res.output.keep(outputKey(j.ID, index), append(learned.changes(), set(taskKey(j.ID, index), p))...)
		if err == nil {
			return p, res
		}
		res = result{kind: runFailed, cause: "cannot store its output: " + err.Error()}
	}
	if j.ledger.alive.Err() != nil {
		return j.tasks[index], result{kind: runStopped}
	}
	p := s.after(j, index, r, res)
	log := s.Log.With(zap.String("job", j.ID), zap.Int("task", index), zap.String("node", r.nodeName))
	log.Warn("a task did not finish", zap.String("cause", res.cause), zap.Bool("again", p.Outcome == ""))
	if err := j.ledger.write(set(taskKey(j.ID, index), p)); j.ledger.alive.Err() != nil {
		return j.tasks[index], result{kind: runStopped}
	} else if err != nil {
		log.Warn("cannot store a task's failure", zap.Error(err))
	}
	return p, res
}

// after applies the rules for retries to a run that has ended.
func (s *Service) after(j *job, index int, r *run, res result) progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := j.tasks[index]
	p.Runs, p.Node, p.Memory, p.Waited, p.Ran, p.Error = p.Runs+1, r.nodeName, r.memory, r.started.Sub(j.Submitted), res.ran, res.cause
	if len(p.Stderr) > 0 {
		p.Stderr, j.stderrs = nil, j.stderrs-1
	}
	if res.kind != runDone && len(res.stderr) > 0 && j.stderrs < maxStderrs {
		p.Stderr, j.stderrs = res.stderr, j.stderrs+1
	}
	switch reduced := r.memory < j.Memory; {
	case res.kind == runDone:
		if p.Outcome, p.OutputSize = adminapi.JobDone, res.output.size; reduced {
			s.meters.reduced.Inc()
		}
	case res.kind == runLost:
		p.Losses++
	case reduced:
		// A program may also notice for itself that it is short of memory, and exit.
		p.FullSize, j.raisedFloor = true, min(max(j.raisedFloor, 2*r.memory), j.Memory)
	default:
		p.Failures, p.FullSize, j.failedAt[r.node] = p.Failures+1, true, time.Now()
	}
	if p.Outcome == "" && (p.Failures > j.ledger.rules.Retries || p.Losses >= maxLosses) {
		p.Outcome = adminapi.JobFailed
	}
	return p
}

// stream sends the input to the worker, and takes the output.
func (s *Service) stream(ctx context.Context, j *job, index int, r *run, output *draft) (res result) {
	in := j.Inputs[index]
	conn := s.Peers.Conn(r.node)
	if conn == nil {
		return result{kind: runRefused}
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	defer r.cancel(nil)
	stream, err := jobv1.NewWorkerServiceClient(conn).Run(ctx)
	if err == nil {
		err = stream.Send(&jobv1.RunRequest{Start: &jobv1.Start{
			Coordinator: s.NodeID, Job: j.ID, Index: int32(index), Name: in.Name, InputBytes: in.Size, Function: j.Function, Tenant: j.Tenant,
			MemoryBytes: r.memory, Millicores: j.Millicores, ExpectedNs: int64(r.expected), TimeoutNs: int64(j.Timeout),
		}})
	}
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		return result{kind: runRefused}
	}
	sender.Go(func() {
		// A failure to send shows in what is received.
		var unsent error
		err := j.ledger.lease.ReadPart(inputsKey(j.ID), in.Offset, in.Size, chunks(func(data []byte) error {
			unsent = stream.Send(&jobv1.RunRequest{Input: data})
			return unsent
		}))
		if err == nil {
			_ = stream.CloseSend()
		} else if unsent == nil {
			r.cancel(fmt.Errorf("%w: %w", errInput, err))
		}
	})
	if res = receive(ctx, stream, output); res.kind == runLost {
		res.cause = fmt.Sprintf("lost with node %s: %s", r.nodeName, res.cause)
	}
	return res
}

var errInput = errors.New("cannot read its input")

func receive(ctx context.Context, stream jobv1.WorkerService_RunClient, output *draft) result {
	for {
		message, err := stream.Recv()
		if cause := context.Cause(ctx); errors.Is(cause, errInput) {
			return result{kind: runFailed, cause: cause.Error()}
		} else if err != nil {
			return result{kind: runLost, cause: status.Convert(cmp.Or(cause, err)).Message()}
		}
		if _, err := output.Write(message.GetOutput()); err != nil {
			return result{kind: runFailed, cause: "cannot store its output: " + err.Error()}
		}
		if end := message.GetEnd(); end != nil {
			res := result{kind: runFailed, cause: end.GetFailure(), stderr: end.GetStderr(), ran: time.Duration(end.GetRanNs())}
			if end.GetOom() {
				res.kind = runOOM
			} else if res.cause == "" {
				res.kind, res.output = runDone, output
			}
			return res
		}
	}
}
