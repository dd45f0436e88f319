package process

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// supervise returns the service and a function that waits for its next state.
func supervise(t *testing.T, spec Spec) (*Service, func() State) {
	states := make(chan State, 64)
	s := must.Get(Supervise(spec, func(state State) { states <- state }))
	t.Cleanup(s.Stop)
	return s, func() State {
		t.Helper()
		select {
		case state := <-states:
			return state
		case <-time.After(patience):
			t.Fatal("the state never changed")
			return State{}
		}
	}
}

func get(state State, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + state.Port.Address() + path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return string(must.Get(io.ReadAll(resp.Body)))
}

func TestServiceIsRestartedAfterACrash(t *testing.T) {
	core, logged := observer.New(zap.InfoLevel)
	spec := server("server")
	spec.ReadyPath, spec.Logger = "/ready", zap.New(core)
	s, next := supervise(t, spec)
	first := next()
	if got := get(first, "/"); !first.Ready || !strings.HasSuffix(got, " after 3") {
		t.Fatalf("%+v answered %q", first, got)
	}
	get(first, "/crash")
	wantError(t, next().Err, "exit status 3", "last words")
	pid, _, _ := strings.Cut(get(next(), "/"), " ")
	s.Stop()
	awaitDeath(t, pid)
	if !slices.ContainsFunc(s.lines(), func(l Line) bool { return l.Stream == "stdout" && l.Text == "listening" }) ||
		logged.FilterField(zap.String("line", "last words")).Len() != 1 {
		t.Errorf("kept %v and logged %v", s.lines(), logged.All())
	}
}

func TestStopKillsAProcessThatIgnoresSIGTERM(t *testing.T) {
	spec := server("stubborn")
	spec.StopTimeout = 20 * time.Millisecond
	s, next := supervise(t, spec)
	pid, _, _ := strings.Cut(get(next(), "/"), " ")
	s.Stop()
	awaitDeath(t, pid)
}

func TestStopAsksFirstAndReachesTheWholeGroup(t *testing.T) {
	spec := shell(`trap 'echo goodbye; exit' TERM; (trap '' TERM; exec sh -c 'echo $$; exec sleep 600') & wait`)
	spec.StopTimeout = 500 * time.Millisecond
	s, _ := supervise(t, spec)
	must.Eventually(t, "a first line", func() bool { return len(s.lines()) > 0 })
	s.Stop()
	awaitDeath(t, s.lines()[0].Text)
	if lines := s.lines(); len(lines) != 2 || lines[1].Text != "goodbye" {
		t.Errorf("output: %v", lines)
	}
}

func TestPortIsExpandedInACommand(t *testing.T) {
	for arg, want := range map[string]string{
		"$PORT": "80", "127.0.0.1:$PORT": "127.0.0.1:80", "--port=${PORT}0,$PORT": "--port=800,80",
		"$$PORT $${PORT}": "$PORT ${PORT}", "$PORTAL $PORT_2 ${PORT:-1} $HOME $$ $": "$PORTAL $PORT_2 ${PORT:-1} $HOME $$ $",
	} {
		if got := ExpandPort([]string{arg}, "80")[0]; got != want {
			t.Errorf("%s became %s", arg, got)
		}
	}
	_, next := supervise(t, Spec{User: "root", Function: function{Command: []string{"env", roleVar + "=server", "PORT=${PORT}", must.Get(os.Executable())}}})
	if state := next(); !state.Ready {
		t.Error(state.Err)
	}
}

