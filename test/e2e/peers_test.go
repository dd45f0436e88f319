package e2e_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestKilledPeerFailsOnlyTheCallsItHeld(t *testing.T) {
	t.Parallel()
	roomy := settings{"slots": 64}
	c, nodes := form(t, settings{"policy": "round-robin", "slots": 64}, roomy, roomy)
	entry, victim := nodes[0], nodes[1]
	type held struct {
		function, on string
		done         <-chan reply
	}
	var calls []held
	g := newGate(t)
	for _, function := range []string{"work", "again"} {
		for onVictim := 0; onVictim < 2; {
			done, on := g.hold(t, entry, function)
			if calls = append(calls, held{function, on, done}); on == victim.Name {
				onVictim++
			}
		}
	}
	// This leaves idle connections to the victim, which no call may trust.
	flow := startTraffic(t, 8, entry)
	flow.pass(50)
	flow.stop()

	victim.Kill()
	flow = startTraffic(t, 8, entry)
	g.open()
	for _, h := range calls {
		if r := receive(t, "a held call", h.done); h.on == victim.Name && h.function == "work" {
			r.fails(t, http.StatusBadGateway, httperr.FunctionFailed, victim.Name)
		} else {
			r.ok(t)
		}
	}
	flow.pass(100)
	must.Succeed(t, victim.Start())
	c.await()
	must.Eventually(t, "the peer is used again", func() bool { return call(entry, "work").ok(t).node() == victim.Name })
}

func TestHungPeerIsAvoided(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, settings{"policy": "round-robin"}, nil, nil)
	entry, hung := nodes[0], nodes[1]
	hung.Signal(syscall.SIGSTOP)
	defer hung.Signal(syscall.SIGCONT)
	var caught []<-chan reply
	must.Eventually(t, "the peer is given up", func() bool {
		if len(caught) < 12 {
			caught = append(caught, goCall(entry, "again"))
		}
		return sees(t, entry, hung).State != "alive"
	})
	for range 30 {
		call(entry, "work", under(patience(t))).ok(t)
		time.Sleep(20 * time.Millisecond) // The calls span several probes.
	}
	hung.Signal(syscall.SIGCONT)
	for _, done := range caught {
		receive(t, "a call from before", done).ok(t)
	}
	must.Eventually(t, "the peer is used again", func() bool { return call(entry, "work").ok(t).node() == hung.Name })
}

func TestDrainUnderLoadFailsNoCall(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, settings{"policy": "round-robin"}, settings{"policy": "local", "drain_timeout": "5m"}, settings{"policy": "forward"})
	leaving := nodes[1]
	others, own := startTraffic(t, 6, nodes[0], nodes[2]), startTraffic(t, 2, leaving)
	g := newGate(t)
	done, _ := g.hold(t, leaving, "work")
	others.pass(50)

	leaving.Signal(syscall.SIGTERM)
	must.Eventually(t, "the node is not ready", func() bool { return get(leaving, "/readyz").status == http.StatusServiceUnavailable })
	get(leaving, "/healthz").ok(t)
	if on := call(leaving, "work").ok(t).node(); on == leaving.Name {
		t.Error("a new call ran on the draining node")
	}
	must.Eventually(t, "peers know of the drain", func() bool { return sees(t, nodes[0], leaving).State == "draining" })
	own.pass(20)
	own.stop() // As a balancer in front would, on seeing /readyz.

	g.open()
	equal(t, "the running call's node", receive(t, "the running call", done).ok(t).node(), leaving.Name)
	receive(t, "the node to end", leaving.Done())
	equal(t, "exit status", leaving.ExitCode(), 0)
	must.Eventually(t, "peers know that it left", func() bool { return sees(t, nodes[0], leaving).ID == "" })
	others.pass(50)
	// A node with nothing to wait for leaves while calls are still on their way to it.
	others.stop()
	flow := startTraffic(t, 6, nodes[0])
	flow.pass(30)
	stop(t, nodes[2].Process)
	flow.pass(30)
}

