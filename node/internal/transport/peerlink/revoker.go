package peerlink

import (
	"context"
	"crypto/tls"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
)

// A revoker breaks off connections once the key that they proved is removed. It
// first gives each peer the chance to prove a remaining key in a new handshake, so
// a rotation ends no call or stream between nodes that took part in it.
type revoker struct {
	key       clusterkey.Key
	selfID    string
	addressOf func(nodeID string) string
	// pooled lists connections besides those given to add.
	pooled func() []*tls.Conn
	// close ends the watch. A sweep that is under way finishes by itself.
	close func()

	mu sync.Mutex
	// open is weak since net/http never says when an upgraded connection ends.
	open map[weak.Pointer[tls.Conn]]struct{}
}

func newRevoker(key clusterkey.Key, selfID string, addressOf func(string) string, pooled func() []*tls.Conn) *revoker {
	s := &revoker{key: key, selfID: selfID, addressOf: addressOf, pooled: pooled, open: map[weak.Pointer[tls.Conn]]struct{}{}}
	s.close = key.OnRemoval(func() {
		go func() {
			spared := s.sweep(nil)
			// A handshake may have been checked before the removal, and end after it.
			time.AfterFunc(handshakeTimeout, func() { s.sweep(spared) })
		}()
	})
	return s
}

// add takes a connection after its handshake.
func (s *revoker) add(conn *tls.Conn) {
	pointer := weak.Make(conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[pointer] = struct{}{}
	runtime.AddCleanup(conn, func(pointer weak.Pointer[tls.Conn]) {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, pointer)
	}, pointer)
}

// sweep judges all but the connections in skip, and returns those that it spared.
func (s *revoker) sweep(skip map[*tls.Conn]bool) map[*tls.Conn]bool {
	all := s.pooled()
	s.mu.Lock()
	for pointer := range s.open {
		if conn := pointer.Value(); conn != nil {
			all = append(all, conn)
		}
	}
	s.mu.Unlock()

	spared, doubted := map[*tls.Conn]bool{}, map[string][]*tls.Conn{}
	for _, conn := range all {
		if state := conn.ConnectionState(); !skip[conn] && !s.key.Trusts(state) {
			id := clusterkey.PeerID(state)
			doubted[id] = append(doubted[id], conn)
		}
	}
	var asking sync.WaitGroup
	var sparing sync.Mutex
	for id, conns := range doubted {
		asking.Go(func() {
			proof := s.challenge(id)
			sparing.Lock()
			defer sparing.Unlock()
			for _, conn := range conns {
				if spared[conn] = clusterkey.SamePeer(conn.ConnectionState(), proof); !spared[conn] {
					conn.NetConn().Close()
				}
			}
		})
	}
	asking.Wait()
	return spared
}

// challenge returns the state of a new handshake with the node, which is empty if
// that fails.
func (s *revoker) challenge(nodeID string) (proof tls.ConnectionState) {
	address := s.addressOf(nodeID)
	settings, err := s.key.ClientTLS(s.selfID, nodeID)
	if address == "" || err != nil {
		return proof
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	conn, err := dialControl(ctx, settings, address)
	if err != nil {
		return proof
	}
	defer conn.Close()
	return conn.ConnectionState()
}
