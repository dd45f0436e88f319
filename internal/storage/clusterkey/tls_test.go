package clusterkey

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"
	"time"
)

type outcome struct {
	peer string
	err  error
}

// handshake connects node "a" to node "b" over loopback.
func handshake(t *testing.T, clientKey, serverKey Key, want string, adjust func(*tls.Config)) (client, server outcome) {
	t.Helper()
	serverConfig, err := serverKey.ServerTLS("b")
	if err != nil {
		t.Fatal(err)
	}
	clientConfig, err := clientKey.ClientTLS("a", want)
	if err != nil {
		t.Fatal(err)
	}
	if adjust != nil {
		adjust(clientConfig)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	run := func(conn *tls.Conn) outcome {
		t.Cleanup(func() { conn.Close() })
		err := conn.HandshakeContext(t.Context())
		if err != nil {
			conn.Close()
		}
		return outcome{PeerID(conn.ConnectionState()), serverKey.Explain(err, conn.ConnectionState(), "b")}
	}
	done := make(chan outcome)
	go func() { done <- run(tls.Server(accepted, serverConfig)) }()
	return run(tls.Client(dialled, clientConfig)), <-done
}

func TestPeersLearnEachOthersIDWhateverTheClock(t *testing.T) {
	key := Generate()
	for _, want := range []string{"", "b"} {
		client, server := handshake(t, key, key, want, func(c *tls.Config) { c.Time = func() time.Time { return time.Time{} } })
		if client != (outcome{peer: "b"}) || server != (outcome{peer: "a"}) {
			t.Errorf("client %v, server %v", client, server)
		}
	}
}

func TestBothEndsNameAWrongKey(t *testing.T) {
	client, server := handshake(t, Generate(), Generate(), "b", nil)
	if !errors.Is(client.err, ErrWrongKey) || !errors.Is(server.err, ErrWrongKey) {
		t.Errorf("client %v, server %v", client.err, server.err)
	}
}

func TestClientRefusesAnotherNode(t *testing.T) {
	key := Generate()
	if client, server := handshake(t, key, key, "c", nil); !errors.Is(client.err, errWrongPeer) || errors.Is(server.err, ErrWrongKey) {
		t.Errorf("client %v, server %v", client.err, server.err)
	}
}

func TestServerJudgesTheCertificate(t *testing.T) {
	key := Generate()
	_, server := handshake(t, Generate(), key, "", func(c *tls.Config) {
		c.VerifyConnection = nil
	})
	if !errors.Is(server.err, ErrWrongKey) {
		t.Errorf("with another key's certificate: %v", server.err)
	}
	if _, server = handshake(t, key, key, "", func(c *tls.Config) { c.GetClientCertificate = nil }); server.err == nil {
		t.Error("a client with no certificate was accepted")
	}
}
