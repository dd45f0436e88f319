package clusterkey

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAFileOfSeveralKeys(t *testing.T) {
	a, b, dir := Generate(), Generate(), t.TempDir()
	path, link := filepath.Join(dir, "key"), filepath.Join(dir, "link")
	for _, c := range []struct {
		text    string
		want    []Key
		problem string
	}{
		{a.Encode()[:20] + "\n" + a.Encode()[20:], []Key{a}, ""},
		{"\ufeff" + b.Encode() + " \r\n\r\n" + a.Encode() + "\r" + b.Encode(), []Key{b, a}, ""},
		{a.Encode() + "\n\n" + b.Encode()[:40], nil, "key:3: the cluster key holds 30 bytes"},
	} {
		if err := os.WriteFile(path, []byte(c.text), 0o640); err != nil {
			t.Fatal(err)
		}
		if got, err := LoadAll(path); !slices.Equal(got, c.want) || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%q: got %v, %v", c.text, got, err)
		}
	}
	if err := errors.Join(os.Chmod(path, 0o640), os.Symlink(path, link), Rewrite(link, []Key{b, a})); err != nil {
		t.Fatal(err)
	}
	got, err := LoadAll(path)
	if info, _ := os.Stat(path); err != nil || !slices.Equal(got, []Key{b, a}) || info.Mode().Perm() != 0o640 {
		t.Errorf("rewritten through a link: %v, %v, %v", got, err, info.Mode())
	}
}

func TestNodesConnectWhileTheyHaveAKeyInCommon(t *testing.T) {
	old, next := Generate(), Generate()
	stages := [][]Key{{old}, {old, next}, {next, old}, {next}}
	for i, own := range stages {
		for j, others := range stages {
			client, server := handshake(t, NewRing(own).Key(), NewRing(others).Key(), "b", nil)
			var want error
			if max(i-j, j-i) == 3 {
				want = ErrWrongKey
			}
			if !errors.Is(client.err, want) || !errors.Is(server.err, want) {
				t.Errorf("stages %d and %d: client %v, server %v", i, j, client.err, server.err)
			}
		}
	}
}

func TestAnotherNodesCertificateProvesNothing(t *testing.T) {
	key := Generate()
	member, err := key.ClientTLS("a", "")
	if err != nil {
		t.Fatal(err)
	}
	_, server := handshake(t, Generate(), key, "", func(c *tls.Config) {
		own, _ := c.GetClientCertificate(nil)
		seen, _ := member.GetClientCertificate(nil)
		own.Certificate, c.VerifyConnection = append(own.Certificate, seen.Certificate...), nil
	})
	if !errors.Is(server.err, ErrWrongKey) {
		t.Errorf("got %v", server.err)
	}
}
