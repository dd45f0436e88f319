package process

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// roleVar makes the test binary play a function, or a node.
const roleVar = "PROCESS_TEST_ROLE"

const patience = 20 * time.Second

func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVar); role {
	case "":
		goleak.VerifyTestMain(m)
	case "node":
		playNode()
	default:
		playServer(role == "stubborn")
	}
}

func playServer(stubborn bool) {
	if stubborn {
		signal.Ignore(syscall.SIGTERM)
	}
	fmt.Println("listening")
	checks := 0
	host := cmp.Or(os.Getenv("HOST"), "127.0.0.1")
	listener := must.Get(net.Listen(cmp.Or(os.Getenv("NETWORK"), "tcp"), net.JoinHostPort(host, os.Getenv("PORT"))))
	_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/close":
			listener.Close()
		case "/ready":
			if checks++; checks < 3 {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		case "/crash":
			fmt.Fprint(os.Stderr, "last words")
			os.Exit(3)
		default:
			fmt.Fprint(w, os.Getpid(), " after ", checks)
		}
	}))
	time.Sleep(patience)
}

// playNode prints the IDs of a function and its grandchild, and waits to be killed.
func playNode() {
	spec := shell(`(sleep 600 & echo $$ $!; wait) & wait`)
	spec.StartTimeout = manifest.Duration(time.Hour)
	s := must.Get(Supervise(spec, func(State) {}))
	// Groups that come and go must not disturb the reaper's list.
	for range 3 {
		<-must.Get(must.Get(newProgram(shell("true"))).start([]string{"sh", "-c", "true"}, nil, 1)).exited
	}
	for len(s.lines()) == 0 {
		time.Sleep(time.Millisecond)
	}
	fmt.Println(s.lines()[0].Text)
	time.Sleep(time.Minute)
}

// shell and server name root because a root test's files are private.
type function = manifest.Function

func shell(script string) Spec {
	return Spec{User: "root", Function: function{Name: "test", Command: []string{"sh", "-c", script}}}
}

func server(role string) Spec {
	return Spec{User: "root", Function: function{Name: "test", Command: []string{must.Get(os.Executable())}, Env: map[string]string{roleVar: role}}}
}

// awaitDeath counts a zombie as dead, since a container may have nobody to reap it.
func awaitDeath(t *testing.T, ids string) {
	t.Helper()
	var pid int
	if _, err := fmt.Sscan(ids, &pid); err != nil {
		t.Fatalf("no process ID in %q", ids)
	}
	for id := range strings.FieldsSeq(ids) {
		must.Get(fmt.Sscan(id, &pid))
		must.Eventually(t, "the end of process "+id, func() bool {
			if syscall.Kill(pid, 0) != nil {
				return true
			}
			if stat, err := os.ReadFile("/proc/" + id + "/stat"); err == nil {
				return strings.Contains(string(stat), ") Z")
			}
			state, _ := exec.CommandContext(context.Background(), "ps", "-o", "stat=", "-p", id).Output()
			return strings.HasPrefix(string(state), "Z")
		})
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %v lacks %q", err, part)
		}
	}
}

func (s *Service) lines() []Line { return s.plan.Log.After(0) }
func (e *Exec) lines() []Line    { return e.program.Log.After(0) }
