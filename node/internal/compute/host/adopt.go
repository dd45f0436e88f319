package host

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
)

// survivor is a container that outlived the node, and the device that it has.
type survivor struct {
	runID, device string
	paused        bool
}

// note stays with a container, for the node to know it by after a restart.
type note struct {
	Version  int       `json:"version"`
	ID       string    `json:"id"`
	App      string    `json:"app"`
	Revision string    `json:"revision"`
	Born     time.Time `json:"born"`
	GPU      string    `json:"gpu,omitempty"`
	// AppRevision is in the container's environment, which must match for it to be adopted.
	AppRevision int32 `json:"app_revision,omitempty"`
}

const noteVersion = 1

// adoptTimeout bounds what a slow Docker can add to the node's start.
const adoptTimeout = 10 * time.Second

// Adopt takes over the containers that outlived the node's last run, and removes
// those that are no longer wanted. One that is paused stays so until its owner
// resumes it. request returns how to run a function at that revision, or nil if it
// is not wanted.
func (h *Host) Adopt(request func(app, function, revision string) *hostv1.RunRequest) {
	ctx, cancel := context.WithTimeout(h.alive, adoptTimeout)
	defer cancel()
	survivors, err := h.runtime.Survivors(ctx)
	for _, s := range survivors {
		var n note
		if json.Unmarshal([]byte(s.Note), &n) != nil || n.Version != noteVersion {
			continue
		}
		r := request(n.App, s.Name, n.Revision)
		if r == nil {
			continue
		}
		r.Id, r.AgeNs, r.AppRevision = n.ID, int64(time.Since(n.Born)), n.AppRevision
		if i, err := h.create(r, survivor{s.ID, n.GPU, s.Paused}); err == nil {
			h.Journal.Record(n.App, s.Name, "adopt", "instance %s outlived the node, and is taken over", n.ID)
			// The sweep spares only what has been launched.
			h.mu.Lock()
			main := i.main
			h.await(ctx, main, func() bool { return main.running != nil })
			h.mu.Unlock()
		}
	}
	if err = errors.Join(err, h.runtime.Sweep(ctx)); err != nil {
		h.Log.Warn("cannot clear up the containers of the last run", zap.Error(err))
	}
}
