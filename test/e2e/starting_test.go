package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// plainServer takes its address as an argument, prints with no flush, and is slow to stop.
const plainServer = `
import http.server, os, signal, socket, sys, time
host, _, port = sys.argv[1].rpartition(":")
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(s):
        print("handled", s.path)
        s.send_response(200); s.end_headers(); s.wfile.write(b"mine")
    do_POST = do_GET
def finish(*_):
    time.sleep(0.2); print("finished"); sys.exit()
signal.signal(signal.SIGTERM, finish)
print("port", port)
while not os.path.exists(os.environ.get("AWAIT", "/")): time.sleep(0.01)
Server((host, int(port)), Handler).serve_forever()
`

func TestPlainServersRunAsTheyAre(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("python3"); err != nil {
		dockertest.Unavailable(t, "this test needs python3")
	}
	c, nodes := form(t, host(), host(settings{"labels": settings{"role": "worker"}}))
	entry, worker, u := nodes[0], nodes[1], c.as(t, nodes[0])
	python := func(name string, command ...string) settings {
		return merged(needing("role", "worker"), settings{"name": name, "command": command, "files": folder(t, "s.py", plainServer)})
	}
	functions := []settings{python("four", "python3", "s.py", "127.0.0.1:$PORT"), python("wrapped", "sh", "-c", "python3 s.py 127.0.0.1:$PORT; true")}
	if six, err := net.Listen("tcp", "[::1]:0"); err == nil {
		six.Close()
		functions = append(functions, python("six", "python3", "s.py", "::1:${PORT}"))
	}
	u.deploy("plain", functions...)
	for _, f := range functions {
		answers(t, fmt.Sprint(f["name"], "/from-", f["name"]), "mine", entry, worker)
		awaitLog(t, worker.Process, fmt.Sprint("handled /from-", f["name"]))
	}
	u.succeeds("kill", "plain")
	must.Eventually(t, "each has finished", func() bool { return strings.Count(worker.Log(), `"finished"`) == len(functions) })

	t.Run("a stranger on the port", func(t *testing.T) {
		gate := filepath.Join(c.Dir, "go")
		slow := merged(python("slow", "python3", "s.py", "127.0.0.1:$PORT"), settings{"env": settings{"AWAIT": gate}})
		u.succeeds("deploy", u.manifest("slow", slow), "--no-wait")
		var port string
		must.Eventually(t, "it names its port", func() (named bool) {
			_, port, named = strings.Cut(strings.TrimSpace(u.succeeds("logs", "slow")), "port ")
			return named
		})
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		must.Succeed(t, err)
		defer listener.Close()
		go func() {
			_ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the stranger got a call") }))
		}()
		early := []<-chan reply{goCall(entry, "slow"), goCall(worker, "slow")}
		awaitLog(t, worker.Process, "took the function's port")
		must.Succeed(t, os.WriteFile(gate, nil, 0o600))
		for _, done := range early {
			equal(t, "reply", receive(t, "a call that came early", done).ok(t).body, "mine")
		}
		equal(t, "failures", len(u.events("slow", "failed")), 0)
	})

	t.Run("mistakes", func(t *testing.T) {
		for i, c := range []struct{ script, mode, want string }{
			{"#!/bin/sh\r\ncat\r\n", "exec", `"./run.sh" has Windows line endings`},
			{"#!/usr/bin/env python3\r\n", "http", `"./run.sh" has Windows line endings`},
			{"#!/bin/sh\ncat\n", "http", "mode: exec"},
		} {
			name := fmt.Sprint("mistake", i)
			said := u.fails("deploy", u.manifest(name, settings{"name": name, "command": []string{"./run.sh"}, "mode": c.mode, "files": folder(t, "run.sh", c.script)}))
			if contains(t, said, c.want); strings.Contains(said, "/run/") {
				t.Errorf("the error names the node's copy: %s", said)
			}
		}
	})
}
