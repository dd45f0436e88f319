package telemetry

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// Async tracks the acceptance of async calls. Their trace context is stored
// with their headers, so each delivery joins the same trace. Requests for results
// are left out: their path is the secret that opens the result.
func (s *Service) Async(next http.Handler, tenant func(http.Header) (string, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || strings.HasPrefix(r.URL.Path, adminapi.AsyncResultPrefix) {
			next.ServeHTTP(w, r)
			return
		}
		// This comes first, since a nested call's context may name its trace.
		record := dispatch.Record{Outcome: "refused"}
		record.Tenant, _ = tenant(r.Header) // The handler answers a bad key.
		o, reply := s.begin(r, kindAsync), &statusWriter{ResponseWriter: w}
		if o.spans != nil {
			o.spans.pass(o.spans.root, func(name, value string) {
				if r.Header.Del(name); value != "" {
					r.Header.Set(name, value)
				}
			})
		}
		next.ServeHTTP(reply, r)
		record.ID, record.Error, record.Status = w.Header().Get("X-Call-Id"), w.Header().Get(httperr.Header), cmp.Or(reply.status, http.StatusOK)
		if record.Status == http.StatusAccepted {
			name, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/async-function/"), "/")
			record.Outcome, record.Function = "accepted", clip(name, maxWord)
		}
		o.End(record)
	})
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
