package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/control/release"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/state"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// A migration is driven by its source:
//
//  1. The target starts a successor, which takes no calls. The source serves on.
//  2. The source takes no more calls, and lets those that it has end. Entry nodes
//     hold the new ones.
//  3. Its snapshot is committed, and goes to the successor, which claims the state and serves.
//  4. The source stops. After any failure it is the successor that does.
//
// The way back to an earlier revision must not depend on the bad one's calls. Those that
// outlast step 2 are broken, and a source that fails most takes none during step 1.
const (
	// quietTimeout bounds step 2, and handoverTimeout step 3.
	quietTimeout, handoverTimeout = 10 * time.Second, time.Minute
	// failingQuiet bounds step 2 for a source that fails.
	failingQuiet = 500 * time.Millisecond
	// A successor that has had no state for this long is removed: its source is gone.
	orphanTimeout = 2*quietTimeout + handoverTimeout + 10*time.Second
	abortTimeout  = 10 * time.Second
	chunkSize     = 256 << 10
)

// Migrate implements HostService.
func (h *Host) Migrate(ctx context.Context, r *hostv1.MigrateRequest) (*hostv1.MigrateResponse, error) {
	conn, successor := h.Cluster.Conn(r.GetToNodeId()), r.GetSuccessor()
	if conn == nil || successor == nil {
		return nil, status.Error(codes.FailedPrecondition, "the source does not know the target")
	}
	target := hostv1.NewHostServiceClient(conn)
	i, err := h.beginMigration(r.GetId(), successor)
	if err != nil {
		return nil, err
	}
	successor.AgeNs, successor.AwaitState = int64(time.Since(i.born)), true
	var result hostv1.MigrateResponse
	if _, err = target.Run(ctx, successor); err != nil {
		err = fmt.Errorf("the new instance did not start: %s", status.Convert(err).Message())
	} else {
		// A state is not trusted to a newer revision that listens and then dies.
		if successor.GetRevision() != i.revision && !i.returnsTo(successor) {
			backoff.Sleep(h.alive, release.SteadyFor)
		}
		// From here on, the caller's leaving must not cut a step short.
		err = h.handOver(i, target, successor, &result)
	}
	if err != nil && h.abort(target, successor.GetId()) {
		err = nil // Only the answer was lost.
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if i.migrating, i.withheld = false, false; err != nil {
		h.changed(i)
		return nil, status.Errorf(codes.Aborted, "%v; the instance goes on where it was", err)
	}
	h.remove(i)
	return &result, nil
}

func (i *replica) returnsTo(successor *hostv1.RunRequest) bool {
	return successor.GetRevision() != i.revision && successor.GetAppRevision() < i.AppRevision
}

// fails reports whether half of its calls or more have failed, been given up or are stuck. Locked.
func (i *replica) fails() bool {
	n, ages := i.calls.Counts()
	bad := n.Failed + n.Abandoned
	if slices.ContainsFunc(ages, func(age time.Duration) bool { return age >= release.SteadyFor }) {
		bad++
	}
	return bad > 0 && bad >= n.Calls-n.Failed
}

func (h *Host) beginMigration(id string, successor *hostv1.RunRequest) (*replica, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, err := h.find(id)
	if err != nil {
		return nil, err
	}
	if i.migrating || !i.serving() {
		return nil, status.Errorf(codes.FailedPrecondition, "the instance is %s, not ready", i.state())
	}
	if i.migrating = true; i.returnsTo(successor) && i.fails() {
		i.withheld = true
		h.changed(i)
	}
	return i, nil
}

func (h *Host) handOver(i *replica, target hostv1.HostServiceClient, successor *hostv1.RunRequest, result *hostv1.MigrateResponse) error {
	start := time.Now()
	h.mu.Lock()
	wait := quietTimeout
	if i.withheld {
		wait, i.withheld = failingQuiet, false
	}
	serving, endpoints, server, holder := i.serving(), i.endpoints(), i.main.server, i.main.state.holder
	i.withheld = true
	h.changed(i)
	h.mu.Unlock()
	if !serving {
		return errors.New("the instance failed meanwhile")
	}
	ended := func() bool {
		quiet, cancel := context.WithTimeout(h.alive, wait)
		defer cancel()
		return dispatch.Drain(quiet, endpoints, false) == nil
	}
	quiet := ended()
	if !quiet && i.returnsTo(successor) {
		server.Pool.Interrupt()
		wait = quietTimeout
		quiet = ended()
	}
	if !quiet {
		return fmt.Errorf("its calls did not end within %s", quietTimeout)
	}

	ctx, cancel := context.WithTimeout(h.alive, handoverTimeout)
	defer cancel()
	pass := func(first *hostv1.RestoreRequest, snapshot []byte) error {
		err := sendState(ctx, target, first, snapshot)
		if result.StateBytes, result.PauseNs = int64(len(snapshot)), int64(time.Since(start)); err != nil {
			return fmt.Errorf("the restore failed: %s", status.Convert(err).Message())
		}
		return nil
	}
	// A function that has only now become stateful has nothing to hand over.
	if holder == nil {
		return pass(&hostv1.RestoreRequest{Id: successor.GetId(), Size: noState}, nil)
	}
	return holder.Yield(ctx, func(snapshot []byte, from state.Position) error {
		return pass(&hostv1.RestoreRequest{Id: successor.GetId(), Size: int64(len(snapshot)), Claim: from.Claim, Version: from.Version}, snapshot)
	})
}

// noState, as a size, tells the target to skip the restore.
const noState = -1

func sendState(ctx context.Context, target hostv1.HostServiceClient, first *hostv1.RestoreRequest, snapshot []byte) error {
	stream, err := target.Restore(ctx)
	if err != nil {
		return err
	}
	// A failed Send says only that the stream has ended. CloseAndRecv says why.
	open := stream.Send(first) == nil
	for chunk := range slices.Chunk(snapshot, chunkSize) {
		open = open && stream.Send(&hostv1.RestoreRequest{Chunk: chunk}) == nil
	}
	_, err = stream.CloseAndRecv()
	return err
}

// abort reports whether the successor serves after all. If the target cannot be
// asked, the source goes on, and the owner later removes one of the two.
func (h *Host) abort(target hostv1.HostServiceClient, id string) bool {
	ctx, cancel := context.WithTimeout(h.alive, abortTimeout)
	defer cancel()
	answer, err := target.Abort(ctx, &hostv1.AbortRequest{Id: id}, grpc.WaitForReady(true))
	return err == nil && answer.GetRestored()
}

// awaitReady returns once a successor can take its state. Otherwise it removes it.
func (h *Host) awaitReady(ctx context.Context, i *replica) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := i.main; r != nil {
		h.await(ctx, r, func() bool { return r.endpoint != nil || r.trouble != nil })
		if r.endpoint != nil && !i.stopping && ctx.Err() == nil {
			time.AfterFunc(orphanTimeout, func() { h.removeUnrestored(i.id) })
			return nil
		}
	}
	if h.remove(i); i.failure != nil {
		return status.Error(codes.Aborted, validText(i.failure.Error()))
	}
	return status.Error(codes.Aborted, "it was stopped first")
}

