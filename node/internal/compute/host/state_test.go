package host

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/state"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

const stateful = `"stateful": true`

// withStates returns two rigs that share a real store.
func withStates(t *testing.T) (first, second *rig) {
	t.Parallel()
	dir := must.Get(datadir.Open(t.TempDir()))
	member := new(fakecluster.Cluster).Node(dir.NodeID())
	shared := must.Get(catalogue.Open(catalogue.Config{Path: filepath.Join(dir.Path(), "catalogue.db"), NodeID: dir.NodeID()})).Replicate(member, time.Hour, zap.NewNop())
	store := must.Get(replicated.Open(replicated.Options{
		Dir: dir, Cipher: atrest.New(clusterkey.Generate()), Peers: member, Drained: func() bool { return false }, Log: zap.NewNop(),
	}))
	states := state.New(state.Options{Store: store, Peers: member, Catalogue: shared, MaxSnapshot: mib, Deployed: func(string) bool { return true }, Log: zap.NewNop()}, member)
	member.Join(t)
	store.Start()
	states.Start()
	t.Cleanup(func() {
		states.Close()
		store.Close()
		shared.Close()
		must.Succeed(t, errors.Join(shared.Catalogue.Close(), dir.Close()))
	})
	first, second = another(t, nil), another(t, nil)
	first.States, second.States, first.Cluster.(*peer).conn = states, states, second.dial()
	return first, second
}

// crash empties the server, as its restart would.
func (f *fake) crash(as string) {
	f.report.Failed(&instance.Failure{Cause: errors.New("it crashed")})
	f.state.Store(as)
	f.ready()
}

func TestMigrationMovesTheStateOrLeavesAllAsItWas(t *testing.T) {
	source, target := withStates(t)
	source.serve("old", stateful).state.Store("remembered")
	migrate := func(word string) error {
		_, err := source.Migrate(t.Context(), &hostv1.MigrateRequest{Id: "old", Successor: request(word, stateful)})
		return err
	}
	for word, want := range map[string]string{"broken": "did not start: no such program", "stubborn": "the restore failed"} {
		expectError(t, migrate(word), want)
		source.expectReply("remembered")
		target.expectState(word, "")
	}
	must.Succeed(t, migrate("new"))
	target.expectReply("remembered")
	source.expectState("old", "")
}

func TestARestartedProgramHasItsStateOrNoCalls(t *testing.T) {
	r, _ := withStates(t)
	f := r.serve("empty", stateful)
	f.state.Store("answered")
	r.expectReply("answered")
	f.state.Store("never answered")
	f.crash("empty")
	r.expectReply("answered")

	f.crash("stubborn")
	must.Eventually(t, "the program that refused is stopped", f.stopped.Load)
	if failure := r.expectState("empty", placement.StateReady).GetFailure(); !strings.Contains(failure, "the restore failed") {
		t.Errorf("its failure is %q", failure)
	}
	r.expectReply("answered")
}

func TestAPauseAndAStopSaveWhatACheckpointHasNot(t *testing.T) {
	for _, action := range []placement.Kind{placement.Pause, placement.Kill} {
		t.Run(string(action), func(t *testing.T) {
			first, second := withStates(t)
			first.serve("old", stateful, `"checkpoint": "1h"`).state.Store("answered")
			first.expectReply("answered")
			if first.act("old", action); action == placement.Pause {
				first.act("old", placement.Kill)
			}
			second.serve("new", stateful)
			second.expectReply("answered")
		})
	}
}

func TestEachPartOfAStreamIsSavedBeforeItLeaves(t *testing.T) {
	for _, upgrade := range []string{"", "Connection: Upgrade\r\nUpgrade: lines\r\n"} {
		t.Run(upgrade, func(t *testing.T) {
			r, _ := withStates(t)
			f := r.serve("empty", stateful)
			host, _, _ := strings.Cut(strings.TrimPrefix(r.url, "http://"), "/")
			conn := must.Get(net.Dial("tcp", host))
			defer conn.Close()
			must.Get(io.WriteString(conn, "GET /function/f/stream HTTP/1.1\r\nHost: h\r\n"+upgrade+"\r\n"))
			lines := bufio.NewReader(conn)
			if reply := must.Get(http.ReadResponse(lines, nil)); upgrade == "" { //nolint:bodyclose // The connection is closed.
				lines = bufio.NewReader(reply.Body)
			}
			for _, word := range []string{"first", "second"} {
				f.parts <- word
				if got := must.Get(lines.ReadString('\n')); got != word+"\n" {
					t.Fatalf("got %q, want %q", got, word)
				}
			}
			f.crash("empty")
			r.expectReply("second")
			f.parts <- "from the program that crashed"
			if got, err := lines.ReadString('\n'); err == nil {
				t.Errorf("%q has left", got)
			}
			close(f.parts)
		})
	}
}

// stream makes each of f.parts the state, and then sends it as a line.
func (f *fake) stream(w http.ResponseWriter, r *http.Request) {
	out, control := io.Writer(w), http.NewResponseController(w)
	flush := control.Flush
	if r.Header.Get("Upgrade") != "" {
		conn, buffered, _ := control.Hijack()
		defer conn.Close()
		out, flush = buffered, buffered.Flush
		_, _ = io.WriteString(out, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: lines\r\n\r\n")
	}
	_ = flush()
	for part := range f.parts {
		f.state.Store(part)
		_, _ = io.WriteString(out, part+"\n")
		_ = flush()
	}
}

func TestALargeReplyArrivesWhole(t *testing.T) {
	r, _ := withStates(t)
	r.serve("echo", stateful)
	sent := strings.Repeat("0123456789", 300_000)
	reply, err := http.Post(r.url, "", strings.NewReader(sent))
	must.Succeed(t, err)
	defer reply.Body.Close()
	if got := must.Get(io.ReadAll(reply.Body)); string(got) != "echo"+sent {
		t.Errorf("got %d bytes of %d", len(got), len(sent))
	}
}
