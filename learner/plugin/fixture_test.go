package plugin

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ample is never reached in a test that passes, however loaded the machine.
const ample = 30 * time.Second

const anyPort = "127.0.0.1:0"

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("want an error with %q, got %v", cause, err)
	}
}

// start returns a client that may not have connected yet.
func start(t testing.TB, config pluginclient.Config) *pluginclient.Client {
	t.Helper()
	if config.NodeID == "" {
		config.NodeID = "n"
	}
	if config.Timeout == 0 {
		config.Timeout = ample
	}
	config.Types = pluginwire.SampleTypes
	c, err := pluginclient.Dial(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func connect(t testing.TB, config pluginclient.Config) *pluginclient.Client {
	t.Helper()
	c := start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), ample)
	defer cancel()
	if err := c.WaitConnected(ctx); err != nil {
		t.Fatal(err)
	}
	return c
}

// refusal returns why a client cannot connect.
func refusal(t *testing.T, config pluginclient.Config) error {
	t.Helper()
	c := start(t, config)
	defer c.Close()
	must.Eventually(t, "a refusal", func() bool { return c.Status().LastError != "" })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return c.WaitConnected(ctx)
}

func ask(t testing.TB, c *pluginclient.Client, id uint64) scheduler.Choice {
	t.Helper()
	choice, err := c.Prepare(id, pluginwire.SampleObservation(id)).Wait()
	if err != nil {
		t.Fatal(err)
	}
	return choice
}

// serve runs a server until stop is called or the test ends.
func serve(t testing.TB, config Config) (address string, stop func() error) {
	t.Helper()
	if config.Name = "test"; config.Address == "" {
		config.Address = anyPort
	}
	s, err := Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Serve(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { _ = stop() })
	return s.Address(), stop
}

// counter is a policy whose state is the number of its decisions. It answers
// with that number as the weight and the memo.
type counter struct {
	lab   *lab
	Count int
}

func (p *counter) Decide(o *scheduler.Observation, _ *rand.Rand) scheduler.Choice {
	if o.Function == "panic" {
		panic("as asked")
	}
	p.Count++
	p.lab.mu.Lock()
	defer p.lab.mu.Unlock()
	p.lab.times = append(p.lab.times, o.Now)
	choice := scheduler.Choice{Action: scheduler.Local, Weight: float64(p.Count), Memo: scheduler.Memo{float32(p.Count)}}
	if len(o.Candidates) > 0 {
		choice.Action = scheduler.Forward
	}
	return choice
}

func (p *counter) Learn(o *scheduler.Outcome) {
	p.lab.mu.Lock()
	defer p.lab.mu.Unlock()
	p.lab.taught = append(p.lab.taught, slices.Clone(o.Decisions)...)
}

// lab records what counters are told, and stands in for a disk.
type lab struct {
	mu     sync.Mutex
	times  []time.Duration
	taught []scheduler.Decision
	disk   sync.Map
}

func (l *lab) config() Config {
	return Config{
		New:    func() (scheduler.Policy, error) { return &counter{lab: l}, nil },
		Export: func(p scheduler.Policy) ([]byte, error) { return json.Marshal(p) },
		Import: func(p scheduler.Policy, state []byte) error { return json.Unmarshal(state, p) },
		Load: func(id string) ([]byte, error) {
			if state := l.saved(id); state != "" {
				return []byte(state), nil
			}
			return nil, nil
		},
		Save: func(id string, state []byte) error {
			l.disk.Store(id, string(state))
			return nil
		},
	}
}

func (l *lab) saved(id string) string {
	value, _ := l.disk.Load(id)
	state, _ := value.(string)
	return state
}

func (l *lab) lessons() []scheduler.Decision {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.taught)
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

// socketPath is shorter than t.TempDir, which can exceed the limit for a socket.
func socketPath(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "plugin") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}
