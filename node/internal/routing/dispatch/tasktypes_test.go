package dispatch

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestTypesAreDeclaredWhileACallRuns(t *testing.T) {
	r, gate := newGPURig(t), make(chan struct{})
	pool, _ := r.instance("done", gate)
	r.host(r.endpoint(pool, r.device))
	running := r.call()
	r.await(1, 0)
	if err := r.Policy.DeclareTypes(3); err != nil {
		t.Fatal(err)
	}
	close(gate)
	r.expect(running, "done")

	for text, want := range map[string]int{"2": http.StatusOK, "type-2": http.StatusOK, "3": http.StatusBadRequest} {
		request, reply := httptest.NewRequest(http.MethodGet, "/function/f", nil), httptest.NewRecorder()
		request.Header.Set(typeHeader, text)
		if r.ServeHTTP(reply, request); reply.Code != want {
			t.Errorf("type %s got %d %s", text, reply.Code, reply.Body)
		}
	}
	var news scheduler.News
	if r.News("f", &news); len(news.Runs) != 3 || news.Runs[1].Mean != 0 || news.Runs[2].Mean == 0 {
		t.Errorf("peers hear of the run times %v", news.Runs)
	}
}
