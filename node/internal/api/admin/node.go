package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// backupStall is how long a client may take nothing of a backup. It holds up the next.
const backupStall = time.Minute

// AddClusterKeys adds the route that names each node's keys.
func (a *API) AddClusterKeys(survey func(context.Context) []adminapi.NodeKeys) {
	a.mux.Handle(adminapi.ClusterKeysPath, Methods{http.MethodGet: func(r *http.Request) (any, error) { return survey(r.Context()), nil }})
}

// AddBackup adds the route that sends a backup of this node.
func (a *API) AddBackup(write func(io.Writer) error) {
	a.mux.HandleFunc(adminapi.BackupPath, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			Methods{http.MethodGet: nil}.ServeHTTP(w, r)
			return
		}
		out := &download{w: w}
		switch err := write(out); {
		case err == nil:
		case out.begun:
			panic(http.ErrAbortHandler) // The client must not take a part for the whole.
		case errors.Is(err, datadir.ErrBusy):
			httperr.Write(w, http.StatusConflict, httperr.Conflict, err.Error())
		default:
			httperr.WriteError(w, err)
		}
	})
}

type download struct {
	w     http.ResponseWriter
	begun bool
}

func (d *download) Write(p []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", "application/gzip")
		d.w.Header().Set("Cache-Control", "no-store")
	}
	// Only a test's writer has no deadlines.
	control := http.NewResponseController(d.w)
	_ = control.SetWriteDeadline(time.Now().Add(backupStall))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // As above.
	return d.w.Write(p)
}

// AddCores serves what report says of the node's CPU.
func (a *API) AddCores(report func() adminapi.Cores) {
	a.mux.Handle(adminapi.CoresPath, Methods{http.MethodGet: func(*http.Request) (any, error) { return report(), nil }})
}

// AddProfiles serves Go's profiles under /system/debug/pprof/. The command line is
// left out, since it may hold a token.
func (a *API) AddProfiles() {
	const root = "/debug/pprof/"
	for name, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace, "symbol": pprof.Symbol} {
		a.mux.Handle("/system"+root+name, http.StripPrefix("/system", handler))
	}
}
