package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/dunlin-faas/dunlin/internal/sim/samples"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// sleeper is one machine's function: the sleep sample, at that machine's speed.
// It sleeps rather than computes, so that 48 slots fit on a few cores.
type sleeper struct{ *httptest.Server }

func startSleepers(w *workload.Workload) (sleepers []*sleeper, err error) {
	for _, node := range w.Nodes {
		handler, err := samples.Handler("sleep")
		if err != nil {
			return nil, err
		}
		if node.Workers > 0 {
			handler = pooled(handler, node.Workers)
		}
		s := &sleeper{httptest.NewServer(handler)}
		s.setSpeed(node.Speed)
		sleepers = append(sleepers, s)
	}
	return sleepers, nil
}

// pooled works on that many calls at once, and lets the rest wait in order.
func pooled(handler http.Handler, size int) http.Handler {
	workers := make(chan struct{}, size)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/speed" {
			workers <- struct{}{}
			defer func() { <-workers }()
		}
		handler.ServeHTTP(w, r)
	})
}

func stopSleepers(sleepers []*sleeper) {
	for _, s := range sleepers {
		s.Close()
	}
}

func (s *sleeper) setSpeed(speed float64) {
	request := httptest.NewRequest(http.MethodPut, fmt.Sprintf("/speed?factor=%g", speed), nil)
	s.Config.Handler.ServeHTTP(httptest.NewRecorder(), request)
}
