package e2e_test

import (
	"crypto/tls"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/clusterkey"
)

func TestIdleStrangersKeepNoPeerOut(t *testing.T) {
	// It runs alone, since it must be over before the first handshake times out.
	c, nodes := form(t, nil)
	key, err := clusterkey.Load(c.KeyFile)
	must(t, err)
	identity, err := key.ClientTLS("peer", "")
	must(t, err)
	holdIdle(t, 1900, nodes[0].RPC)
	witness := dialRaw(t, nodes[0].RPC, "")
	holdIdle(t, 600, nodes[0].RPC)
	conn, err := tls.Dial("tcp", nodes[0].RPC, identity)
	must(t, err)
	defer conn.Close()
	must(t, witness.SetDeadline(time.Now().Add(500*time.Millisecond)))
	if _, err := witness.in.ReadByte(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the peer got in only when the strangers had timed out: %v", err)
	}
}