func TestFailedStartsSayWhy(t *testing.T) {
	slow := shell("sleep 600")
	slow.StartTimeout = manifest.Duration(20 * time.Millisecond)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"plain": "", "text": "words", "dos": "#!/bin/sh\r\n", "dos-env": "#!/usr/bin/env sh\r\n", "bare": "\r\nexit 1\r\n",
		"marked": "\uFEFF#!/bin/sh\n", "foreign": "#!/opt/no/python\n", "foreign-env": "#!/usr/bin/env no-python\n",
	} {
		mode := os.FileMode(0o755)
		if name == "plain" {
			mode = 0o644
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), mode); err != nil {
			t.Fatal(err)
		}
	}
	run := func(command ...string) Spec {
		return Spec{Dir: dir, User: "root", Function: function{Command: command}}
	}
	for want, spec := range map[string]Spec{
		`"./absent": no such file`:                         run("./absent"),
		`"./plain" is not executable: run chmod +x`:        run("./plain"),
		`"./dos" has Windows line endings`:                 run("./dos"),
		`"./dos-env" has Windows line endings`:             run("./dos-env"),
		`"./marked" has a byte order mark`:                 run("./marked"),
		`"./foreign" is missing: command "/opt/no/python"`: run("./foreign"),
		`"./foreign-env" is missing: command "no-python"`:  run("./foreign-env"),
	} {
		wantError(t, Check(spec), want)
		s, next := supervise(t, spec)
		wantError(t, next().Err, want)
		s.Stop()
	}
	for want, spec := range map[string]Spec{
		"not ready on $PORT within 20ms":   slow,
		"stderr: one | two":                shell("echo one >&2; echo two >&2; exit 1"),
		"is not in PATH":                   {Function: function{Command: []string{"no-such-program"}}},
		`"./text" needs a #! line`:         run("./text"),
		`"bare" has Windows line endings`:  run("sh", "bare"),
		`"./dos" has Windows line endings`: run("sh", "-c", "./dos --fast"),
		"exits needs mode: exec":           run("cat"),
		"it needs mode: exec":              shell("read line"),
		"working folder":                   {Dir: filepath.Join(dir, "absent"), Function: function{Command: []string{"sh"}}},
	} {
		s, next := supervise(t, spec)
		wantError(t, next().Err, want)
		s.Stop()
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	sh := []string{"sh"}
	for want, spec := range map[string]Spec{
		"command is empty": {},
		"NUL":              {Function: function{Command: []string{"sh", "\x00"}}},
		"must start with":  {Function: function{Command: sh, ReadyPath: "ready"}},
		"negative":         {StopTimeout: -1, Function: function{Command: sh}},
		`"A=B"`:            {Function: function{Command: sh, Env: map[string]string{"A=B": ""}}},
	} {
		wantError(t, Check(spec), want)
	}
	_, err := lookupAccount("no-such-user")
	wantError(t, err, "no-such-user", "function_user")
}

func TestMissingRightsNameTheSetting(t *testing.T) {
	private := t.TempDir()
	if err := os.Chmod(private, 0o700); err != nil {
		t.Fatal(err)
	}
	stranger := must.Get(lookupAccount("54321:54321"))
	wantError(t, stranger.checkAccess(private, "/bin/sh"), "cannot enter the folder", "function_user")
	wantError(t, stranger.checkAccess("", filepath.Join(private, "run")), "cannot execute the command", "function_user")
	if err := stranger.checkAccess("/", "/bin/sh"); err != nil {
		t.Error(err)
	}
	if os.Geteuid() == 0 {
		_, next := supervise(t, Spec{Dir: private, Function: function{Command: []string{"sh"}}})
		wantError(t, next().Err, `user "nobody" cannot enter the folder`, "function_user")
	}
}

func TestOutputIsBounded(t *testing.T) {
	out := NewOutput(NewLog(3), zap.NewNop())
	out.Capture(strings.NewReader("a\nb\n"+strings.Repeat("x", maxLine+1)+"\n\x1b[2J\xff\r\n"), "stdout")
	var got []string
	for _, line := range out.log.After(0) {
		got = append(got, line.Text)
	}
	if !slices.Equal(got, []string{strings.Repeat("x", maxLine), "x", " [2J\uFFFD"}) {
		t.Errorf("kept %.20q", got)
	}
}

func TestKilledNodeLeavesNoOrphans(t *testing.T) {
	node := exec.Command(must.Get(os.Executable()))
	node.Env = append(os.Environ(), roleVar+"=node")
	node.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out := must.Get(node.StdoutPipe())
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	ids, _ := bufio.NewReader(out).ReadString('\n')
	if err := syscall.Kill(-node.Process.Pid, syscall.SIGKILL); err != nil {
		t.Error(err)
	}
	_ = node.Wait()
	awaitDeath(t, ids)
}

func TestDeadReaperIsReplaced(t *testing.T) {
	e := must.Get(NewExec(shell("true")))
	defer e.Close()
	first := reaper.shell.Process
	if err := first.Kill(); err != nil {
		t.Fatal(err)
	}
	must.Eventually(t, "a new reaper", func() bool {
		<-must.Get(e.program.start(e.program.Command, nil, 1)).exited
		return reaper.shell.Process != first
	})
}
