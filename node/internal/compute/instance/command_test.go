package instance

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestURLIsReadyAtOnce(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	defer upstream.Close()
	i := start(t, newRuntime(t, Options{Cgroups: config.Off}), Spec{ID: "1", Function: function{URL: upstream.URL + "/base"}})
	if s := i.ready(); call(s, "/x") != "/base/x" || s.URL != upstream.URL+"/base" || i.SetPaused(true) != nil {
		t.Errorf("got %+v", s)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	r, sh := newRuntime(t, Options{Cgroups: config.Off}), []string{"sh"}
	start(t, r, Spec{ID: "taken", Function: function{Command: sh, Mode: config.ModeExec}})
	for want, spec := range map[string]Spec{
		"no ID":                 {Function: function{Command: sh}},
		"running already":       {ID: "taken", Function: function{Command: sh}},
		"can be a file's":       {ID: "1", SecretValues: map[string][]byte{"../key": nil}, Function: function{Command: sh}},
		"must start with /":     {ID: "1", Function: function{Command: sh, ReadyPath: "x"}},
		"docker setting is off": {ID: "1", Function: function{Image: "a"}},
	} {
		if _, err := r.Start(t.Context(), spec, func(State) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error %v lacks %q", err, want)
		}
	}
	if len(r.instances) != 1 {
		t.Errorf("the instances are %v", r.instances)
	}
	for want, options := range map[string]Options{
		"node's ID":           {},
		"use auto or off":     {NodeID: "1", Cgroups: "yes"},
		"not on this machine": {NodeID: "1", Docker: "yes"},
	} {
		if _, err := NewRuntime(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error %v lacks %q", err, want)
		}
	}
}

func TestServerIsPausedMeasuredAndStopped(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		i := start(t, r, role("server"))
		s := i.ready()
		must.Eventually(t, "some CPU time", func() bool { return call(s, "/spin") == "fine" && must.Get(i.Usage(t.Context())).CPU > 0 })
		if u := must.Get(i.Usage(t.Context())); u.Memory < 100<<10 {
			t.Errorf("it uses %+v", u)
		}
		must.Succeed(t, errors.Join(i.SetPaused(true), i.SetPaused(true)))
		must.Eventually(t, "silence", func() bool { return get(s.URL, 100*time.Millisecond) != "fine" })
		must.Succeed(t, i.SetPaused(false))
		if got := call(s, "/"); got != "fine" {
			t.Errorf("once resumed it says %q", got)
		}
		must.Succeed(t, i.SetPaused(true))
		i.Stop()
		i.line("goodbye")
		if err := i.SetPaused(false); !errors.Is(err, ErrStopped) || len(i.states) != 0 {
			t.Errorf("after Stop: %v, and %d changes", err, len(i.states))
		}
	})
}

func TestGracePeriodCoversEveryProcess(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		for _, script := range []string{`"$0"; true`, `sh -c '"$0"; true' "$0"; true`, `setsid "$0" & wait`, `("$0" &); sleep 600`} {
			spec := inShell("server", script)
			spec.Env["LINGER"] = "100ms"
			i := start(t, r, spec)
			i.ready()
			i.Stop()
			if lines := i.Log().After(0); len(lines) != 1 || lines[0].Text != "goodbye" {
				t.Errorf("under %s the server printed %v", script, lines)
			}
		}
	})
}

func TestCPUTimeCoversEveryProcess(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		// /proc rounds each process's two times down to 10 ms.
		await := func(i started, burners time.Duration) {
			t.Helper()
			must.Eventually(t, "the time of all burners", func() bool { return must.Get(i.CPUTime()) >= burners*(burnTime-20*time.Millisecond) })
			if cpu := must.Get(i.Usage(t.Context())).CPU; cpu > (burners+1)*burnTime {
				t.Errorf("%d burners used %v", burners, cpu)
			}
		}
		// A child that has ended, a grandchild outside the group, and an orphan.
		i := start(t, r, inShell("burner", `"$0" 0s 2>&-; sh -c 'setsid "$0" 1h 2>&-; true' "$0" & ("$0" 1h &); wait`))
		await(i, 3)
		orphan := strings.Fields(i.line("burnt"))[1]
		before := must.Get(i.CPUTime())
		must.Succeed(t, syscall.Kill(must.Get(strconv.Atoi(orphan)), syscall.SIGKILL))
		must.Eventually(t, "the orphan's end", func() bool { return isDead(orphan) })
		if after := must.Get(i.CPUTime()); after < before {
			t.Errorf("the time went back from %v to %v", before, after)
		}

		spec := inShell("burner", `"$0" "$Http_Query" | cat`)
		spec.Mode = config.ModeExec
		i = start(t, r, spec)
		s, ended := i.ready(), make(chan string)
		call(s, "/?0s")
		call(s, "/?0s")
		go func() { ended <- call(s, "/?1h") }()
		await(i, 3)
		i.Stop()
		<-ended
	})
}

