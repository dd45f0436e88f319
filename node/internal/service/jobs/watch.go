package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// watchRetry is the wait before asking a node that did not answer.
const watchRetry = 100 * time.Millisecond

var (
	errNodeLeft   = errors.New("it has left the cluster")
	errNodeSilent = errors.New("it has not answered within job_lease")
)

// watch follows one node's room for as long as this node has jobs. Asking also
// keeps this node's tasks alive there. Guarded by Service.mu.
type watch struct {
	id, name string
	// room is nil while the node does not answer. It is replaced, never changed.
	room *jobv1.RoomResponse
	// heard is when the room came.
	heard time.Time
	// rested is when the node may be given tasks again, after it refused one.
	rested time.Time
	// interrupt breaks off the open question, and stop ends the watch.
	interrupt, stop context.CancelFunc
}

// functions lists those of the active jobs. Locked.
func (s *Service) functions() (names []string) {
	for _, j := range s.active {
		names = append(names, j.Function)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// askAgain follows a change to the functions. Locked.
func (s *Service) askAgain() {
	for _, w := range s.watches {
		w.interrupt()
	}
}

// follow watches exactly these nodes, and gives up the tasks on any that has
// gone or fallen silent. Locked.
func (s *Service) follow(members []discovery.Member) {
	wanted := map[string]bool{}
	for _, m := range members {
		if wanted[m.ID] = true; s.watches[m.ID] == nil {
			ctx, stop := context.WithCancel(s.alive)
			w := &watch{id: m.ID, name: m.Name, heard: time.Now(), interrupt: func() {}, stop: stop}
			s.watches[m.ID] = w
			s.spawn(func() { s.watch(ctx, w) })
		}
	}
	for id, w := range s.watches {
		if !wanted[id] {
			w.stop()
			delete(s.watches, id)
			s.abandon(id, errNodeLeft)
		} else if time.Since(w.heard) > s.Config.JobLease {
			s.abandon(id, errNodeSilent)
		}
	}
}

// abandon ends the runs on a node, which are then tried again. Locked.
func (s *Service) abandon(node string, cause error) {
	for _, j := range s.active {
		for _, r := range j.runs {
			if r.node == node {
				r.cancel(cause)
			}
		}
	}
}

func (s *Service) watch(ctx context.Context, w *watch) {
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, roomWait+askTimeout)
		s.mu.Lock()
		request := &jobv1.RoomRequest{Coordinator: s.NodeID, Functions: s.functions(), Seen: w.room.GetDigest()}
		w.interrupt = cancel
		s.mu.Unlock()

		var room *jobv1.RoomResponse
		if conn := s.Peers.Conn(w.id); conn != nil {
			room, _ = jobv1.NewWorkerServiceClient(conn).Room(asking, request) // Any failure means no room.
		}
		interrupted := errors.Is(asking.Err(), context.Canceled)
		if cancel(); room == nil && interrupted {
			continue
		}
		s.mu.Lock()
		if room.GetDigest() != w.room.GetDigest() {
			s.stirred = time.Now()
			s.nudge()
		}
		if w.room = room; room != nil {
			w.heard = time.Now()
		}
		s.mu.Unlock()
		if room == nil {
			backoff.Sleep(ctx, watchRetry)
		}
	}
}
