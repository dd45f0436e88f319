package admin

import (
	"net/http"
	"net/http/pprof"
)

// AddProfiles serves Go's profiles under /system/debug/pprof/. The command line is
// left out, since it may hold a token.
func (a *API) AddProfiles() {
	const root = "/debug/pprof/"
	for name, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace, "symbol": pprof.Symbol} {
		a.mux.Handle("/system"+root+name, http.StripPrefix("/system", handler))
	}
}