func TestWrongKeyCanNeitherJoinNorForward(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, nil)
	member, key, keyFile := nodes[0], clusterkey.Generate(), filepath.Join(c.Dir, "other.key")
	must.Succeed(t, os.WriteFile(keyFile, []byte(key.Encode()), 0o600))
	stranger := c.add(settings{"cluster_key_file": keyFile, "functions": []settings{}})
	stranger.Admin.Token = key.AdminToken()
	must.Eventually(t, "it is up, and not ready", func() bool { return get(stranger, "/readyz").status == http.StatusServiceUnavailable })

	awaitLog(t, stranger.Process, "the same cluster_key_file")
	awaitLog(t, member.Process, "cluster key differs")
	contains(t, c.as(t, stranger).run("", "peers").stderr, "cannot join", "cluster key")
	equal(t, "peers", metric(t, member, "peers")+metric(t, stranger, "peers"), 0)
	call(stranger, "work").fails(t, http.StatusNotFound, httperr.UnknownFunction)

	// Gossip never tells it the rpc address, so the test dials in its place.
	identity, err := key.ClientTLS(sees(t, stranger, stranger).ID, sees(t, member, member).ID)
	must.Succeed(t, err)
	g := newGate(t)
	forward := func(scheme string, identity *tls.Config) reply {
		return fetch(&http.Client{Transport: &http.Transport{TLSClientConfig: identity}, Timeout: ample}, scheme+member.RPC+"/function/work", g.option)
	}
	if r := forward("https://", identity); !errors.Is(r.err, clusterkey.ErrWrongKey) {
		t.Errorf("forwarding with the wrong key: %v", r)
	}
	awaitLog(t, member.Process, "refused a peer that has a different cluster key")
	if r := forward("http://", nil); r.err == nil {
		t.Errorf("forwarding with no key: %v", r)
	}
	equal(t, "calls that were run", len(g.arrived), 0)
}

func exported(t *testing.T, n *node) string {
	t.Helper()
	var state []byte
	must.Succeed(t, n.Admin.Do(t.Context(), http.MethodGet, adminapi.StatePath, nil, &state))
	return string(state)
}

// train sends calls until the node's policy has learned something.
func train(t *testing.T, n *node) {
	t.Helper()
	cold := exported(t, n)
	must.Eventually(t, "the policy has learned", func() bool {
		for range 10 {
			call(n, "prompt").ok(t)
		}
		return exported(t, n) != cold
	})
}

func TestRestartKeepsIdentityPeersAndLearning(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, nil, noFunctions())
	n := nodes[1]
	id, cold := sees(t, n, n).ID, exported(t, n)
	train(t, n)
	// The peers are written down in the background.
	must.Eventually(t, "the peer is remembered", func() bool {
		text, _ := os.ReadFile(filepath.Join(n.DataDir, "peers.json"))
		return strings.Contains(string(text), nodes[0].Gossip)
	})
	explain(t, n, call(n, "prompt").ok(t))
	learned := exported(t, n)
	stop(t, n.Process)

	// At a new address nobody can find it, so it must remember.
	delete(n.Settings, "join")
	n.Settings["gossip"], n.Settings["rpc"] = freeAddress(t), freeAddress(t)
	must.Succeed(t, n.Start())
	c.await()
	equal(t, "ID", sees(t, nodes[0], n).ID, id)
	equal(t, "learned state", exported(t, n), learned)
	call(n, "work").ok(t)
	stop(t, n.Process)

	state := filepath.Join(n.DataDir, "policy-learn.json")
	for _, name := range []string{state, filepath.Join(n.DataDir, "run-times.json"), filepath.Join(n.DataDir, "peers.json")} {
		must.Succeed(t, os.WriteFile(name, []byte(`{"version": 1, "da`), 0o600))
	}
	c.start(n)
	equal(t, "state after damage", exported(t, n), cold)
	kept, err := os.ReadFile(state + ".damaged")
	must.Succeed(t, err)
	equal(t, "the file set aside", string(kept), `{"version": 1, "da`)
	contains(t, n.Log(), state+".damaged")
	stop(t, n.Process)

	const newer = `{"version": 99, "data": {}}`
	must.Succeed(t, os.WriteFile(state, []byte(newer), 0o600))
	must.Succeed(t, n.Start())
	receive(t, "the node to refuse a newer file", n.Done())
	contains(t, n.Log(), "newer release")
	kept, err = os.ReadFile(state)
	must.Succeed(t, err)
	equal(t, "the newer file", string(kept), newer)
}
