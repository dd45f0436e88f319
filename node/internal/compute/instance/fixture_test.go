package instance

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// roleVar makes the test binary play a function, or a node.
const roleVar = "INSTANCE_TEST_ROLE"

type function = manifest.Function

const patience = time.Minute

func TestMain(m *testing.M) {
	switch os.Getenv(roleVar) {
	case "":
		goleak.VerifyTestMain(m)
	case "node":
		playNode()
	case "hog":
		hog()
	case "burner":
		burn()
	default:
		playServer()
	}
}

func hog() { runtime.KeepAlive(bytes.Repeat([]byte{1}, 512<<20)) }

// burnTime is the CPU time that a burner uses.
const burnTime = 100 * time.Millisecond

// burn says when it is done, and then waits for as long as its argument says.
func burn() {
	for used := new(syscall.Rusage); time.Duration(used.Utime.Nano()+used.Stime.Nano()) < burnTime; {
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, used) // It fails only for a bad argument.
	}
	fmt.Fprintln(os.Stderr, "burnt", os.Getpid())
	time.Sleep(must.Get(time.ParseDuration(os.Args[1])))
}

func playServer() {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		panic(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/hog":
				fmt.Fprintln(os.Stderr, "growing")
				hog()
			case "/spin":
				for began := time.Now(); time.Since(began) < 20*time.Millisecond; {
					runtime.Gosched()
				}
			}
			fmt.Fprint(w, "fine")
		})))
	}()
	<-terminated
	linger, _ := time.ParseDuration(os.Getenv("LINGER")) // Unset means none.
	time.Sleep(linger)
	fmt.Println("goodbye")
}

// playNode pauses a function that has a child outside its process group, prints
// their IDs and the paths that must not outlive the node, and waits to be killed.
func playNode() {
	r := must.Get(NewRuntime(Options{NodeID: os.Getenv("NODE_ID"), Docker: config.Off}))
	spec := shell(`setsid sh -c 'echo $PPID $$; exec sleep 600' & wait`)
	spec.SecretValues = map[string][]byte{"key": []byte("value")}
	i := must.Get(r.Start(context.Background(), spec, func(State) {}))
	for len(i.Log().After(0)) == 0 {
		time.Sleep(time.Millisecond)
	}
	if err := i.SetPaused(true); err != nil {
		panic(err)
	}
	fmt.Println(i.Log().After(0)[0].Text, r.secrets.processRoot, strings.Join(r.tree.Roots(), " "))
	time.Sleep(patience)
}

func shell(script string) Spec {
	return Spec{ID: rand.Text(), Dir: "/", Function: function{Name: "test", Command: []string{"sh", "-c", script}}}
}

// inShell runs a script in which $0 is the test binary in a role.
func inShell(name, script string) Spec {
	spec := role(name)
	spec.Command = []string{"sh", "-c", script, spec.Command[0]}
	return spec
}

func role(name string) Spec {
	return Spec{ID: rand.Text(), Function: function{Name: "test", Command: []string{must.Get(os.Executable())}, Env: map[string]string{roleVar: name}}}
}

// newRuntime names root unless told otherwise, because a root test's files are private.
func newRuntime(t testing.TB, options Options) *Runtime {
	if options.NodeID == "" {
		options.NodeID, options.Dir = rand.Text(), t.TempDir()
	}
	if options.User == "" {
		options.User = "root"
	}
	if options.Docker == "" {
		options.Docker = config.Off
	}
	r := must.Get(NewRuntime(options))
	t.Cleanup(r.Close)
	if c := r.Capabilities(); options.Cgroups == config.Auto && (!c.MemoryLimits || !c.Freezer) {
		dockertest.Unavailable(t, fmt.Sprint("this test needs cgroups: ", c.Gaps))
	}
	return r
}

func withAndWithoutCgroups(t *testing.T, test func(*testing.T, *Runtime)) {
	for _, setting := range []string{config.Auto, config.Off} {
		t.Run("cgroups "+setting, func(t *testing.T) {
			if runtime.GOOS != "linux" {
				t.Skip("this test needs /proc")
			}
			test(t, newRuntime(t, Options{Cgroups: setting}))
		})
	}
}

// started is an instance with the states that it has reported.
type started struct {
	*Instance
	t      testing.TB
	states chan State
}

func start(t testing.TB, r *Runtime, spec Spec) started {
	t.Helper()
	states := make(chan State, 100)
	i, err := r.Start(t.Context(), spec, func(s State) { states <- s })
	must.Succeed(t, err)
	t.Cleanup(i.Stop)
	return started{i, t, states}
}

func (i *Instance) Log() *Log { return i.spec.Log }

// Detach leaves a container running, with its secrets, as a node that is killed does.
func (s started) Detach() {
	s.workload.(container).Detach()
	s.workload = remote{}
	s.Stop()
}

func (s started) next() State {
	s.t.Helper()
	select {
	case state := <-s.states:
		return state
	case <-time.After(patience):
		s.t.Fatal("the state never changed")
		return State{}
	}
}

func (s started) ready() State {
	s.t.Helper()
	state := s.next()
	if state.Pool == nil {
		s.t.Fatalf("it failed: %v", state.Failure)
	}
	return state
}

func (s started) failed(parts ...string) *Failure {
	s.t.Helper()
	failure := s.next().Failure
	for _, part := range parts {
		if failure == nil || !strings.Contains(failure.Error(), part) {
			s.t.Fatalf("the failure %v lacks %q", failure, part)
		}
	}
	return failure
}

// line waits for a line of output that starts with prefix.
func (s started) line(prefix string) (text string) {
	s.t.Helper()
	must.Eventually(s.t, "the line "+prefix, func() bool {
		for _, line := range s.Log().After(0) {
			if text = line.Text; strings.HasPrefix(text, prefix) {
				return true
			}
		}
		return false
	})
	return text
}

// call returns the body of the reply that comes through the pool, or the error's text.
func call(s State, target string) string {
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := must.Get(proxy.NewRequest(w, r, proxy.Options{Target: proxy.RawTarget(r)}))
		defer req.Close()
		if resp, err := s.Pool.Send(req); err != nil {
			fmt.Fprint(w, err)
		} else {
			_ = resp.Relay(w)
		}
	}))
	defer front.Close()
	return get(front.URL+target, patience)
}

func get(url string, timeout time.Duration) string {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

// isDead counts a zombie as dead, since a container may have nobody to reap it.
func isDead(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z")
}

func isGone(path string) bool {
	_, err := os.Stat(path)
	return os.IsNotExist(err)
}
