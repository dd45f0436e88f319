package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/callcontext"
)

const (
	// roomWait is how long a question about an unchanged room is held. roomCheck is
	// how often it looks meanwhile for changes that are not a task's, such as a deploy.
	roomWait, roomCheck = time.Second, 100 * time.Millisecond
	// upkeep is the time between charges to tenants, and between checks of leases.
	upkeep = time.Second
	// jobsMemory is how long after its last job a function counts as used for jobs.
	jobsMemory = 24 * time.Hour
	// maxComplaint bounds a task's failure and each line of its stderr.
	maxComplaint = 1 << 10
)

var (
	errLeaving  = errors.New("the node is shutting down")
	errOrphaned = errors.New("the node that took the job has not been heard from within job_lease")
)

// worker runs tasks on this node, for any coordinator.
type worker struct {
	jobv1.UnimplementedWorkerServiceServer
	Options
	host    *host.Host
	scratch *scratch
	// waiting returns the queue of this node as a coordinator.
	waiting func() []*jobv1.WaitingJob

	alive      context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup

	mu      sync.Mutex
	tasks   []*task // oldest first
	serial  int
	leaving bool
	// changed is closed, and replaced, when a task starts or ends.
	changed chan struct{}
	// heard holds when each coordinator last spoke, and asked when each function
	// was last asked about.
	heard, asked map[string]time.Time
}

// task holds some of this node.
type task struct {
	*jobv1.Start
	id               string // in the ledger and the runtime
	started, charged time.Time
	cancel           context.CancelCauseFunc
}

func (t *task) cores() float64 { return float64(t.GetMillicores()) / 1000 }

func newWorker(o Options, waiting func() []*jobv1.WaitingJob) *worker {
	w := &worker{
		Options: o, host: o.Host, scratch: newScratch(o.Config), waiting: waiting,
		changed: make(chan struct{}), heard: map[string]time.Time{}, asked: map[string]time.Time{},
	}
	w.alive, w.end = context.WithCancelCause(context.Background())
	w.background.Go(func() {
		for backoff.Sleep(w.alive, upkeep) {
			w.keepUp()
		}
	})
	return w
}

func (w *worker) leave() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leaving = true
	w.announce()
}

// close stops every task and waits for it. It may be called again.
func (w *worker) close() {
	w.leave()
	w.end(errLeaving)
	w.background.Wait()
	w.scratch.close()
}

// announce wakes those who wait for the room to change. Locked.
func (w *worker) announce() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// load returns the number of tasks here, and the memory that they hold.
func (w *worker) load() (tasks int, memory int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	memory, _ = w.granted()
	return len(w.tasks), memory
}

// granted adds up the grants. Locked.
func (w *worker) granted() (memory int64, millicores int32) {
	for _, t := range w.tasks {
		memory, millicores = memory+t.GetMemoryBytes(), millicores+t.GetMillicores()
	}
	return memory, millicores
}

func (w *worker) millicores() int32 { return int32(w.Config.TaskCores() * 1000) }

func (w *worker) keepUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.heard, func(_ string, at time.Time) bool { return time.Since(at) > w.Config.JobLease })
	maps.DeleteFunc(w.asked, func(_ string, at time.Time) bool { return time.Since(at) > jobsMemory })
	for _, t := range w.tasks {
		if w.charge(t); w.heard[t.GetCoordinator()].IsZero() {
			t.cancel(errOrphaned)
		}
	}
	w.lend()
}

// lend frees what the idle instances of jobs' functions have reserved. Locked.
func (w *worker) lend() {
	w.host.Lend(func(f manifest.Function) bool { return f.Elastic.On() || !w.asked[f.Name].IsZero() })
}

// charge bills the task's tenant for its grant since the last time. Locked.
func (w *worker) charge(t *task) {
	now := time.Now()
	w.Shares.Charge(t.GetTenant(), now.Sub(t.charged), t.cores(), float64(t.GetMemoryBytes())/mib)
	t.charged = now
}

// Room implements WorkerService.
func (w *worker) Room(ctx context.Context, r *jobv1.RoomRequest) (*jobv1.RoomResponse, error) {
	for began := time.Now(); ; {
		room, changed := w.describe(r)
		if room.GetDigest() != r.GetSeen() || time.Since(began) >= roomWait {
			return room, nil
		}
		select {
		case <-changed:
		case <-time.After(roomCheck):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-w.alive.Done():
			return nil, status.Error(codes.Unavailable, errLeaving.Error())
		}
	}
}

