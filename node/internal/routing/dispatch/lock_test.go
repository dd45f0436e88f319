package dispatch

import (
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/routing/metrics"
	"github.com/dunlin-faas/dunlin/node/internal/routing/policy"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func newLoneDispatcher(t testing.TB, log *zap.Logger) *Dispatcher {
	dir := must.Get(datadir.Open(t.TempDir()))
	t.Cleanup(func() { dir.Close() })
	d := must.Get(New(config.Default(), clusterkey.Generate(), dir, metrics.New(), log))
	t.Cleanup(d.Close)
	return d
}

// needLock stands for slow work. It fails unless a call could take the lock meanwhile.
func needLock(t *testing.T, d *Dispatcher) {
	must.Eventually(t, "the dispatcher's lock is free", d.mu.TryLock)
	d.mu.Unlock()
}

// slowState is a policy whose state takes a while to encode.
type slowState struct {
	scheduler.LocalPolicy
	encoding func()
}

func (slowState) Name() string                  { return "slow" }
func (s slowState) State() any                  { return s }
func (slowState) Restore(json.RawMessage) error { return nil }

func (s slowState) MarshalJSON() ([]byte, error) {
	s.encoding()
	return []byte("7"), nil
}

func TestThePolicyIsEncodedUnderNoLock(t *testing.T) {
	d, encoded := newLoneDispatcher(t, zap.NewNop()), 0
	must.Succeed(t, d.Policy.Adopt(policy.Adoption{Policy: "slow", Built: slowState{encoding: func() {
		needLock(t, d)
		encoded++
	}}}))
	d.Policy.Exclusively(func() { d.unsaved = true })
	d.save()
	if state := must.Get(d.Policy.ExportState(t.Context())); encoded != 2 || !strings.Contains(string(state), `"state":7`) {
		t.Errorf("a save and an export encoded it %d times, as %s", encoded, state)
	}
}

func TestAPeersFailureIsLoggedUnderNoLock(t *testing.T) {
	var d *Dispatcher
	var logged atomic.Bool
	core, _ := observer.New(zap.WarnLevel)
	d = newLoneDispatcher(t, zap.New(core, zap.Hooks(func(zapcore.Entry) error {
		needLock(t, d)
		logged.Store(true)
		return nil
	})))
	// The link is closed, so that probes fail without dialling.
	link := must.Get(peerlink.Dial(clusterkey.Generate(), "a", "b", "127.0.0.1:0"))
	link.Close()
	d.Peers.SetPeer(discovery.Member{ID: "b"}, link)
	d.Peers.PeerFailed("b", errSilent)
	must.Eventually(t, "the failure is logged", logged.Load)
}
