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
	"net"
	"slices"
	"sync"
	"time"
)

// A node shows one certificate for each key that it accepts, all for the same
// public key and node ID. Two nodes therefore connect if they have any key in common.

var (
	// ErrWrongKey means that the other end of a handshake holds another key.
	ErrWrongKey = errors.New("the peer has a different cluster key")
	// errWrongPeer means that a node of this cluster answered, but not the one wanted.
	errWrongPeer = errors.New("another node answered at that address")
)

// serverName is what a client asks for. It only improves errors; it grants nothing.
func serverName(wantPeerID string) string { return "id-" + wantPeerID + ".node.invalid" }

// ServerTLS returns the configuration with which node nodeID accepts peers,
// and nobody else. The caller may set NextProtos.
func (k Key) ServerTLS(nodeID string) (*tls.Config, error) {
	config, err := k.peerTLS(nodeID, "")
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAnyClientCert // VerifyConnection judges it
	return config, nil
}

// Explain improves the error of a handshake at the server nodeID. A client that
// wanted this very node, and refused its certificates, has a different key.
func (k Key) Explain(err error, state tls.ConnectionState, nodeID string) error {
	// crypto/tls exports no type for a received alert.
	alert, ok := errors.AsType[*net.OpError](err)
	if ok && alert.Op == "remote error" && alert.Err.Error() == "tls: bad certificate" && state.ServerName == serverName(nodeID) {
		return k.wrongKey()
	}
	return err
}

// ClientTLS returns the configuration with which node nodeID dials a peer. The
// peer must be wantPeerID, unless that is empty. The caller may set NextProtos,
// and should leave ServerName as it is.
func (k Key) ClientTLS(nodeID, wantPeerID string) (*tls.Config, error) {
	config, err := k.peerTLS(nodeID, wantPeerID)
	if err != nil {
		return nil, err
	}
	config.ServerName = serverName(wantPeerID)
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

// SamePeer reports whether two connections lead to one run of one node.
func SamePeer(a, b tls.ConnectionState) bool {
	return PeerID(a) != "" && PeerID(b) != "" && sameSubject(a.PeerCertificates[0], b.PeerCertificates[0])
}

func sameSubject(a, b *x509.Certificate) bool {
	return a.Subject.CommonName == b.Subject.CommonName && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// Trusts reports whether a connection's handshake proved a key that k accepts now.
func (k Key) Trusts(state tls.ConnectionState) bool {
	shown := state.PeerCertificates
	if PeerID(state) == "" || len(shown) > MaxKeys {
		return false
	}
	for _, key := range k.Accepted() {
		trusted := key.authority().Public().(ed25519.PublicKey)
		for _, c := range shown {
			// The handshake proves the private key of the first certificate only.
			if sameSubject(c, shown[0]) && ed25519.Verify(trusted, c.RawTBSCertificate, c.Signature) {
				return true
			}
		}
	}
	return false
}

func (k Key) authority() ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(k.derive("peer authority", ed25519.SeedSize))
}

func (k Key) peerTLS(nodeID, wantPeerID string) (*tls.Config, error) {
	if k == (Key{}) || nodeID == "" {
		return nil, errors.New("a peer's TLS identity needs a cluster key and a node ID")
	}
	own := &credentials{key: k, nodeID: nodeID}
	if k.ring != nil {
		own.identity = k.ring.identity
	} else {
		own.identity = newIdentity()
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own.current() },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.current() },
		VerifyConnection: func(state tls.ConnectionState) error {
			if !k.Trusts(state) {
				return k.wrongKey()
			}
			if id := PeerID(state); wantPeerID != "" && id != wantPeerID {
				return fmt.Errorf("%w: wanted %q, reached %q", errWrongPeer, wantPeerID, id)
			}
			return nil
		},
	}, nil
}

func (k Key) wrongKey() error {
	return fmt.Errorf("%w (this node's has the fingerprint %s); give every node the same cluster_key_file", ErrWrongKey, k.Fingerprint())
}

func newIdentity() ed25519.PrivateKey {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return ed25519.NewKeyFromSeed(seed)
}

// credentials issues a node's certificates, and again when its keys have changed.
type credentials struct {
	key      Key
	nodeID   string
	identity ed25519.PrivateKey

	mu     sync.Mutex
	under  []Key
	issued *tls.Certificate
}

func (c *credentials) current() (*tls.Certificate, error) {
	keys := c.key.Accepted()
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Equal(keys, c.under) {
		return c.issued, nil
	}
	issued := &tls.Certificate{PrivateKey: c.identity}
	for _, key := range keys {
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject:     pkix.Name{CommonName: c.nodeID},
			NotBefore:   time.Unix(0, 0),
			NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never expires"
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}, &x509.Certificate{Subject: pkix.Name{CommonName: "Dunlin cluster"}}, c.identity.Public(), key.authority())
		if err != nil {
			return nil, fmt.Errorf("issue a certificate for node %q: %w", c.nodeID, err)
		}
		issued.Certificate = append(issued.Certificate, der)
	}
	c.under, c.issued = keys, issued
	return issued, nil
}
