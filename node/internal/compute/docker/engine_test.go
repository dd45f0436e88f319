package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

func TestAPIVersionFollowsAnUpgrade(t *testing.T) {
	var version atomic.Value
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", version.Load().(string))
		switch {
		case r.URL.Path == "/_ping":
		case !strings.HasPrefix(r.URL.Path, fmt.Sprint("/v", version.Load(), "/")):
			http.Error(w, "the client's version is not supported", http.StatusBadRequest)
		default:
			http.Error(w, "understood", http.StatusNotFound)
		}
	}))
	defer daemon.Close()
	e, err := New("tcp://"+daemon.Listener.Addr().String(), "node")
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	for _, now := range []string{"1.41", "1.52", "1.44"} {
		version.Store(now)
		states := make(chan process.State, 100)
		s, err := e.Supervise(Spec{ID: "1", Function: manifest.Function{Image: "app"}}, func(s process.State) { states <- s })
		if err != nil {
			t.Fatal(err)
		}
		select {
		case state := <-states:
			if text := state.Err.Error(); !strings.Contains(text, "cannot pull") || !strings.Contains(text, "understood") {
				t.Errorf("at %s: %s", now, text)
			}
		case <-time.After(time.Minute):
			t.Error("the launch never ended")
		}
		s.Stop()
	}
}