func BenchmarkCPUTime(b *testing.B) {
	for _, setting := range []string{config.Off, config.Auto} {
		b.Run("cgroups "+setting, func(b *testing.B) {
			i := start(b, newRuntime(b, Options{Cgroups: setting}), inShell("server", `"$0"; true`))
			for i.ready(); b.Loop(); {
				must.Get(i.CPUTime())
			}
		})
	}
}

func TestPauseStopsTheStartTimeout(t *testing.T) {
	t.Parallel()
	spec := shell("sleep 600")
	spec.StartTimeout = manifest.Duration(time.Second)
	i := start(t, newRuntime(t, Options{Cgroups: config.Off}), spec)
	must.Succeed(t, i.SetPaused(true))
	select {
	case s := <-i.states:
		t.Fatalf("while paused: %v", s.Failure)
	case <-time.After(2 * time.Duration(spec.StartTimeout)):
	}
	must.Succeed(t, i.SetPaused(false))
	_ = i.failed("not ready on $PORT")
}

func TestPausedExecTurnsCallsAwayAndStillStops(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		spec := shell("echo pid $$ >&2; sleep 600")
		spec.Mode = config.ModeExec
		i := start(t, r, spec)
		s, reply := i.ready(), make(chan string)
		go func() { reply <- call(s, "/") }()
		pid := strings.Fields(i.line("pid"))[1]
		must.Succeed(t, i.SetPaused(true))
		if got := call(s, "/"); !strings.Contains(got, "paused") {
			t.Errorf("got %q", got)
		}
		i.Stop()
		if <-reply; !isDead(pid) {
			t.Error("the call's process lives")
		}
	})
}

func TestRunningOutOfMemoryIsReportedAsSuch(t *testing.T) {
	r := newRuntime(t, Options{Cgroups: config.Auto})
	spec := role("server")
	spec.Memory = 128 << 20
	i := start(t, r, spec)
	call(i.ready(), "/hog")
	if f := i.failed("out of memory", "128 MiB"); !f.OOM || !slices.Equal(f.Stderr, []string{"growing"}) {
		t.Errorf("got %#v", f)
	}
	if i.ready(); must.Get(i.Usage(t.Context())).OOMKills == 0 {
		t.Error("the kill was not counted")
	}

	spec = role("hog")
	spec.Memory, spec.Mode = 128<<20, config.ModeExec
	if got := call(start(t, r, spec).ready(), "/"); !strings.Contains(got, "out of memory") {
		t.Errorf("a call got %q", got)
	}

	spec = shell("kill -9 $$")
	spec.Memory = 128 << 20
	if f := start(t, r, spec).failed("killed"); f.OOM {
		t.Errorf("memory was blamed: %v", f)
	}
}

func TestBrokenServerShowsItsStderrAndItsLogCarriesOn(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		spec := Spec{ID: "1", Log: NewLog(0), Function: function{Command: []string{"sh", "-c", "echo broken >&2; exit 4"}}}
		for range 2 {
			before := uint64(len(spec.Log.After(0)))
			i := start(t, r, spec)
			_ = i.failed("exit status 4", "before it was ready", "stderr: broken")
			i.Stop()
			if lines := spec.Log.After(before); len(lines) < 2 || lines[0].Text != "broken" || lines[1].Stream != "dunlin" {
				t.Errorf("the log goes on with %v", lines)
			}
		}
	})
}

func TestArgumentsAndVariablesArriveUnchanged(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *Runtime) {
		spec := Spec{ID: "1", Function: function{Mode: config.ModeExec, Command: []string{"env", "ARG=$(id) 'a' *"}, Env: map[string]string{"dotted.name": "a b"}}}
		if got := call(start(t, r, spec).ready(), "/"); !strings.Contains(got, "ARG=$(id) 'a' *\n") || !strings.Contains(got, "dotted.name=a b\n") {
			t.Errorf("got %q", got)
		}
	})
}

