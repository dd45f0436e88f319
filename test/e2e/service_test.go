package e2e_test

import (
	"bufio"
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// These tests are of a node as a service of its machine: its signals, files and log.

func TestRenewalNeedsNoRestartAndSIGHUPStopsNothing(t *testing.T) {
	t.Parallel()
	c, address := newCluster(t), freeAddress(t)
	certFile, keyFile, _ := certificate(t, c.Dir)
	tokenFile, token := filepath.Join(c.Dir, "token"), ""
	var n *node
	var trust *tls.Config
	renew := func(newToken string) {
		_, _, trust = certificate(t, c.Dir)
		token = strings.Repeat(newToken, 8)
		must.Succeed(t, os.WriteFile(tokenFile, []byte(token), 0o600))
	}
	connect := func() {
		n.Admin.URL, n.Admin.Token = n.URL, token
		n.Admin.HTTP = &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	}
	serves := func() bool {
		_, err := n.Peers(t.Context())
		return err == nil
	}
	renew("first")
	secure := []string{"--tls-cert-file", certFile, "--tls-key-file", keyFile, "--token-file", tokenFile}
	learner := c.learner(address, secure...)
	n = c.add(settings{
		"tls_cert_file": certFile, "tls_key_file": keyFile, "admin_token_file": tokenFile,
		"learner": address, "learner_ca_file": certFile, "learner_token_file": tokenFile,
		"functions": []settings{{"name": "pid", "command": shell(`echo $$ >server.pid; exec "$0" sample echo`)}},
	})
	n.URL = strings.Replace(n.URL, "http:", "https:", 1)
	connect()
	c.await()
	awaitLearner(t, n)
	function := awaitPID(t, c, "server.pid")

	renew("second")
	connect()
	must.Eventually(t, "the new certificate and token are in use", serves)

	renew("third")
	connect()
	n.Signal(syscall.SIGHUP)
	learner.Signal(syscall.SIGHUP)
	awaitLog(t, n.Process, "SIGHUP")
	awaitLog(t, learner, "SIGHUP")
	equal(t, "they are in use at once after SIGHUP", serves(), true)
	// The node's next session needs the new files too.
	stop(t, learner)
	c.learner(address, secure...)
	must.Eventually(t, "the node is back at its learner", func() bool { return strings.Count(n.Log(), "connected to the policy plug-in") == 2 })
	renew("fourth")
	connect()
	must.Eventually(t, "the learner has the new files", func() bool {
		return c.as(t, n).run("", "learner", "check", address, "--learner-ca-file", certFile, "--learner-token-file", tokenFile, "--learner-timeout", "1m").status == 0
	})
	must.Eventually(t, "the node has them", serves)

	must.Succeed(t, os.WriteFile(keyFile, []byte("half written"), 0o600))
	n.Signal(syscall.SIGHUP)
	must.Eventually(t, "the node has met the bad key", func() bool {
		fetch(n.Admin.HTTP, n.URL+"/function/pid").ok(t)
		return strings.Contains(n.Log(), "the old ones stay in use")
	})
	equal(t, "the function's process", awaitPID(t, c, "server.pid"), function)
	stop(t, n.Process)
}

// It takes the 30 s after which a drain gives up all but calls.
func TestDrainGivesEachCallItsTimeout(t *testing.T) {
	t.Parallel()
	_, a := form(t, noFunctions(), callsBack)
	_, b := form(t, merged(noFunctions(), callsBack), nil)
	g := newGate(t)
	local, _ := g.hold(t, a[1], "work")
	fromPeer, _ := g.hold(t, a[0], "work")
	toPeer, _ := g.hold(t, b[0], "work")
	callback, callbacks := receiveCallbacks(t)
	for _, n := range []*node{a[1], b[0]} {
		submit(n, "work", g.option, callback).accepted(t)
		receive(t, "the async call to start", g.arrived)
	}
	conn := dialSocket(t, a[1], "work")
	a[1].Signal(syscall.SIGTERM)
	b[0].Signal(syscall.SIGTERM)
	select {
	case on := <-g.cancelled:
		t.Fatalf("a call on %s was broken off", on)
	case <-time.After(32 * time.Second):
	}
	g.open()
	for _, done := range []<-chan reply{local, fromPeer, toPeer} {
		receive(t, "a reply", done).ok(t)
	}
	for _, n := range []*node{a[1], b[0]} {
		equal(t, "status in a callback", receive(t, "a callback", callbacks).header.Get("X-Function-Status"), "200")
		receive(t, "the node to end", n.Done())
		equal(t, "exit status", n.ExitCode(), 0)
	}
	conn.Close(websocket.StatusGoingAway, "")
}

func TestUnreadLogHoldsNothingUp(t *testing.T) {
	t.Parallel()
	c, nodes := hosts(t, 1)
	n, u := nodes[0], c.as(t, nodes[0])
	stop(t, n.Process)
	fifo := filepath.Join(c.Dir, "stderr")
	must.Succeed(t, syscall.Mkfifo(fifo, 0o600))
	pipe, err := os.OpenFile(fifo, os.O_RDWR, 0)
	must.Succeed(t, err)
	defer pipe.Close()
	n.Process, err = c.Spawn(n.Name, nil, "/bin/sh", "-c", `exec "$0" node --config n0.yaml 2>stderr`, binary)
	must.Succeed(t, err)
	c.await()

	// Each has a burst of its own, and together they fill the queue.
	var noisy []settings
	for _, name := range []string{"a", "b", "c", "d"} {
		noisy = append(noisy, server(t, name, settings{"command": shell(`yes "$(printf %0999d 0)" | head -n 1000; exec ./server`)}))
	}
	u.deploy("noisy", noisy...)
	call(n, "a").ok(t)
	call(n, "a/crash")
	must.Eventually(t, "the function is started again", func() bool { return call(n, "a").good() })
	for _, reason := range []string{`reason="rate"`, `reason="unread"`} {
		if metric(t, n, "log_lines_dropped_total", reason) == 0 {
			t.Errorf("no drop with %s was counted", reason)
		}
	}
	must.Succeed(t, pipe.SetReadDeadline(time.Now().Add(ample)))
	for lines := bufio.NewScanner(pipe); !strings.Contains(lines.Text(), "lines are missing here"); {
		if !lines.Scan() {
			t.Fatalf("the log never told of its gap: %v", lines.Err())
		}
	}
	// Nor does a reader that has gone end the node.
	pipe.Close()
	u.deploy("later", server(t, "later"))
	stop(t, n.Process)
}
