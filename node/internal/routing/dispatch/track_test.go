package dispatch

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// diary is a track that writes down what it is told.
type diary struct{ strings.Builder }

func (d *diary) Enter(phase Phase, _ *proxy.Request)        { fmt.Fprintf(d, "%s:", phase) }
func (d *diary) Leave(result string, failed bool, _ string) { fmt.Fprintf(d, "%s,%t ", result, failed) }
func (d *diary) End(r Record) {
	fmt.Fprintf(d, "[%s|%s|%s|%s|%d|%s]", r.Function, r.Type, r.Action, r.Outcome, r.Status, r.Error)
}

func TestATrackerHearsOfEveryEnd(t *testing.T) {
	r, d := newGPURig(t), new(diary)
	r.SetTracker(func(*http.Request, bool) Track { return d })
	pool, _ := r.instance("done", nil)
	r.host(r.endpoint(pool, r.device))
	expect := func(serve http.HandlerFunc, path, want string) {
		t.Helper()
		d.Reset()
		if serve(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)); !strings.HasPrefix(d.String(), want) || strings.Count(d.String(), "[") != 1 {
			t.Errorf("%s: %s, not %s", path, d, want)
		}
	}
	expect(r.ServeHTTP, "/function/f", "run:done,false [f|default|local|on_time|200|]")
	expect(r.ServeHTTP, "/function/g", "[|||invalid|404|unknown_function]")
	expect(func(w http.ResponseWriter, request *http.Request) { r.ServeForwarded(w, request, "peer") }, "/function/f", "[|||refused|503|rejected]")
}
