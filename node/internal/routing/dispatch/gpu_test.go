package dispatch

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// gpuRig is a node with one device, for the function f.
type gpuRig struct {
	*Dispatcher
	t      *testing.T
	device *Device
	url    string
}

func newGPURig(t *testing.T) *gpuRig {
	cfg := config.Default()
	cfg.Slots, cfg.Policy = 16, "local"
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dir.Close() })
	d, err := New(cfg, clusterkey.Generate(), dir, metrics.New(), zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	gateway := httptest.NewServer(d)
	t.Cleanup(gateway.Close)
	return &gpuRig{d, t, d.NewDevice(), gateway.URL + "/function/f"}
}

// instance answers with the word, each time that the gate lets it.
func (r *gpuRig) instance(word string, gate <-chan struct{}) (*proxy.Pool, *httptest.Server) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if gate != nil {
			<-gate
		}
		_, _ = io.WriteString(w, word)
	}))
	r.t.Cleanup(server.Close)
	pool, err := proxy.NewPool(proxy.Config{URL: server.URL})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(pool.Close)
	return pool, server
}

func (r *gpuRig) endpoint(pool *proxy.Pool, device *Device) *Endpoint {
	return r.NewInstance("f", "", 0).NewEndpoint(pool, device)
}

func (r *gpuRig) host(endpoints ...*Endpoint) {
	r.Host("f", Hosting{Terms: peerlink.Function{Name: "f", Timeout: time.Minute}, Endpoints: endpoints})
}

func (r *gpuRig) call() <-chan string {
	answer := make(chan string, 1)
	go func() {
		response, err := http.Post(r.url, "", nil)
		if err != nil {
			answer <- err.Error()
			return
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		answer <- string(text)
	}()
	return answer
}

func (r *gpuRig) expect(answer <-chan string, want string) {
	r.t.Helper()
	if got := <-answer; got != want {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

func (r *gpuRig) await(running, queued int) {
	r.t.Helper()
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if a, b := r.device.Load(); a == running && b == queued {
			return
		}
	}
	r.t.Fatalf("the device never had %d running and %d queued", running, queued)
}

func TestACallThatTheGPUVariantCannotStartGoesToTheCPU(t *testing.T) {
	r := newGPURig(t)
	cpu, _ := r.instance("cpu", nil)
	dead, server := r.instance("gpu", nil)
	server.Close()
	r.host(r.endpoint(cpu, nil), r.endpoint(dead, r.device))
	r.expect(r.call(), "cpu")
	r.await(0, 0)
}

func TestCallsThatWaitForAGPUFollowTheFunction(t *testing.T) {
	for name, moved := range map[string]func(*gpuRig, *proxy.Pool){
		"to a new revision": func(r *gpuRig, p *proxy.Pool) { r.host(r.endpoint(p, r.device)) },
		"to another device": func(r *gpuRig, p *proxy.Pool) { r.host(r.endpoint(p, r.NewDevice())) },
		"to the CPU":        func(r *gpuRig, p *proxy.Pool) { r.host(r.endpoint(p, nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			r, gate := newGPURig(t), make(chan struct{})
			pool, _ := r.instance("old", gate)
			next, _ := r.instance("new", nil)
			r.host(r.endpoint(pool, r.device))
			first := r.call()
			r.await(1, 0)
			second := r.call()
			r.await(1, 1)
			moved(r, next)
			close(gate)
			r.expect(first, "old")
			r.expect(second, "new")
			r.await(0, 0)
		})
	}
}

func TestPeersHearOfABusyGPU(t *testing.T) {
	r, gate := newGPURig(t), make(chan struct{})
	pool, _ := r.instance("gpu", gate)
	r.host(r.endpoint(pool, r.device))
	answer := r.call()
	r.await(1, 0)
	time.Sleep(20 * time.Millisecond) // It is the run time, beside which the rest is small.
	gate <- struct{}{}
	r.expect(answer, "gpu")
	r.await(0, 0)
	told := func() time.Duration {
		var news scheduler.News
		r.News("f", &news)
		return news.Runs[0].Mean
	}

	idle := told()
	for range 8 {
		r.device.Observe(1)
	}
	contended := told()
	var answers []<-chan string
	for range 5 {
		answers = append(answers, r.call())
	}
	r.await(1, 4)
	queued := told()
	close(gate)
	for _, answer := range answers {
		r.expect(answer, "gpu")
	}
	if contended <= idle || queued < 4*contended {
		t.Errorf("peers were told %s when idle, %s beside another program, and %s with a queue", idle, contended, queued)
	}
}
