package plugin

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	same(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return path
}

func selfSigned(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	same(t, err, nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	same(t, err, nil)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	same(t, err, nil)
	return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestTLSAndToken(t *testing.T) {
	config := new(lab).config()
	config.CertFile, config.KeyFile = selfSigned(t)
	config.TokenFile = writeFile(t, "0123456789abcdef\r\n")
	address, _ := serve(t, config)
	same(t, ask(t, connect(t, pluginclient.Config{Address: address, CAFile: config.CertFile, TokenFile: config.TokenFile}), 1).Weight, 1.0)

	stranger, _ := selfSigned(t)
	for cause, client := range map[string]pluginclient.Config{
		"token is wrong":    {CAFile: config.CertFile, TokenFile: writeFile(t, "fedcba9876543210")},
		"or missing":        {CAFile: config.CertFile},
		"unknown authority": {CAFile: stranger, TokenFile: config.TokenFile},
		"Unavailable":       {TokenFile: config.TokenFile},
	} {
		client.Address = address
		wantError(t, refusal(t, client), cause)
	}
}

// This test calls only the checks that come before any use of the network.
func TestOnlyLocalLinksMayBePlain(t *testing.T) {
	config := new(lab).config()
	config.Name = "test"
	token := writeFile(t, "0123456789abcdef")
	cert, key := selfSigned(t)
	for address, local := range map[string]bool{
		"127.0.0.2:1": true, "[::1]:1": true, "localhost:1": true, "unix:s": true,
		"0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.invalid:1": false,
	} {
		for i, files := range [][3]string{{cert, key, token}, {}, {cert, key, ""}, {"", "", token}} {
			config.Address, config.CertFile, config.KeyFile, config.TokenFile = address, files[0], files[1], files[2]
			if _, _, err := config.check(); local || i == 0 {
				same(t, err, nil)
			} else {
				wantError(t, err, "needs TLS and a token")
			}
		}
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := socketPath(t)
	config := new(lab).config()
	config.Name, config.Address = "test", "unix:"+path
	same(t, os.WriteFile(path, nil, 0o600), nil)
	_, err := Listen(config)
	wantError(t, err, "not a socket")
	same(t, os.Remove(path), nil)

	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	same(t, err, nil)
	stale.SetUnlinkOnClose(false)
	stale.Close()
	address, _ := serve(t, config)
	_, err = Listen(config)
	wantError(t, err, "another program listens there")
	same(t, ask(t, connect(t, pluginclient.Config{Address: address}), 1).Weight, 1.0)
}