// removeUnrestored reports whether it was too late for that.
func (h *Host) removeUnrestored(id string) (restored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := h.instances[id]
	if i != nil && i.awaitsState {
		h.remove(i)
	}
	return i != nil && !i.awaitsState
}

// Abort implements HostService.
func (h *Host) Abort(_ context.Context, r *hostv1.AbortRequest) (*hostv1.AbortResponse, error) {
	return &hostv1.AbortResponse{Restored: h.removeUnrestored(r.GetId())}, nil
}

// Restore implements HostService.
func (h *Host) Restore(stream grpc.ClientStreamingServer[hostv1.RestoreRequest, hostv1.RestoreResponse]) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	size := first.GetSize()
	if size > h.Config.MaxSnapshot {
		return status.Errorf(codes.ResourceExhausted, "the state is over the target's max_snapshot of %d bytes", h.Config.MaxSnapshot)
	}
	snapshot := make([]byte, 0, max(size, 0))
	for int64(len(snapshot)) < size {
		next, err := stream.Recv()
		if err != nil {
			return status.Errorf(codes.Aborted, "the state was cut short: %v", err)
		}
		snapshot = append(snapshot, next.GetChunk()...)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	i, err := h.find(first.GetId())
	if err == nil && i.awaitsState && i.failure != nil {
		return status.Error(codes.Aborted, "the new instance did not stay up: "+validText(i.failure.Error()))
	}
	if err != nil || !i.awaitsState || i.restoring || i.main.state.holder == nil {
		return status.Error(codes.FailedPrecondition, "the new instance no longer waits for a state")
	}
	holder := i.main.state.holder
	i.restoring = true
	h.unlocked(func() {
		if size == noState {
			err = holder.Load(false)
		} else {
			err = holder.TakeOver(stream.Context(), snapshot, state.Position{Claim: first.GetClaim(), Version: first.GetVersion()})
		}
	})
	if err == nil && (i.stopping || i.main.state.holder != holder) {
		err = errors.New("the new instance stopped meanwhile")
	}
	if err != nil {
		h.remove(i)
		return status.Error(codes.Aborted, validText(err.Error()))
	}
	i.awaitsState, i.main.state.epoch = false, holder.Epoch()
	h.changed(i)
	return stream.SendAndClose(&hostv1.RestoreResponse{})
}
