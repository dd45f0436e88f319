package process

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// behindProxy serves an exec function as a node does, and returns its URL.
func behindProxy(t *testing.T, spec Spec, hold time.Duration) (*Exec, string) {
	e := must.Get(NewExec(spec))
	e.holdTime = hold
	pool := must.Get(proxy.NewPool(proxy.Config{URL: ExecURL, Dial: e.Dial, Trusted: true}))
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := must.Get(proxy.NewRequest(w, r, proxy.Options{Target: proxy.RawTarget(r)}))
		defer req.Close()
		if resp, err := pool.Send(req); err != nil {
			http.Error(w, err.Error(), http.StatusTeapot)
		} else {
			_ = resp.Relay(w)
		}
	}))
	front.Start()
	t.Cleanup(func() { e.Close(); pool.Abort(); front.Close() })
	return e, front.URL
}

func fetch(r *http.Request) (status int, body string, err error) {
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	if failure := httperr.Read(resp); failure != nil {
		return resp.StatusCode, "", failure
	}
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

func post(url, body string) (int, string, error) {
	return fetch(must.Get(http.NewRequest("POST", url, strings.NewReader(body))))
}

func TestBodyGoesToStdinAndStdoutComesBack(t *testing.T) {
	e, url := behindProxy(t, shell("echo noise >&2; cat"), holdTime)
	for _, size := range []int{0, 5, holdBytes, 4 << 20, 6} {
		want := strings.Repeat("x", size)
		if status, got, err := post(url, want); status != 200 || got != want || err != nil {
			t.Errorf("%d bytes gave %d, %d bytes, %v", size, status, len(got), err)
		}
	}
	if lines := e.lines(); len(lines) != 5 || lines[0].Text != "noise" {
		t.Errorf("logs: %v", lines)
	}
}

func TestProcessMayIgnoreItsInput(t *testing.T) {
	_, url := behindProxy(t, shell("echo fine"), holdTime)
	for _, size := range []int{5, 60 << 10, 4 << 20, 5} {
		if status, got, err := post(url, strings.Repeat("x", size)); status != 200 || got != "fine\n" || err != nil {
			t.Errorf("%d bytes gave %d %q, %v", size, status, got, err)
		}
	}
}

func TestEnvironmentIsCleanAndDescribesTheCall(t *testing.T) {
	t.Setenv("DUNLIN_ADMIN_TOKEN", "secret")
	_, url := behindProxy(t, Spec{Function: function{Command: []string{"env"}, Env: map[string]string{"MINE": "a b"}}}, holdTime)
	req := must.Get(http.NewRequest("PUT", url+"/a%2Fb?x=$(id)", nil))
	req.Header = http.Header{"X-Call-Id": {"1", "2"}, "Proxy": {"secret"}, "Method": {"secret"}, "X_call_id": {"secret"}}
	_, got, err := fetch(req)
	for _, want := range []string{"Http_Method=PUT\n", "Http_Path=/a%2Fb\n", "Http_Query=x=$(id)\n", "Http_X_Call_Id=1, 2\n", "MINE=a b\n", "PATH=", "HOME="} {
		if !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Fatalf("want %q and no secret in %q, %v", want, got, err)
		}
	}
}

func TestFunctionIsNeverRootByDefault(t *testing.T) {
	_, url := behindProxy(t, Spec{Function: function{Command: []string{"sh", "-c", "id -u >/dev/stdout"}}}, holdTime)
	if _, got, err := post(url, ""); err != nil || got == "" || got == "0\n" {
		t.Errorf("user %d ran it as %q, %v", os.Geteuid(), got, err)
	}
}

func TestEarlyFailureIsAGatewayError(t *testing.T) {
	for want, spec := range map[string]Spec{
		"exit status 7":  shell("echo partial; echo secret >&2; exit 7"),
		"is not in PATH": {Function: function{Command: []string{"no-such-program"}}},
	} {
		_, url := behindProxy(t, spec, patience)
		_, _, err := post(url, "")
		if wantError(t, err, want, "502 "+httperr.FunctionFailed); err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("stderr reached the caller: %v", err)
		}
	}
}

func TestSlowOutputStreamsAndALateFailureBreaksIt(t *testing.T) {
	_, url := behindProxy(t, shell("echo first; read go; exit 1"), holdTime)
	body, input := io.Pipe()
	defer input.Close()
	resp, err := http.Post(url, "", body)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	out := bufio.NewReader(resp.Body)
	if line, err := out.ReadString('\n'); line != "first\n" {
		t.Fatalf("got %q, %v", line, err)
	}
	input.Close()
	if _, err := io.ReadAll(out); err == nil {
		t.Error("the reply looked complete")
	}
}

func TestCancellingOrClosingKillsTheGroup(t *testing.T) {
	for _, closing := range []bool{false, true} {
		e, url := behindProxy(t, shell("sleep 600 & echo $$ $! >&2; wait"), holdTime)
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _, _ = fetch(must.Get(http.NewRequestWithContext(ctx, "GET", url, nil))) }()
		must.Eventually(t, "the start", func() bool { return len(e.lines()) > 0 })
		if closing {
			e.Close()
		} else {
			leave()
		}
		awaitDeath(t, e.lines()[0].Text)
		leave()
	}
}

func TestHangUpKillsAProcessWithItsInputUnread(t *testing.T) {
	e, _ := behindProxy(t, shell("echo $$ >&2; sleep 600"), holdTime)
	c := must.Get(e.Dial(t.Context()))
	must.Get(io.WriteString(c, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n"+strings.Repeat("x", 200<<10)))
	must.Eventually(t, "the start", func() bool { return len(e.lines()) > 0 })
	c.Close()
	awaitDeath(t, e.lines()[0].Text)
}

func TestBackgroundChildrenEndWithTheCall(t *testing.T) {
	_, url := behindProxy(t, shell("sleep 600 & echo $!"), holdTime)
	_, pid, _ := post(url, "")
	awaitDeath(t, pid)
}