func (w *worker) describe(r *jobv1.RoomRequest) (room *jobv1.RoomResponse, changed <-chan struct{}) {
	room = &jobv1.RoomResponse{Millicores: w.millicores()}
	if r.GetCoordinator() != w.NodeID {
		room.Waiting = w.waiting()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.heard[r.GetCoordinator()] = now
	for _, name := range r.GetFunctions() {
		offer := &jobv1.Offer{Function: name}
		f, err := w.runnable(name)
		if err != nil {
			offer.Refusal = err.Error()
		}
		if f != nil {
			w.asked[name], offer.Known, offer.MemoryBytes, offer.TimeoutNs = now, true, f.Memory, int64(f.Timeout)
			offer.Elastic, _ = json.Marshal(f.Elastic) // It came from JSON.
		}
		room.Offers = append(room.Offers, offer)
	}
	w.lend()
	free, total := w.host.Memory()
	granted, _ := w.granted()
	// Whole MiB keep the digest still while instances' use drifts.
	room.MemoryBytes, room.MaxMemoryBytes = max(free+granted, 0)/mib*mib, total
	for _, t := range w.tasks {
		room.Tasks = append(room.Tasks, &jobv1.RunningTask{
			Job: t.GetJob(), MemoryBytes: t.GetMemoryBytes(), Millicores: t.GetMillicores(), ExpectedNs: t.GetExpectedNs(),
		})
	}
	hash := fnv.New64a()
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(room) // Sending would report it.
	hash.Write(strconv.AppendInt(encoded, int64(w.serial), 10))
	room.Digest = hash.Sum64() | 1
	for i, t := range w.tasks {
		room.Tasks[i].ElapsedNs = int64(now.Sub(t.started))
	}
	return room, w.changed
}

// runnable is Apps.Runnable with the worker's own reasons. Locked.
func (w *worker) runnable(name string) (*host.Runnable, error) {
	f, err := w.Apps.Runnable(name)
	if err == nil && w.leaving {
		err = errLeaving
	}
	return f, err
}

// admit sets the grant aside, or says why not.
func (w *worker) admit(start *jobv1.Start, cancel context.CancelCauseFunc) (*task, *host.Runnable, error) {
	if start.GetMemoryBytes() <= 0 || start.GetMillicores() <= 0 || start.GetTimeoutNs() <= 0 {
		return nil, nil, status.Error(codes.InvalidArgument, "a task needs memory, cores and a timeout")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f, err := w.runnable(start.GetFunction())
	if err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if _, used := w.granted(); start.GetMillicores() > w.millicores()-used {
		return nil, nil, status.Error(codes.ResourceExhausted, "the node's cores are taken")
	}
	now := time.Now()
	t := &task{Start: start, id: fmt.Sprintf("task-%s-%d-%d", start.GetJob(), start.GetIndex(), w.serial), started: now, charged: now, cancel: cancel}
	if err := w.host.Reserve(t.id, start.GetMemoryBytes()); err != nil {
		return nil, nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	w.tasks, w.serial, w.heard[start.GetCoordinator()] = append(w.tasks, t), w.serial+1, now
	w.announce()
	return t, f, nil
}

func (w *worker) release(t *task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.charge(t)
	w.host.Release(t.id)
	w.tasks = slices.DeleteFunc(w.tasks, func(other *task) bool { return other == t })
	w.announce()
}

// Run implements WorkerService.
func (w *worker) Run(stream jobv1.WorkerService_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(w.alive, func() { cancel(errLeaving) })()
	t, f, err := w.admit(first.GetStart(), cancel)
	if err != nil {
		return err
	}
	// Only returning breaks off a send to a coordinator that has hung, so the task
	// has a goroutine of its own.
	ended := make(chan *jobv1.End, 1)
	if !w.spawn(func() {
		end := w.run(ctx, t, f, stream)
		w.release(t)
		ended <- end
	}) {
		w.release(t)
		return status.Error(codes.Unavailable, errLeaving.Error())
	}
	select {
	case end := <-ended:
		if ctx.Err() == nil {
			return stream.Send(&jobv1.RunResponse{End: end})
		}
	case <-ctx.Done():
	}
	return status.Error(codes.Unavailable, context.Cause(ctx).Error())
}

func (w *worker) spawn(work func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.leaving {
		w.background.Go(work)
	}
	return !w.leaving
}

func (w *worker) run(ctx context.Context, t *task, f *host.Runnable, stream jobv1.WorkerService_RunServer) *jobv1.End {
	_ = stream.Send(&jobv1.RunResponse{}) // A broken stream ends ctx.
	dir := "/tmp"
	if !w.host.Traits(f).OwnFiles {
		var err error
		if dir, err = w.scratch.make(); err != nil {
			return &jobv1.End{Failure: clip("cannot make its scratch folder: " + err.Error())}
		}
		defer func() {
			if err := removeTree(dir); err != nil {
				w.Log.Warn("cannot remove a task's scratch folder", zap.Error(err))
			}
		}()
	}
	env := map[string]string{
		"DUNLIN_TASK_MEMORY": strconv.FormatInt(t.GetMemoryBytes(), 10), "DUNLIN_TASK_CORES": fmt.Sprint(t.cores()),
		"DUNLIN_TASK_JOB": t.GetJob(), "DUNLIN_TASK_INDEX": fmt.Sprint(t.GetIndex()), "DUNLIN_TASK_NAME": t.GetName(),
		"DUNLIN_TASK_SCRATCH": dir, "TMPDIR": dir,
	}
	timeout := time.Duration(t.GetTimeoutNs())
	o := w.host.RunTask(ctx, t.id, f, t.GetMemoryBytes(), env, instance.Task{
		Cores: t.cores(), Scratch: dir, Size: t.GetInputBytes(), Timeout: timeout,
		// It finds its context where a call has it, so that the same code can pass it on.
		Header: func() http.Header {
			return http.Header{callcontext.Header: {w.TaskContext(t.GetTenant(), timeout)}}
		},
		Input: &pieces{next: func() ([]byte, error) {
			message, err := stream.Recv()
			return message.GetInput(), err
		}},
		Output: chunks(func(data []byte) error { return stream.Send(&jobv1.RunResponse{Output: data}) }),
	})
	end := &jobv1.End{Oom: o.OOM, RanNs: int64(o.Ran)}
	if o.Err != nil {
		end.Failure = cmp.Or(clip(o.Err.Error()), "it failed")
		for _, line := range o.Stderr {
			end.Stderr = append(end.Stderr, clip(line))
		}
	}
	return end
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxComplaint)], "?") }
