package clusterkey

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrWrongKey means that the other end of a handshake holds another key.
	ErrWrongKey = errors.New("the peer has a different cluster key")
	// ErrWrongPeer means that a node of this cluster answered, but not the one wanted.
	ErrWrongPeer = errors.New("another node answered at that address")
)

// serverNameSuffix follows the key's fingerprint in the name that a client asks
// for. The name only improves errors; it grants nothing.
const serverNameSuffix = ".dunlin.invalid"

// ServerTLS returns the configuration with which node nodeID accepts peers,
// and nobody else. The caller may set NextProtos.
func (k Key) ServerTLS(nodeID string) (*tls.Config, error) {
	config, err := k.peerTLS(nodeID, "")
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAnyClientCert // VerifyConnection judges it
	refusing := config.Clone()
	refusing.KeyLogWriter = afterCertificate{k.wrongKey()}
	ownName := k.Fingerprint() + serverNameSuffix
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName != ownName && strings.HasSuffix(hello.ServerName, serverNameSuffix) {
			return refusing, nil
		}
		return nil, nil
	}
	return config, nil
}

// afterCertificate fails a server's handshake just after its certificate has
// gone out, which lets both ends name the cause. Any earlier, the client would
// see a bare alert; any later, the server would. The key log is the only hook
// that crypto/tls calls at that point. Nothing written to it is kept.
type afterCertificate struct{ err error }

func (a afterCertificate) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("CLIENT_TRAFFIC_SECRET_0 ")) {
		return 0, a.err
	}
	return len(line), nil
}

// ClientTLS returns the configuration with which node nodeID dials a peer. The
// peer must be wantPeerID, unless that is empty. The caller may set NextProtos,
// and should leave ServerName as it is.
func (k Key) ClientTLS(nodeID, wantPeerID string) (*tls.Config, error) {
	config, err := k.peerTLS(nodeID, wantPeerID)
	if err != nil {
		return nil, err
	}
	config.ServerName = k.Fingerprint() + serverNameSuffix
	// VerifyConnection replaces the standard checks, which would need agreeing
	// clocks and stable host names.
	config.InsecureSkipVerify = true
	return config, nil
}

// PeerID returns the ID of the node at the other end of a connection made with
// ServerTLS or ClientTLS, and "" if it showed no certificate.
func PeerID(state tls.ConnectionState) string {
	if len(state.PeerCertificates) == 0 {
		return ""
	}
	return state.PeerCertificates[0].Subject.CommonName
}

func (k Key) peerTLS(nodeID, wantPeerID string) (*tls.Config, error) {
	if k == (Key{}) || nodeID == "" {
		return nil, errors.New("a peer's TLS identity needs a cluster key and a node ID")
	}
	authority := ed25519.NewKeyFromSeed(k.derive("peer authority", ed25519.SeedSize))
	certificate, err := issue(authority, nodeID)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for node %q: %w", nodeID, err)
	}
	trusted := authority.Public().(ed25519.PublicKey)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{certificate},
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			id := PeerID(state)
			if id == "" || !ed25519.Verify(trusted, state.PeerCertificates[0].RawTBSCertificate, state.PeerCertificates[0].Signature) {
				return k.wrongKey()
			}
			if wantPeerID != "" && id != wantPeerID {
				return fmt.Errorf("%w: wanted %q, reached %q", ErrWrongPeer, wantPeerID, id)
			}
			return nil
		},
	}, nil
}

func (k Key) wrongKey() error {
	return fmt.Errorf("%w (this node's has the fingerprint %s); give every node the same cluster_key_file", ErrWrongKey, k.Fingerprint())
}

func issue(authority ed25519.PrivateKey, nodeID string) (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: nodeID},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never expires"
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, &x509.Certificate{Subject: pkix.Name{CommonName: "Dunlin cluster"}}, public, authority)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}
