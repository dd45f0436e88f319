package openfaas

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// AsyncPrefix starts the path of a call that is answered before it runs.
const AsyncPrefix = "/async-function/"

const startHeader, servedByHeader = "X-Start-Time", "X-Served-By"

// Adapt prepares a call whose path starts with prefix: it resolves NAME.NAMESPACE
// in place, and adds a gateway's headers. A plain call to a function that knows
// nothing of OpenFaaS is spared them, and so allocates nothing here.
func (s *Service) Adapt(w http.ResponseWriter, r *http.Request, prefix string) {
	name, _, _ := strings.Cut(r.URL.Path[len(prefix):], "/")
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		rename(r, prefix+name, prefix+openfaas.Qualify(name[:dot], name[dot+1:]))
	} else if prefix != AsyncPrefix && !s.Config.OpenFaaSHeaders {
		if d, ok := s.apps.Deployment(name); !ok || !openfaas.Translated(d.Spec) {
			return
		}
	}
	start := []string{strconv.FormatInt(time.Now().UnixNano(), 10)}
	r.Header[startHeader] = start
	h := w.Header()
	h[startHeader], h[servedByHeader] = start, s.servedBy
}

// rename replaces the start of a call's path, and leaves the rest byte for byte.
// A name that was written with escapes stays, and so names no function.
func rename(r *http.Request, from, to string) {
	rest, ok := strings.CutPrefix(proxy.RawTarget(r), from)
	if !ok {
		return
	}
	r.RequestURI, r.URL.Path = to+rest, to+r.URL.Path[len(from):]
	if r.URL.RawPath != "" {
		r.URL.RawPath = to + strings.TrimPrefix(r.URL.RawPath, from)
	}
}