func TestStopEndsWhatLeftTheProcessGroup(t *testing.T) {
	r := newRuntime(t, Options{Cgroups: config.Auto, User: "nobody"})
	i := start(t, r, shell(`setsid sh -c 'echo pid $$; exec sleep 600' & wait`))
	pid := strings.Fields(i.line("pid"))[1]
	i.Stop()
	must.Eventually(t, "its death", func() bool { return isDead(pid) })
	for _, root := range r.tree.Roots() {
		if left := must.Get(filepath.Glob(root + "/test.*")); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
}

func TestSecretsArePrivateFiles(t *testing.T) {
	options := Options{NodeID: rand.Text(), Dir: t.TempDir(), Cgroups: config.Off, User: "nobody"}
	r := newRuntime(t, options)
	spec := shell(`cd "$DUNLIN_SECRETS_DIR" && echo "$PWD" "$(cat api-key)"`)
	spec.Mode, spec.SecretValues = config.ModeExec, map[string][]byte{"api-key": []byte("sesame")}
	i := start(t, r, spec)
	dir, value, _ := strings.Cut(call(i.ready(), "/"), " ")
	if value != "sesame\n" || must.Get(os.Stat(dir)).Mode().Perm() != 0o700 || must.Get(os.Stat(dir+"/api-key")).Mode() != 0o400 {
		t.Errorf("it read %q in %s, or others can", value, dir)
	}
	if i.Stop(); !isGone(dir) {
		t.Error("the secrets outlived the instance")
	}
	if newRuntime(t, options); !isGone(r.secrets.processRoot) {
		t.Error("the folder outlived the next start")
	}
}

func TestKilledNodeLeavesNothingEvenIfFrozen(t *testing.T) {
	newRuntime(t, Options{Cgroups: config.Auto})
	node := exec.Command(must.Get(os.Executable()))
	node.Env = append(os.Environ(), roleVar+"=node", "NODE_ID="+rand.Text())
	out := must.Get(node.StdoutPipe())
	must.Succeed(t, node.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	must.Succeed(t, node.Process.Signal(syscall.SIGKILL))
	_ = node.Wait()
	fields := strings.Fields(line)
	if len(fields) < 4 {
		t.Fatalf("the node printed %q", line)
	}
	for _, pid := range fields[:2] {
		must.Eventually(t, "the end of "+pid, func() bool { return isDead(pid) })
	}
	for _, path := range fields[2:] {
		must.Eventually(t, "the end of "+path, func() bool { return isGone(path) })
	}
}

func TestNextStartClearsAFrozenLeftoverButNotANeighbour(t *testing.T) {
	options := Options{NodeID: rand.Text(), Cgroups: config.Auto}
	old, neighbour := newRuntime(t, options), start(t, newRuntime(t, Options{Cgroups: config.Auto}), role("server"))
	i := start(t, old, shell("echo pid $$; sleep 600"))
	pid := strings.Fields(i.line("pid"))[1]
	must.Succeed(t, i.SetPaused(true))
	newRuntime(t, options)
	must.Eventually(t, "its death", func() bool { return isDead(pid) })
	if !isGone(old.tree.Roots()[0]) || call(neighbour.ready(), "/") != "fine" {
		t.Error("the old tree remains, or the neighbour is hurt")
	}
}

// BenchmarkColdStart gives the time from Start to readiness, and for comparison the
// time that the same server takes when started by hand. The rest before each start
// is longer than an RCU grace period, so none profits from the one before.
func BenchmarkColdStart(b *testing.B) {
	measure := func(b *testing.B, launch func() (stop func())) {
		var times []time.Duration
		for b.Loop() {
			time.Sleep(100 * time.Millisecond)
			began := time.Now()
			stop := launch()
			times = append(times, time.Since(began))
			stop()
		}
		slices.Sort(times)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	}
	b.Run("bare", func(b *testing.B) {
		measure(b, func() func() {
			free := httptest.NewServer(nil)
			free.Close()
			cmd := exec.Command(must.Get(os.Executable()))
			cmd.Env = []string{roleVar + "=server", "PORT=" + free.URL[strings.LastIndex(free.URL, ":")+1:]}
			must.Succeed(b, cmd.Start())
			for get(free.URL, patience) != "fine" {
				time.Sleep(100 * time.Microsecond)
			}
			return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
		})
	})
	for _, setting := range []string{config.Off, config.Auto} {
		b.Run("cgroups "+setting, func(b *testing.B) {
			r := newRuntime(b, Options{Cgroups: setting})
			measure(b, func() func() {
				spec := role("server")
				spec.Memory = 256 << 20
				i := start(b, r, spec)
				get(i.ready().URL, patience)
				return i.Stop
			})
		})
	}
}
