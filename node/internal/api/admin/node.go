package admin

import (
	"errors"
	"io"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/service/keyring"
)

// backupStall is how long a client may take nothing of a backup. It holds up the next.
const backupStall = time.Minute

// AddNode adds the routes of a node's own upkeep: its keys, cores, backup and profiles.
func (a *API) AddNode(nodes peers.Nodes, cores func() adminapi.Cores, backup func(io.Writer) error) {
	a.Handle(adminapi.ClusterKeysPath, Get(func(r *http.Request) any { return keyring.Survey(r.Context(), nodes) }))
	a.Handle(adminapi.CoresPath, Get(func(*http.Request) any { return cores() }))
	a.addProfiles()
	a.mux.HandleFunc(adminapi.BackupPath, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			Methods{http.MethodGet: nil}.ServeHTTP(w, r)
			return
		}
		out := &download{w: w}
		switch err := backup(out); {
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

// addProfiles serves Go's profiles under /system/debug/pprof/. The command line is
// left out, since it may hold a token.
func (a *API) addProfiles() {
	const root = "/debug/pprof/"
	for name, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace, "symbol": pprof.Symbol} {
		a.Handle("/system"+root+name, http.StripPrefix("/system", handler))
	}
}
